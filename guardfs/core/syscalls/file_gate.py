"""Decides on each call that changes a file: it goes on at once, or is parked and answered from another thread.

It is no boundary against a race: a program can change what a path means between the check and the call.
"""

import errno
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from stat import S_ISREG
from typing import TYPE_CHECKING

from guardfs.base.files import is_open_for_writing
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.base.text import printable
from guardfs.core.approval.authorize import RefusedError
from guardfs.core.approval.requests import FileRequest
from guardfs.core.overlay.hints import Hints
from guardfs.core.process.tree import Actor, ProcessTree
from guardfs.core.sandbox.plan import Kind as MountKind
from guardfs.core.syscalls.authorizer import NativeAuthorizer
from guardfs.core.syscalls.decoder import Decoder
from guardfs.core.syscalls.file_calls import Action, CallObserver, FileCall
from guardfs.core.syscalls.hard_links import HardLinks, give_own_inode
from guardfs.core.syscalls.new_worktrees import NewWorktrees
from guardfs.core.syscalls.protected_names import NativeJudge, ProtectedNames
from guardfs.core.syscalls.requests import loss_request, shared_file_request
from guardfs.core.syscalls.resolver import Resolver
from guardfs.core.syscalls.seccomp import COMPLETED, Listener, Notification
from guardfs.core.syscalls.workers import GuardEndedError, Loop, in_own_thread

if TYPE_CHECKING:
    from guardfs.core.syscalls.covers import Covers
    from guardfs.core.syscalls.layer_gate import LayerGate

MOUNT_CALLS = ("mount", "fsconfig", "umount2", "move_mount", "mount_setattr", "pivot_root", "chroot", "unshare")
_MAX_ROUNDS = 6
_AT_REMOVEDIR = 0x200
_CHANGES_THE_INODE = (Action.MODIFY, Action.TRUNCATE, Action.SET_MODE)
# The kernel fails such a call by itself.
_HARMLESS_ERRORS = {errno.EFAULT, errno.EBADF, errno.ENOENT, errno.ELOOP, errno.E2BIG}


