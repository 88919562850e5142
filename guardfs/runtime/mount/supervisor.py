"""`mount`: a guard for a sandbox that someone else starts.

Unlike `run`'s, this mount stays in the guard's own view, and the guard would wait for ever if its loop touched it.
So all paths are resolved before the mount is made, and the mount is gone before the closing work begins.
"""

import os
import signal
from collections.abc import AsyncIterator

import trio

from guardfs.base import own_mount, places
from guardfs.base.errors import SetupError, sole_error
from guardfs.base.language import tr
from guardfs.base.listening import listen
from guardfs.base.programs import find_program
from guardfs.base.text import say
from guardfs.compat.pyfuse3_loop import patch_loop
from guardfs.core.overlay.device import mount_device, unmount
from guardfs.core.overlay.server import serving_overlay
from guardfs.core.policy.loading import load_policy, profile_names
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.doctor.machine import mount_point_hint
from guardfs.hints.hints import KnownHabits
from guardfs.runtime.ask_socket import serve_ask_socket
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.guard import Guard
from guardfs.runtime.mount.config import MountOptions
from guardfs.runtime.mount.paths import claimed, refuse_if_watched, resolved
from guardfs.runtime.mount.temp_file_reaper import TempFileReaper
from guardfs.runtime.readiness import announce_ready
from guardfs.runtime.run.environment import off_notice
from guardfs.runtime.session import open_guard
from guardfs.runtime.summary import refusal_lines
from guardfs.runtime.terminal import prompting_on_terminal


class HostProcesses(ProcessTree):
    """A consumer has its own root, where a program's path says nothing, or runs with the mount in its paths."""

    knows_programs = False


def serve_mount(options: MountOptions) -> None:
    """Returns after a signal to stop, or once the mount has been taken off from outside."""
    options = resolved(options)
    policy = load_policy(options.workspaces, guard=[options.source], policy_file=options.policy_file)
    refuse_if_watched(options.mountpoint, policy)
    fusermount = find_program("fusermount3", (*policy.writable, places.cache_dir()))
    os.chdir("/")
    with claimed(options.mountpoint, fusermount, options.standing), Footprint(fusermount) as footprint, sole_error():
        for notice in _notices(policy):
            say(notice)
        trio.run(_guard_the_mount, options, policy, footprint)


async def _guard_the_mount(options: MountOptions, policy: Policy, footprint: Footprint) -> None:
    ask_listener = None
    if options.ask_socket is not None:
        ask_listener = listen(options.ask_socket, 0o666 if options.allow_other else 0o600)
        footprint.tell_janitor(ALSO=options.ask_socket)
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as signals:
        async with open_guard(
            policy,
            footprint,
            HostProcesses(profile_names()),
            mode=options.prompt,
            timeout=options.timeout,
            command=["guardfs", "mount", options.source, options.mountpoint],
            facts={"kind": "mount", "exec_gate": False, "source": options.source, "mountpoint": options.mountpoint},
        ) as guard:
            if ask_listener is not None:
                serve_ask_socket(guard, ask_listener)
            await _serve(guard, options, signals)
            guard.exit_status = 0
    for line in (*refusal_lines(guard.broker), *(line for part in guard.summary_parts for line in part())):
        say(line)
    for fault in guard.faults:
        say(fault)


async def _serve(guard: Guard, options: MountOptions, signals: AsyncIterator[int]) -> None:
    footprint = guard.footprint
    ending, unmounted = trio.Event(), trio.Event()

    def note_unmount() -> None:
        unmounted.set()
        ending.set()

    async def take_signals(last_questions: trio.CancelScope) -> None:
        async for _ in signals:
            if ending.is_set():
                last_questions.cancel()
            ending.set()

    own_mount.mountpoints.append(options.mountpoint)
    footprint.tell_janitor(MOUNTED=options.mountpoint)
    async with (
        serving_overlay(
            _mounted_device(footprint, options),
            options.source,
            policy=guard.policy,
            broker=guard.broker,
            processes=guard.processes,
            observer=guard.observer,
            hints=KnownHabits(),
            empty_folder=footprint.empty_folder,
            report_fault=guard.report_fault,
            patch_loop=patch_loop,
            on_unmount=note_unmount,
        ) as overlay,
        prompting_on_terminal(guard),
        trio.open_nursery() as nursery,
    ):
        settling = TempFileReaper(overlay)
        nursery.start_soon(settling.run)
        guard.nursery.start_soon(take_signals, nursery.cancel_scope)
        say(tr("Guarding {source} at {mountpoint}.", source=options.source, mountpoint=options.mountpoint))
        announce_ready()
        await ending.wait()
        if unmounted.is_set():
            overlay.close_all()
        else:
            _refuse_paused_calls(guard)
            await overlay.authorizer.pauses.deliver_answers()
            await trio.to_thread.run_sync(unmount, footprint.fusermount, options.mountpoint)
        footprint.tell_janitor(MOUNTED="")
        if overlay.staging.files:
            say(tr("A temp file is left, and its question must be answered first. One more signal drops it."))
        settling.finish()


def _mounted_device(footprint: Footprint, options: MountOptions) -> int:
    try:
        return mount_device(footprint.fusermount, options.mountpoint, options.allow_other)
    except SetupError as error:
        footprint.tell_janitor(MOUNTED="")
        if "user_allow_other" in str(error):
            remedy = tr("--allow-other needs the line user_allow_other in /etc/fuse.conf, which root must add.")
        else:
            remedy = mount_point_hint(str(error)) or tr(
                "Check that the mount point is your own folder, then run `guardfs doctor`."
            )
        raise SetupError(f"{error}\n{remedy}") from error


def _refuse_paused_calls(guard: Guard) -> None:
    """So that they fail as any refusal does, and not with the error of a dead mount."""
    for question in list(guard.broker.pending.values()):
        if question.request.actor is not None:
            guard.broker.deny(question.id, "shutdown", tr("the mount is ending"))


def _notices(policy: Policy) -> list[str]:
    notices = [*policy.notices, *off_notice()]
    rules = [table for each in policy.documents if not each.shipped for table in each.content.get("path", ())]
    relative = [glob for table in rules for glob in table["glob"] if not glob.startswith(("/", "~", "$"))]
    if relative and not policy.workspaces:
        notices.append(tr("The rule {glob} starts at a workspace, so it has no effect without -w.", glob=relative[0]))
    return notices
