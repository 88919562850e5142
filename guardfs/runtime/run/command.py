"""Starts the command in a sandbox whose overlay is being served, and attends to it until it has ended."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Protocol

import trio

from guardfs.base.errors import SetupError
from guardfs.base.kernel import close_inotify_after_exit
from guardfs.base.language import tr
from guardfs.base.terms import NetworkMode
from guardfs.commands.invocation import Invocation
from guardfs.core.known_hosts.known import KnownHosts
from guardfs.core.known_hosts.proxies import Proxies
from guardfs.core.network.gate import NetworkGate
from guardfs.core.network.socket_call import SocketCall
from guardfs.core.network.swap import Swap
from guardfs.core.network.traffic import Traffic
from guardfs.core.overlay.device import unmount
from guardfs.core.policy.hosts import HostPolicy
from guardfs.core.process.procfs import identify
from guardfs.core.sandbox.cover_watch import watch_covers
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.core.sandbox.plan import Kind
from guardfs.core.syscalls.dispatch import receive_calls, steer_to_display
from guardfs.core.syscalls.file_gate import FileGate
from guardfs.execgate.sandbox_view import SandboxView
from guardfs.frontends.summary import job_lines
from guardfs.hints.agents import profile_for
from guardfs.runtime.ask_socket import serve_ask_socket
from guardfs.runtime.guard import Guard
from guardfs.runtime.overlay.caching import CachingOverlay
from guardfs.runtime.run.checkpointing import checkpointing
from guardfs.runtime.run.exec_gate import gate_commands
from guardfs.runtime.run.file_gate import gate_files
from guardfs.runtime.run.limits import Limits
from guardfs.runtime.run.prepare import PreparedRun, with_advice
from guardfs.runtime.run.sharing import Sharing
from guardfs.runtime.run.signals import Signals
from guardfs.runtime.run.token_files import HiddenTokens
from guardfs.runtime.run.unattended import Unattended
from guardfs.runtime.terminal import attached_terminal

Connect = Callable[[Guard, Sandbox], object]


class _Hider(Protocol):
    def refresh(self) -> None: ...
    def is_fresh(self) -> bool: ...


async def run_command(
    prepared: PreparedRun, guard: Guard, overlay: CachingOverlay, signals: Signals, connect: Connect
) -> None:
    """Returns once the sandbox has ended, with the guard's exit status set and its summary complete."""
    options, plan = prepared.options, prepared.plan
    sandbox = Sandbox(prepared.spawned, prepared.job)
    last_questions = trio.CancelScope()
    signals.forward_to(sandbox, lambda: None if guard.exit_status is None else last_questions.cancel())
    jobs: list[list[bytes]] = []
    sandbox.on("job", lambda event: jobs.append(event.values[0]))
    connect(guard, sandbox)
    Sharing(guard, plan, prepared.sources)
    Limits(guard, sandbox, plan.mounts)
    unattended = Unattended(guard) if options.unattended else None
    profile = options.profile or profile_for(options.command)
    # opencode 1 runs no hook after a tool that failed, so there a read is asked about beforehand too.
    serve_ask_socket(guard, prepared.ask_listener, overlay.tokens, asks_before_reads=profile == "opencode")
    last_steps: list[Callable[[], Awaitable[None]]] = [overlay.settle_staged]
    found = await trio.to_thread.run_sync(prepared.survey.findings, abandon_on_cancel=True)
    async with (
        attached_terminal(guard, sandbox, prepared.spawned.inheritance),
        checkpointing(guard, found) if found.dirty else nullcontext(),
        _network(prepared, guard, sandbox, last_steps) as hear_socket_call,
    ):
        if unattended:
            unattended.require_first_checkpoints()
        sandbox.on("ready", partial(_note_ready, guard))
        sandbox.on("command", partial(_note_command, guard))
        view = SandboxView(plan, prepared.sources)
        files = gate = None
        hidden = HiddenTokens(guard, overlay.tokens, view) if overlay.tokens else None
        hiders: list[_Hider] = [hidden] if hidden else []
        if plan.read_only_folders:
            from guardfs.runtime.run.read_only_saves import ReadOnlySaves

            hiders.append(ReadOnlySaves(guard, sandbox, plan, overlay.tokens))
        if options.exec_gate:
            files = gate_files(guard, view, prepared.sources)
            catching_up = partial(_catch_up, overlay, files, hiders), partial(_is_caught_up, overlay, files, hiders)
            gate = gate_commands(guard, sandbox, view, unattended, *catching_up)
            if prepared.draft:
                from guardfs.runtime.run.draft import gate_layers

                files.layers = gate_layers(guard, sandbox, plan, overlay, prepared.draft)
            files.worktrees.on_native.append(guard.record_workspace)
            if hidden:
                assert found.token_files is not None  # without them, no token would be covered
                hidden.cover_files(sandbox, files, found.token_files)
            last_steps.append(files.authorizer.settle)
        receive_calls(sandbox, files, gate, hear_socket_call)
        watched = (*guard.policy.workspaces, *plan.covers)
        watch_covers(watched, sandbox, guard.command, guard.broker, guard.nursery, guard.report_fault)
        try:
            status = await sandbox.run()
        except SetupError as error:
            raise _with_remedies(error, prepared) from error
        finally:
            if hidden:
                await hidden.end()
        guard.exit_status = signals.forced_status or status
        os.close(prepared.mount_reference)
        close_inotify_after_exit()
        overlay.close_all()
        if signals.forced_status or status in (128 + signal.SIGTERM, 128 + signal.SIGHUP):
            last_questions.cancel()  # whoever sent that does not want to wait
        with last_questions:
            for step in last_steps:
                await step()
    guard.summary_parts.insert(0, partial(job_lines, jobs))