class FileGate:
    layers: "LayerGate | None" = None  # set before the command starts, if the plan has layers
    covers: "Covers | None" = None  # likewise, if tokens are hidden in native folders

    def __init__(
        self,
        resolver: Resolver,
        observers: Sequence[CallObserver],
        names: ProtectedNames,
        authorizer: NativeAuthorizer,
        processes: ProcessTree,
        hints: Hints,
        worktrees: NewWorktrees,
        loop: Loop,
    ) -> None:
        self.authorizer, self.worktrees = authorizer, worktrees
        worktrees.on_native.append(names.note_new_folder)
        self.forget_mounts = resolver.inner_mounts.forget
        worktrees.on_change.append(self.forget_mounts)
        self._resolver, self._observers, self._names = resolver, observers, names
        self._processes, self._hints, self._loop = processes, hints, loop
        self._decoder = Decoder(resolver)
        self._links = HardLinks()
        self._hearing = threading.Lock()
        self.calls = frozenset((*self._decoder.calls, *MOUNT_CALLS))

    def screen(self, listener: Listener, notification: Notification) -> None:
        """For the listener's thread."""
        code, work = 0, None
        try:
            if notification.call in MOUNT_CALLS:
                self._hear_mount(notification)
            elif call := self._decoder.decode(notification):
                work = self._work_for(call, notification)
        except OSError as error:
            code = 0 if error.errno in _HARMLESS_ERRORS else error.errno or errno.EACCES
        except Exception as error:
            code = self._report(error)
        if work is None:
            listener.answer(notification, code)
        else:
            in_own_thread(lambda: listener.answer(notification, self._errno_of(work)))

    def _hear_mount(self, notification: Notification) -> None:
        try:
            upper = self._decoder.upper_layer(notification)
        finally:
            self._resolver.inner_mounts.note_change()
        if upper is not None:
            text = tr(
                "An overlayfs mount was refused, because its writes to {path} could not be checked. "
                "Put its upper folder in /tmp.",
                path=printable(upper.path),
            )
            self._loop.call_soon(partial(self.authorizer.report_fault, text))
            raise PermissionError(errno.EPERM, text)

    def _work_for(self, call: FileCall, notification: Notification) -> Callable[[], int | None] | None:
        """What must be done before the call may go on, if anything."""
        if self.layers and (view := self._resolver.plan.layer_at(call.path)):
            if self.layers.is_plain(view, call):
                return None
            empties = call.action is Action.TRUNCATE and not notification.call.startswith("truncate")
            return partial(self.layers.prepare, view, call, empties, self._ask)
        if call.found is not None:
            if call.path in self._resolver.plan.by_path and call.action is Action.REMOVE:
                return partial(self.worktrees.release, call.path)
            if call.target and (call.action is Action.LINK or _has_other_names(call)):
                self._links.note(call.found.st_ino, call.path, call.target)
            elif self._writes_a_hard_link(call):
                return partial(self._judge, notification)
            if _has_other_names(call) and not self._is_native(call):
                return None
        is_covered = self.covers and self.covers.concerns(call)
        if self._names.may_matter(call) or is_covered:
            return partial(self._judge, notification)
        keepers = self._hear(call)
        return partial(self._keep, call, keepers) if keepers else None

    def _judge(self, notification: Notification) -> int | None:
        """Reads the call anew after each question, so that an answer holds only for what was shown."""
        decoder, actor = Decoder(self._resolver), self._processes.actor(notification.tid)
        for _ in range(_MAX_ROUNDS):
            if (call := decoder.decode(notification)) is None:
                return None
            others, is_shared = [], False
            if call.found and self._writes_a_hard_link(call):
                others = self._links.other_names(call.path, call.found, self._names.policy.writable)
                is_shared = len(others) < call.found.st_nlink - 1
            is_native = self._is_native(call)  # the overlay does all but the separating itself
            if is_native and not self._admit(call, actor, [] if is_shared and _can_be_separated(call) else others):
                continue
            if is_shared:
                call = self._separate(call, actor)
            if is_native:
                self._keep(call, self._hear(call))
            if self.covers and (is_shared or self.covers.concerns(call)) and not _is_rmdir(notification):
                return COMPLETED if self.covers.complete(call) else None
            return None
        raise PermissionError(errno.EACCES, "it keeps changing while the person is asked")

    def _is_native(self, call: FileCall) -> bool:
        return self._resolver.plan.mount_at(call.path).kind is MountKind.NATIVE

    def _writes_a_hard_link(self, call: FileCall) -> bool:
        is_written = _has_other_names(call) and call.action in _CHANGES_THE_INODE
        return is_written and is_within_any(call.path, self._names.policy.writable)

    def _admit(self, call: FileCall, actor: Actor, other_names: list[str]) -> bool:
        tokens = self.covers.tokens if self.covers else None
        judge = NativeJudge(self._names, actor, self._hints, self._resolver.on_host, tokens)
        intent = judge.intent_of(call, other_names)
        task = self._names.task_of(actor, call.target or call.path) if intent.obstacles else None
        return self._loop.run(partial(self.authorizer.admit, intent, judge, task))

    def _separate(self, call: FileCall, actor: Actor) -> FileCall:
        """Gives a file that has a name outside an inode of its own. Where that would not do, it asks."""
        if _can_be_separated(call):
            give_own_inode(call.path)
            return call._replace(found=os.lstat(call.path))
        self._ask(shared_file_request(call, actor))
        return call

    def announce(self, call: FileCall) -> None:
        """Tells the observers of a change that the guard makes for a call that has been admitted already."""
        for observer in self._hear(call):
            observer.keep(call)

    def _hear(self, call: FileCall) -> list[CallObserver]:
        with self._hearing:
            return [observer for observer in self._observers if observer.hear(call)]

    def _keep(self, call: FileCall, keepers: list[CallObserver]) -> None:
        for observer in keepers:
            if reason := observer.keep(call):
                self._ask(loss_request(call, self._processes.actor(call.tid), reason))

    def _ask(self, request: FileRequest) -> None:
        self._loop.run(partial(self.authorizer.ask, request))

    def _errno_of(self, work: Callable[[], int | None]) -> int:
        """Does the work of a parked call. Any failure refuses the call."""
        try:
            return work() or 0
        except (RefusedError, OSError) as error:
            return error.errno or errno.EACCES
        except GuardEndedError:
            return errno.EACCES
        except Exception as error:
            return self._report(error)

    def _report(self, error: Exception) -> int:
        text = tr("The listener failed, and refused a write: {cause}", cause=repr(error))
        self._loop.call_soon(partial(self.authorizer.report_fault, text))
        return errno.EACCES


def _is_rmdir(notification: Notification) -> bool:
    name, arguments = notification.call, notification.arguments
    return name == "rmdir" or (name == "unlinkat" and bool(arguments[2] & _AT_REMOVEDIR))


def _has_other_names(call: FileCall) -> bool:
    return call.found is not None and call.found.st_nlink > 1 and S_ISREG(call.found.st_mode)


def _can_be_separated(call: FileCall) -> bool:
    """Whoever has the file open would stay with the old inode. A copy of another user's file would change its owner."""
    is_own = call.found is not None and call.found.st_uid == os.geteuid()
    return is_own and not call.by_descriptor and not is_open_for_writing(call.path)
