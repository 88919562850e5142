"""`guardfs prompt`, `pending`, `approve` and `deny`."""

import argparse
import json
import os
import time
from contextlib import closing

from guardfs.base import client
from guardfs.base.errors import GuardGoneError, ProtocolError, UsageError, sole_error
from guardfs.base.language import tr
from guardfs.base.terms import Scope
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.cli.parsing import Subcommands, require_outside_sandbox
from guardfs.hints.labels import remarks, risk_label, severity_label, time_left, wider_label


def register(commands: Subcommands) -> None:
    commands.add("prompt", prompt, tr("answer the questions of all running guards in this terminal"))

    parser = commands.add("pending", pending, tr("list the questions that wait for an answer"))
    parser.add_argument("--json", action="store_true", help=tr("print JSON"))

    parser = commands.add("approve", approve, tr("let a waiting operation go ahead"))
    parser.add_argument("id", metavar="ID", help=tr("the question, as `guardfs pending` names it"))
    parser.add_argument(
        "--scope", choices=[scope.value for scope in Scope], default="once", help=tr("how far the approval goes")
    )
    parser.add_argument("--path", metavar="DIR", help=tr("approve all beneath this folder"))
    similar = tr("approve all of its kind, for this session unless --scope says otherwise")
    parser.add_argument("--similar", action="store_true", help=similar)

    parser = commands.add("deny", deny, tr("refuse a waiting operation"))
    parser.add_argument("id", metavar="ID", help=tr("the question, as `guardfs pending` names it"))
    parser.add_argument("--reason", metavar="TEXT", help=tr("what to tell the refused process"))


def prompt(options: argparse.Namespace) -> int:
    require_outside_sandbox()
    import trio

    from guardfs.frontends.terminal.attending import attend
    from guardfs.frontends.terminal.device import find_terminal

    device = find_terminal()
    if device is None:
        raise UsageError(tr("`guardfs prompt` needs a terminal. In a script, use `guardfs pending` and `approve`."))
    with closing(device), sole_error():
        return trio.run(attend, device)


def pending(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    replies = client.request_all({"type": "pending"}, client.say_silence)
    questions = sorted((each for reply in replies for each in reply["questions"]), key=lambda each: each["asked_at"])
    if options.json:
        print(json.dumps(questions))
    else:
        print("\n\n".join(map(_described, questions)) or tr("No question is waiting."))


def _described(question: Message) -> str:
    left = time_left(question, time.time())
    risk = f"{risk_label(question['risk_type'])}, {severity_label(question['severity'])}"
    lines = [question["approval_message"], *remarks(question)]
    if Scope.TASK in question["scopes"]:
        lines.append(tr("`--scope task` allows the whole task."))
    if wider := question.get("wider"):
        lines.append(tr("`--similar` allows {kind}.", kind=wider_label(wider[-1])))
    if question.get("workspace"):
        lines.append(tr("Workspace: {folder}", folder=question["workspace"]))
    lines.append(f"$ {shortened(question['raw_command'], 500)}")
    return "\n".join([f"{question['id']}  {risk}  ({left})", *(f"  {printable(line)}" for line in lines if line)])


def approve(options: argparse.Namespace) -> None:
    folder = options.path and os.path.realpath(os.path.expanduser(options.path))
    reach = {"scope": options.scope, "path": folder, "similar": options.similar}
    _answer({"type": "approve", "id": options.id, **reach})


def deny(options: argparse.Namespace) -> None:
    _answer({"type": "deny", "id": options.id, "reason": options.reason})


def _answer(message: Message) -> None:
    require_outside_sandbox()
    session = client.session_of(message["id"])
    unknown = ProtocolError(tr("No question {id} is waiting. `guardfs pending` lists them.", id=message["id"]))
    if session not in client.sessions():
        raise unknown
    try:
        client.request(client.control_socket(session), message | {"approver": "cli"})
    except GuardGoneError as error:
        raise unknown from error
