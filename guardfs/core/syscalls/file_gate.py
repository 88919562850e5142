"""Decides on each call that changes a file: it goes on at once, or is parked and answered from another thread."""

import errno
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial

from guardfs.base.language import tr
from guardfs.base.terms import Operation, RiskType, Severity
from guardfs.base.text import printable
from guardfs.core.approval.authorize import RefusedError, authorize
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import Effect, FileRequest, Kind, Need
from guardfs.core.process.tree import ProcessTree
from guardfs.core.syscalls.decoder import Decoder
from guardfs.core.syscalls.file_calls import Action, CallObserver, FileCall
from guardfs.core.syscalls.resolver import Resolver
from guardfs.core.syscalls.seccomp import Listener, Notification
from guardfs.core.syscalls.workers import GuardEndedError, Loop, in_own_thread

MOUNT_CALLS = ("mount", "umount2", "move_mount", "mount_setattr", "pivot_root", "chroot", "unshare")
# The kernel fails such a call by itself, or it is in a folder too deep for any program to be started there.
_HARMLESS_ERRORS = (
    errno.EFAULT,
    errno.EBADF,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.E2BIG,
)


class FileGate:
    def __init__(
        self,
        resolver: Resolver,
        observers: Sequence[CallObserver],
        broker: Broker,
        processes: ProcessTree,
        loop: Loop,
        report_fault: Callable[[str], None],
    ) -> None:
        self._decoder = Decoder(resolver)
        self._inner_mounts = resolver.inner_mounts
        self._observers = observers
        self._broker, self._processes, self._loop, self._report_fault = broker, processes, loop, report_fault
        self._hearing = threading.Lock()
        self.calls = frozenset((*self._decoder.calls, *MOUNT_CALLS))

    def screen(self, listener: Listener, notification: Notification) -> None:
        """For the listener's thread."""
        try:
            if notification.call in MOUNT_CALLS:
                self._inner_mounts.note_change()
            elif (call := self._decoder.decode(notification)) and (keepers := self._hear(call)):
                return _park(listener, notification, partial(self._guarded, self._keep, call, keepers))
        except OSError as error:
            if error.errno not in _HARMLESS_ERRORS:
                return listener.answer(notification, error.errno or errno.EACCES)
        except Exception as error:
            return _park(listener, notification, partial(self._report, error))
        return listener.answer(notification, 0)

    def _hear(self, call: FileCall) -> list[CallObserver]:
        with self._hearing:
            return [observer for observer in self._observers if observer.hear(call)]

    def _keep(self, call: FileCall, keepers: list[CallObserver]) -> None:
        for observer in keepers:
            if reason := observer.keep(call):
                self._loop.run(partial(self._ask_to_lose, call, reason))

    async def _ask_to_lose(self, call: FileCall, reason: str) -> None:
        actor, path = self._processes.actor(call.tid), call.target if call.replaced and call.target else call.path
        program = os.path.basename(actor.process.argv[0]) if actor.process else tr("A process")
        removes = call.action is Action.REMOVE
        request = FileRequest(
            operation=Operation.DELETE if removes else Operation.WRITE,
            risk_type=RiskType.DANGEROUS_COMMAND,
            severity=Severity.HIGH,
            message=tr(
                "{program} wants to destroy what {path} holds, and no copy can be kept.",
                program=printable(program),
                path=printable(path),
            ),
            explanation=reason,
            needs=(Need(Kind.WRITE, path),),
            actor=actor if actor.process else None,
            path=path,
            effect=Effect.REMOVE if removes else Effect.SAVE,
        )
        await authorize(self._broker, lambda: request)

    def _guarded(self, work: Callable[..., None], *arguments: object) -> int:
        """Does the work of a parked call, and returns its errno, or 0. Any failure refuses the call."""
        try:
            work(*arguments)
        except (RefusedError, OSError) as error:
            return error.errno or errno.EACCES
        except GuardEndedError:
            return errno.EACCES
        except Exception as error:
            return self._report(error)
        return 0

    def _report(self, error: Exception) -> int:
        async def report() -> None:
            self._report_fault(tr("The listener failed, and refused a write: {cause}", cause=repr(error)))

        return self._guarded(self._loop.run, report) or errno.EACCES


def _park(listener: Listener, notification: Notification, decide: Callable[[], int]) -> None:
    in_own_thread(lambda: listener.answer(notification, decide()))
