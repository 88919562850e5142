"""`guardfs run`."""

import argparse
import math
import os
import signal

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.terms import PromptMode
from guardfs.cli.parsing import Parser, Subcommands


def register(commands: Subcommands) -> None:
    parser = commands.add("run", run, tr("run a command under a guard"), usage_status=125)
    parser.usage = "guardfs run [OPTION]... -- COMMAND..."
    add_guard_options(parser, tr("a folder to write freely (default: the current one)"))
    for flag, metavar, summary in (
        ("--allow", "DIR", tr("one more folder to write freely")),
        ("--guard", "DIR", tr("one more folder in which writes ask, as they do in your home")),
        ("--expose", "PATH", tr("show the sandbox a socket, device or folder of the host")),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)
    parser.add_argument("--profile", metavar="NAME", help=tr("an agent's profile (default: by the command's name)"))
    parser.add_argument("--no-exec-gate", action="store_true", help=tr("do not check programs as they start"))
    parser.add_argument(
        "--workspace-mode",
        choices=("native", "overlay"),
        default="native",
        help=tr("native is fast; overlay enforces every rule in the workspace too"),
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=tr("the command to guard"))


def add_guard_options(parser: Parser, workspace_help: str) -> None:
    """The options that `run` and `mount` share."""
    parser.add_argument("-w", "--workspace", action="append", default=[], metavar="DIR", help=workspace_help)
    parser.add_argument("--policy", metavar="FILE", help=tr("a policy file that outranks your own"))
    parser.add_argument(
        "--prompt",
        choices=[mode.value for mode in PromptMode],
        default="auto",
        help=tr("auto asks here and on the socket; socket asks only there; none denies"),
    )
    parser.add_argument(
        "--timeout", type=_seconds, default=300.0, metavar="SECONDS", help=tr("deny after this long (default: 300)")
    )


def _seconds(text: str) -> float:
    try:
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(tr("{text} is not a number of seconds", text=repr(text)))


def run(options: argparse.Namespace) -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Python drops a KeyboardInterrupt that strikes in one of an import's callbacks. The janitor clears up.
        signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))
    from guardfs.guard import starting

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError(tr("Name the command to guard, as in: guardfs run -- claude"))
    return starting.run(
        starting.RunOptions(
            command=command,
            workspaces=options.workspace,
            allow=options.allow,
            guard=options.guard,
            expose=options.expose,
            policy_file=options.policy,
            profile=options.profile,
            exec_gate=not options.no_exec_gate,
            native_workspace=options.workspace_mode == "native",
            prompt=PromptMode(options.prompt),
            timeout=options.timeout,
        )
    )