def _catch_up(overlay: CachingOverlay, files: FileGate, hiders: list[_Hider]) -> None:
    """Brings the sandbox's view up to date before a program starts."""
    overlay.dentries.catch_up()
    files.worktrees.refresh()
    if files.layers:
        files.layers.catch_up()
    for each in hiders:
        each.refresh()


def _is_caught_up(overlay: CachingOverlay, files: FileGate, hiders: list[_Hider]) -> bool:
    """Whether `_catch_up` would surely have nothing to do."""
    if files.layers or files.worktrees.needs_refresh:
        return False
    return overlay.dentries.is_caught_up() and all(each.is_fresh() for each in hiders)


@asynccontextmanager
async def _network(
    prepared: PreparedRun, guard: Guard, sandbox: Sandbox, last_steps: list[Callable[[], Awaitable[None]]]
) -> AsyncIterator[Callable[[SocketCall], None] | None]:
    """Yields the handler of paused socket calls, if one is needed. `last_steps` run once the sandbox has ended."""
    options = prepared.options
    if prepared.network is NetworkMode.NONE:
        notice = tr("The network was off for this run. `--network ask` or `--network open` switches it on.")
        guard.summary_parts.append(lambda: [notice] if guard.exit_status else [])
    if prepared.network is not NetworkMode.ASK:
        shows_display = any(each.kind is Kind.EXPOSED and "/.X11-unix" in each.path for each in prepared.plan.mounts)
        yield steer_to_display if shows_display and options.exec_gate else None
        return
    traffic = Traffic(guard.records.run_log.traffic)
    hosts = HostPolicy(guard.policy, options.allowed_hosts)
    proxies = Proxies(guard.policy)
    known = KnownHosts(guard.policy, hosts, lambda argv: "".join(Invocation(argv).words[:1]), proxies.of_tool)
    guard.broker.recorders.append(known.hear)
    gate = NetworkGate(
        guard.policy,
        hosts,
        proxies.speaks_tls,
        known.judge,
        guard.broker,
        guard.processes,
        guard.nursery,
        traffic,
        guard.report_fault,
        prepared.certificates and Swap(prepared.vault, prepared.certificates),
    )
    proxies.steer(sandbox.job["environment"])
    last_steps.append(gate.drain)
    sandbox.job["network"] = True
    sandbox.on("sockets", lambda event: gate.start(event.descriptor))
    try:
        yield gate.hear
    finally:
        with trio.CancelScope(shield=True):
            await gate.stop()


def _with_remedies(error: SetupError, prepared: PreparedRun) -> SetupError:
    """bubblewrap fails with these words where it may not make a network namespace, or bring up its loopback."""
    advised = with_advice(error, prepared.policy.writable)
    if prepared.network is NetworkMode.OPEN or not any(word in str(error) for word in ("namespace", "loopback")):
        return advised
    remedy = tr(
        "If this machine refuses network namespaces, `--network open` needs none, and lets every connection through."
    )
    return SetupError(f"{advised}\n{remedy}")


def _note_ready(guard: Guard, event: Event) -> None:
    async def take_mount_off_the_host() -> None:
        if complaint := await trio.to_thread.run_sync(unmount, guard.footprint.fusermount, guard.footprint.mountpoint):
            guard.report_fault(tr("{complaint}. Run `guardfs doctor`.", complaint=complaint))
        else:
            guard.footprint.tell_janitor(MOUNTED="")

    guard.processes.init_pid = event.sender
    guard.nursery.start_soon(take_mount_off_the_host)


def _note_command(guard: Guard, event: Event) -> None:
    found = identify(event.sender)
    guard.processes.first = found.identity if found else None
    guard.note_work_begun()
