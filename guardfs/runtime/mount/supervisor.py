"""`mount`: a guard for a sandbox that someone else starts.

Unlike `run`'s, this mount stays in the guard's own view, and the guard would wait for ever if its loop touched it.
So all paths are resolved before the mount is made, and the mount is gone before the closing work begins.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from guardfs.base import own_mount
from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.base.listening import announce_ready
from guardfs.base.text import say
from guardfs.core.overlay.device import mount_device, unmount
from guardfs.core.policy.loading import profile_names
from guardfs.core.process.tree import ProcessTree
from guardfs.doctor.machine import mount_point_hint
from guardfs.hints.status import Facts
from guardfs.runtime.ask_socket import serve_ask_socket
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.guard import Guard
from guardfs.runtime.mount.config import MountOptions
from guardfs.runtime.mount.prepare import PreparedMount
from guardfs.runtime.mount.temp_file_reaper import TempFileReaper
from guardfs.runtime.overlay.server import serving_overlay
from guardfs.runtime.terminal import prompting_on_terminal


class HostProcesses(ProcessTree):
    """Trusts no program's path, because a mount's user has its own root or has the mount in its paths."""

    knows_programs = False


class MountGuard(Guard):
    """Ends on a signal to stop, or once the mount has been taken off from outside."""

    def __init__(self, prepared: PreparedMount) -> None:
        options, policy = prepared.options, prepared.policy
        source, mountpoint = options.source, options.mountpoint
        command = ("guardfs", "mount", source, mountpoint)
        facts = Facts("mount", command, policy.workspaces, exec_gate=False, source=source, mountpoint=mountpoint)
        processes = HostProcesses(profile_names())
        super().__init__(facts, policy, prepared.footprint, processes, options.prompt, options.timeout)
        self._prepared = prepared

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as self._signals:
            yield

    async def supervise(self) -> None:
        options, footprint = self._prepared.options, self.footprint
        if self._prepared.ask_listener is not None:
            serve_ask_socket(self, self._prepared.ask_listener)
        ending, unmounted = trio.Event(), trio.Event()

        def note_unmount() -> None:
            unmounted.set()
            ending.set()

        async def take_signals(last_questions: trio.CancelScope) -> None:
            async for _ in self._signals:
                if ending.is_set():
                    last_questions.cancel()
                ending.set()

        own_mount.mountpoints.append(options.mountpoint)
        self.records.start()
        footprint.tell_janitor(MOUNTED=options.mountpoint)
        device = _mounted_device(footprint, options)
        async with (
            serving_overlay(self, device, options.source, on_unmount=note_unmount) as overlay,
            prompting_on_terminal(self),
            trio.open_nursery() as nursery,
        ):
            reaper = TempFileReaper(overlay)
            nursery.start_soon(reaper.run)
            self.nursery.start_soon(take_signals, nursery.cancel_scope)
            say(tr("Guarding {source} at {mountpoint}.", source=options.source, mountpoint=options.mountpoint))
            announce_ready()
            self.note_work_begun()
            await ending.wait()
            if unmounted.is_set():
                overlay.close_all()
            else:
                _refuse_paused_calls(self)
                await overlay.authorizer.pauses.deliver_answers()
                await trio.to_thread.run_sync(unmount, footprint.fusermount, options.mountpoint)
            footprint.tell_janitor(MOUNTED="")
            if overlay.staging.files:
                say(tr("A temp file is left, and its question must be answered first. One more signal drops it."))
            reaper.finish()
        self.exit_status = 0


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
    """Denies the paused calls, so that they fail as any refusal does, and not with the error of a dead mount."""
    for question in list(guard.broker.pending.values()):
        if question.request.actor is not None:
            guard.broker.deny(question.id, "shutdown", tr("the mount is ending"))
