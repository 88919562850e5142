"""`guardfs run` and `guardfs acp`."""

import argparse
import os
import signal
from functools import partial
from typing import TYPE_CHECKING

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.terms import REFUSED_STATUS, PromptMode
from guardfs.cli.options import add_network_options, add_policy_options, add_prompt_options, add_sandbox_options
from guardfs.cli.parsing import Parser, Subcommands
from guardfs.compat.code_cache import load_stage

if TYPE_CHECKING:
    from guardfs.runtime.guard import Guard
    from guardfs.runtime.run.prepare import RunOptions


def register(commands: Subcommands) -> None:
    for_editors = tr("run an agent under a guard, for an editor that speaks the Agent Client Protocol")
    for name, summary in (("run", tr("run a command under a guard")), ("acp", for_editors)):
        parser = commands.add(name, run, summary, usage_status=125)
        parser.usage = f"guardfs {name} [OPTION]... -- COMMAND..."
        parser.set_defaults(for_editor=name == "acp")
        add_run_options(parser)


def add_run_options(parser: Parser) -> None:
    add_policy_options(parser, tr("a folder to write freely (default: the current one)"))
    add_sandbox_options(parser)
    exposing = tr("show the sandbox a socket, device or folder of the host")
    parser.add_argument("--expose", action="append", default=[], metavar="PATH", help=exposing)
    parser.add_argument("--profile", metavar="NAME", help=tr("an agent's profile (default: by the command's name)"))
    parser.add_argument("--no-exec-gate", action="store_true", help=tr("do not check programs as they start"))
    parser.add_argument("--no-checkpoints", action="store_true", help=tr("do not record the workspace's states"))
    add_network_options(parser)
    passing = tr("a variable or a file whose real tokens the sandbox gets, and the agent can read")
    parser.add_argument("--pass-secret", action="append", default=[], type=_name, metavar="NAME", help=passing)
    add_prompt_options(parser)
    unattended = tr("never wait: let through what can be taken back, and refuse the rest")
    parser.add_argument("--unattended", action="store_true", help=unattended)
    failing = tr("exit with status 3 if the command succeeds although something was refused")
    parser.add_argument("--fail-on-refusal", action="store_true", help=failing)
    drafting = tr("keep the writes to the workspace and the home in a draft, to accept or discard later")
    parser.add_argument("--draft", action="store_true", help=drafting)
    resuming = tr("work on in a run's draft (default: this workspace's latest)")
    parser.add_argument("--resume-draft", nargs="?", const="", metavar="RUN", help=resuming)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=tr("the command to guard"))


def _name(text: str) -> str:
    if not text or "=" in text:  # the message leaves out the text, which may hold the secret
        raise argparse.ArgumentTypeError(tr("give a variable's name alone, and export its value before the run"))
    return text


def run(options: argparse.Namespace) -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Python drops a KeyboardInterrupt that strikes in one of an import's callbacks. The janitor clears up.
        signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))
    load_stage("preparing")
    from guardfs.frontends.acp.recognition import started_by_editor
    from guardfs.runtime.run.prepare import prepare_run

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError(tr("Name the command to guard, as in: guardfs run -- claude"))
    if options.for_editor or started_by_editor(command):
        return _run_for_editor(options, command)
    with prepare_run(run_options(options, command)) as prepared:
        from guardfs.runtime.run.supervisor import RunGuard  # only now, so that bubblewrap starts first

        return _run_guard(RunGuard(prepared), options)


def _run_for_editor(options: argparse.Namespace, command: list[str]) -> int:
    from guardfs.frontends.acp.recognition import adapted_agent
    from guardfs.frontends.acp.streams import EditorStreams
    from guardfs.runtime.run.prepare import prepare_run

    options.profile = options.profile or adapted_agent(command)
    with EditorStreams() as streams, prepare_run(run_options(options, command)) as prepared:
        from guardfs.runtime.run.editor import connect_editor
        from guardfs.runtime.run.supervisor import RunGuard

        editor = partial(connect_editor, streams, prepared.vault, options.pass_secret)
        return _run_guard(RunGuard(prepared, editor), options)


def _run_guard(guard: "Guard", options: argparse.Namespace) -> int:
    status = guard.run()
    return REFUSED_STATUS if options.fail_on_refusal and not status and guard.broker.refusal_count else status


def run_options(options: argparse.Namespace, command: list[str]) -> "RunOptions":
    """What the parsed flags mean. The Python interface reads its keywords through this too."""
    from guardfs.runtime.run.prepare import RunOptions

    chosen = RunOptions(
        command=tuple(command),
        workspaces=tuple(options.workspace),
        allow=tuple(options.allow),
        guard=tuple(options.guard),
        expose=tuple(options.expose),
        policy_file=options.policy,
        profile=options.profile,
        exec_gate=not options.no_exec_gate,
        checkpoints=not options.no_checkpoints,
        native_workspace=options.workspace_mode == "native",
        prompt=PromptMode(options.prompt),
        timeout=options.timeout,
        network=options.network,
        allowed_hosts=tuple(options.allow_host),
        read_only=tuple(options.read_only),
        unattended=options.unattended,
        passed_secrets=tuple(options.pass_secret),
        draft=options.draft,
    )
    if options.resume_draft is not None:
        from guardfs.runtime.run.draft_start import draft_to_resume

        draft = draft_to_resume(options.resume_draft)
        workspaces = tuple(dict.fromkeys((*draft.workspaces, *chosen.workspaces)))
        chosen = chosen._replace(workspaces=workspaces, draft=True, resumed_draft=draft.id)
    return chosen
