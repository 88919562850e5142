"""`guardfs explain`."""

import argparse
import json
import os
import re
import shlex
from typing import Any

from guardfs.base import places
from guardfs.base.errors import UsageError
from guardfs.base.hosts import Destination, parse_pattern
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import Verdict
from guardfs.base.text import printable
from guardfs.cli.options import add_network_options, add_policy_options, add_sandbox_options
from guardfs.cli.parsing import Subcommands
from guardfs.core.policy.folders import require_folders
from guardfs.core.policy.hosts import HostPolicy
from guardfs.core.policy.loading import load_policy, network_mode
from guardfs.core.policy.rules import Decision
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.host import plan_for
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.hints.labels import verdict_label
from guardfs.hints.notices import expose_warnings, plan_notices


def register(commands: Subcommands) -> None:
    parser = commands.add("explain", explain, tr("say what a guard would do about a path, and why"))
    parser.add_argument("path", metavar="PATH", help=tr("a file or folder, which need not exist, or HOST:PORT"))
    parser.add_argument("--json", action="store_true", help=tr("print JSON"))
    add_policy_options(parser, tr("the workspace (default: the current folder)"))
    add_sandbox_options(parser)
    add_network_options(parser)
    parser.add_argument("--profile", metavar="NAME", help=tr("an agent's profile"))


def explain(options: argparse.Namespace) -> None:
    folders = [os.path.realpath(folder) for folder in options.workspace or ["."]]
    require_folders(*folders, *options.guard)
    # `run` refuses a workspace that holds the home. Standing there, one still wants to know about a path.
    workspaces = [folder for folder in folders if not is_within(places.home(), folder)]
    policy = load_policy(
        workspaces, allow=options.allow, guard=options.guard, policy_file=options.policy, profile=options.profile
    )
    if re.fullmatch(r"[^/~]+:[0-9]+", options.path) and not os.path.lexists(options.path):
        _explain_host(policy, options)
    else:
        _explain_path(policy, options)


def _explain_path(policy: Policy, options: argparse.Namespace) -> None:
    plan = plan_for(policy, options.workspace_mode == "native", read_only=options.read_only)
    path = os.path.realpath(os.path.expanduser(options.path))
    decisions = {"read": policy.judge_read(path), "write": policy.judge_write(path, folder=os.path.isdir(path))}
    mount, summary = plan.mount_at(path), _how_mounted(plan, path, decisions["write"])
    notices = list(dict.fromkeys((*policy.notices, *plan_notices(policy, plan), *expose_warnings(policy))))
    if options.json:
        verdicts = {access: _fields(decision) for access, decision in decisions.items()}
        mounted = {"kind": mount.kind, "path": mount.path, "summary": summary}
        print(json.dumps({"path": path, **verdicts, "mount": mounted, "notices": notices}))
        return
    writing = _word(decisions["write"])
    if mount.kind in (Kind.READ_ONLY, Kind.COPIED):
        writing = tr("{verdict} in a hook; read-only under a guard", verdict=writing)
    lines = [
        path,
        *_described(tr("read: {verdict}", verdict=_word(decisions["read"])), decisions["read"], tr("No rule applies.")),
        *_described(tr("write: {verdict}", verdict=writing), decisions["write"], _why(policy, path)),
        "  " + tr("mount: {kind} at {path}", kind=mount.kind, path=mount.path),
        f"    {summary}",
        *notices,
    ]
    print("\n".join(map(printable, lines)))


def _fields(decision: Decision) -> dict[str, Any]:
    return {
        "verdict": decision.verdict,
        "risk_type": decision.risk_type,
        "severity": decision.severity,
        "reason": decision.reason,
        "rule": decision.rule or None,
        "source": decision.source or None,
    }


def _word(decision: Decision) -> str:
    word = verdict_label(decision.verdict)
    return f"{word} [{decision.risk_type}, {decision.severity}]" if decision.risk_type else word


def _why(policy: Policy, path: str) -> str:
    if any(is_within(path, workspace) for workspace in policy.workspaces):
        return tr("This path is in the workspace.")
    return tr("This path is in a folder that is written freely.")


def _described(heading: str, decision: Decision, otherwise: str) -> list[str]:
    details = [decision.reason or ("" if decision.rule else otherwise)]
    if decision.rule:
        details.append(tr("Rule: {glob}, in {source}", glob=decision.rule, source=decision.source))
    if decision.readers:
        details.append(tr("These programs read it unasked: {programs}", programs=", ".join(decision.readers)))
    commands = dict.fromkeys(tuple(each.argv) for each in decision.generators)
    for argv in commands:
        if not any(argv[:length] in commands for length in range(len(argv))):  # a shorter one says it already
            details.append(tr("This command may write it: {command}", command=shlex.join(argv)))
    if decision.content:
        details.append(tr("A routine change passes: the new content decides."))
    return [f"  {heading}", *(f"    {line}" for line in details if line)]


def _how_mounted(plan: MountPlan, path: str, writing: Decision) -> str:
    mount = plan.mount_at(path)
    if mount.kind is Kind.OVERLAY:
        return tr("The overlay enforces these verdicts.")
    if mount.kind is Kind.NATIVE and writing.verdict is not Verdict.ALLOW:
        return tr("The listener enforces the verdict on writes. With --no-exec-gate they are only watched.")
    if mount.kind in (Kind.NATIVE, Kind.EXPOSED):
        return tr("Reads and writes go straight to the disk.")
    if mount.kind in (Kind.READ_ONLY, Kind.COPIED):
        return tr("A write fails with no question. --guard makes it ask, and --allow lets it pass.")
    if mount.kind is Kind.PRIVATE:
        return tr("The sandbox writes freely to a lasting copy of its own. The host's files stay as they are.")
    return tr("The sandbox does not see the host's files here.")


def _explain_host(policy: Policy, options: argparse.Namespace) -> None:
    try:
        host, port = parse_pattern(options.path)
    except ValueError as error:
        raise UsageError(f"{error}.") from error
    mode = network_mode(policy, options.network, bool(options.allow_host))
    decision = HostPolicy(policy, options.allow_host).judge(destination := Destination(host, port or 0))
    verdict = {"open": "allow", "none": "deny"}.get(mode, decision.verdict.value)
    if options.json:
        connect = {"verdict": verdict, "rule": decision.rule, "source": decision.source, "reason": decision.reason}
        print(json.dumps({"host": host, "port": port, "mode": mode, "connect": connect}))
        return
    rule = tr("The rule {glob} in {source} covers it.", glob=decision.rule, source=decision.source)
    under_ask = tr("With `--network ask`: {verdict}.", verdict=verdict_label(decision.verdict))
    why = [tr("The network's mode is {mode}.", mode=mode), *([] if mode == "ask" else [under_ask])]
    why += [rule if decision.rule else tr("No rule applies."), decision.reason]
    heading = "  " + tr("connect: {verdict}", verdict=verdict_label(verdict))
    print("\n".join(map(printable, [str(destination), heading, *(f"    {line}" for line in why if line)])))
