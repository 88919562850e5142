"""Each takes any bytes, and may fail only with a `GuardfsError`."""

import json
import os
from contextlib import suppress
from functools import cache, partial
from types import SimpleNamespace

import trio

from guardfs.base import places, wire
from guardfs.base.errors import GuardfsError
from guardfs.base.terms import Operation, RiskType, Severity
from guardfs.commands.classifier import Classifier
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import FileRequest, Kind, Need
from guardfs.core.policy.anchoring import Anchors, anchored_rules
from guardfs.core.policy.contents import is_harmless
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.rules import Document, Layer
from guardfs.core.policy.verdicts import Policy
from guardfs.hints.question_json import question_json
from guardfs.hints.status import ControlApi, Facts
from guardfs.hooks import dialects
from guardfs.hooks.judge import CallJudge
from guardfs.schema.policy_file import validated

PATCH = "*** Begin Patch\n*** Update File: a\n*** Move to: ../b\n*** Delete File: c\n*** End Patch"
TOOLS = [
    ("Bash", {"command": "cd ..; rm -r x > y"}),
    ("Write", {"file_path": "~/a", "content": "x"}),
    ("Edit", {"file_path": "../a", "old_string": "a", "new_string": "b"}),
    ("apply_patch", {"command": PATCH, "patchText": PATCH}),
    ("run_shell_command", {"command": "ls", "dir_path": "a"}),
    ("Read", {"file_path": "~/.ssh/id_rsa"}),
]
SEEDS = {
    "protocol": [
        wire.encode({"type": "approve", "id": "s-1", "scope": "session", "path": "/home", "approver": "a"}),
        wire.encode({"type": "deny", "id": "s-1", "reason": "no"}) + wire.encode({"type": "watch", "approver": True}),
        b"".join(
            wire.encode({"type": kind, "id": "s-g1", "enabled": False}) for kind in ("revoke", "switch", "grants")
        ),
    ],
    "hook": [json.dumps({"cwd": "/x", "tool_name": name, "tool_input": given}).encode() for name, given in TOOLS],
    "policy": [
        b'[[path]]\nglob = ["a/**/*.{b,c}", "~/[d-f]?", "$XDG_DATA_HOME/.."]\nwrite = "deny"\n'
        b'read = "ask"\ncontains = "x+"',
        b'[[command]]\nid = "a"\nprogram = "git"\nsubcommand = ["push"]\nverdict = "deny"\nreason = "r"\n',
        b'[[generator]]\nname = "g"\nargv = ["a"]\n[sandbox]\nallow = ["~/a"]\n[log]\nmax_days = 3\n',
        b'[core]\n\tbare = false\n[remote "o\\"x"]\n\turl = "a b" \\\n c ; d\n',
    ],
}


def protocol(data):
    async def converse():
        broker = Broker("s", partial(question_json, "s", None))
        handlers = ControlApi(broker, Facts("run", ["true"], [])).handlers()
        connection = SimpleNamespace(watching=False, approver=False, on_close=[], send=wire.encode)
        needs = (Need(Kind.WRITE, "/home/u/a"),)
        request = FileRequest(
            operation=Operation.WRITE, risk_type=RiskType.PROTECTED_PATH, severity=Severity.LOW, needs=needs
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(broker.ask, request)
            while not broker.pending:
                await trio.lowlevel.checkpoint()
            for line in wire.LineSplitter().feed(data):
                with suppress(GuardfsError):
                    message = wire.decode(line)
                    if handler := handlers.get(wire.text_field(message, "type")):
                        wire.encode(await handler(message, connection))
            nursery.cancel_scope.cancel()

    trio.run(converse)


@cache
def _policy(home):
    return load_policy([os.path.join(home, "proj")])


@cache
def _judge(home):
    return CallJudge(_policy(home))


def hook(data):
    for agent in dialects.AGENTS:
        with suppress(GuardfsError):
            if call := dialects.event_of(agent, dialects.payload_of(data)).call:
                json.dumps(_judge(places.home()).report(call).to_json())


def policy(data):
    home = places.home()
    workspaces = [os.path.join(home, "proj")]
    for check in ("git-config", "git-file", "mcp-servers"):
        is_harmless(check, _policy(home), f"{home}/proj/.git/config", b"", data)
    with suppress(GuardfsError):
        documents = [Document(Layer.USER, "fuzzed", validated("fuzzed", data, project=False))]
        rules = list(anchored_rules(documents, Anchors(home, workspaces), workspaces))
        loaded = Policy(home, workspaces, lambda: rules, documents=documents)
        loaded.judge_write(f"{home}/proj/a/x.b", beneath=True)
        loaded.judge_read(f"{home}/dx")
        Classifier(loaded).classify_line("git push", workspaces[0])
