"""Covers each file with tokens in a native folder: mounts a copy with stand-ins over it, and keeps the two alike.

The kernel drops a cover when the host replaces or removes its file, and moves it along when the host renames that.
The sandbox may do neither to a mount point, so the guard makes those calls for it.
"""

import errno
import fcntl
import os
import signal
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from guardfs.base.files import is_open_for_writing
from guardfs.base.language import tr
from guardfs.base.long_paths import status
from guardfs.base.nofollow import closing_descriptor, opened_file, opened_parent
from guardfs.base.paths import lineage
from guardfs.base.text import printable
from guardfs.core.sandbox.live_mounts import cover_files
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.core.secrets.project_files import ProjectFiles, is_skipped
from guardfs.core.secrets.token_files import MAX_BYTES, TokenFiles, content_of, overwrite
from guardfs.core.secrets.token_paths import is_project_file
from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.core.syscalls.hard_links import give_own_inode

_MAX_ROUNDS = 5
_MOVES = (Action.REMOVE, Action.RENAME)


@dataclass(eq=False)
class _Cover:
    """A copy with stand-ins, mounted over a real file."""

    fd: int  # of the real file, open to read
    copy: str
    is_exposed: bool  # the sandbox may still have the real file open, from before it was covered
    content: bytes = b""  # these three are as of the last time that both were alike
    shown: bytes = b""
    mode: int = -1

    @property
    def real(self) -> str:
        return f"/proc/self/fd/{self.fd}"


class Covers:
    """Any thread but the loop's may use it. `folder` takes the copies."""

    def __init__(
        self, tokens: TokenFiles, files: ProjectFiles, plan: MountPlan, folder: str, report: Callable[[str], None]
    ) -> None:
        self.tokens = tokens
        self.init_pid: int | None = None  # of the sandbox, while it runs
        self.on_change: list[Callable[[], None]] = []  # each hears that the mounts have changed
        self.before_write: Callable[[FileCall], None] = lambda call: (
            None
        )  # for the history, which hears it as the run's
        self.is_busy = False  # whether something waits for a program to close a file
        self._files, self._plan, self._folder, self._report = files, plan, folder, report
        self._lock, self._numbers = threading.RLock(), count()
        self._covers: dict[str, _Cover] = {}
        self._inodes: frozenset[int] = frozenset()
        self._waiting: set[str] = set()
        self._writers: dict[str, int] = {}  # the thread that last changed each such file
        self._has_ended = False
        self._stamps: list[int] | None = None  # of the real files, before the last refresh that did all its work

    def refresh(self) -> None:
        """Returns once every file with tokens is covered. Raises `OSError` if one cannot be."""
        with self._lock:
            self.is_busy, self._stamps = False, None
            for _ in range(_MAX_ROUNDS):
                self._waiting |= self._files.take(self.tokens.holds_tokens)
                self._follow_moves()
                if not self._waiting or (self.init_pid is None and not self._has_ended) or self._cover_waiting():
                    break
            else:
                raise OSError(errno.EAGAIN, tr("{path} keeps changing", path=printable(min(self._waiting))))
            stamps = self._present_stamps()
            for path, cover in self._covers.items():
                self._synchronize(path, cover)
            self._stamps = None if self.is_busy or self._waiting else stamps

    def is_fresh(self) -> bool:
        """Whether `refresh` would surely have nothing to do. It never waits."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._stamps == self._present_stamps() and self._files.is_quiet()
        finally:
            self._lock.release()

    def _present_stamps(self) -> list[int]:
        """They show what raises no event: a removal, and a write whose file is still open."""
        return [os.fstat(cover.fd).st_ctime_ns for cover in self._covers.values()]

    def end(self) -> None:
        """Once the sandbox has ended: lands what is left."""
        with self._lock:
            self._has_ended = True
            self.refresh()
            for cover in self._covers.values():
                os.close(cover.fd)
            self._covers, self._has_ended, self.init_pid = {}, False, None

    def concerns(self, call: FileCall) -> bool:
        """For the listener's thread: whether the call needs `complete`."""
        is_covered = any(found and found.st_ino in self._inodes for found in (call.found, call.replaced))
        is_named = any(is_project_file(path.rpartition("/")[2]) for path in (call.path, call.target) if path)
        if is_covered or is_named:
            self._writers[call.target or call.path] = call.tid
        return is_covered or (is_named and call.action in _MOVES)  # its cover may be on its way

    def complete(self, call: FileCall) -> bool:
        """Makes an admitted call that a cover would fail with EBUSY. False if the call can go on by itself."""
        with self._lock:
            self.refresh()
            if call.action not in _MOVES or not (call.path in self._covers or call.target in self._covers):
                return False
            with opened_parent(call.path) as (folder, name):
                if call.target is None:
                    os.unlink(name, dir_fd=folder)
                else:
                    self._check_new_name(call.path, call.target)
                    with opened_parent(call.target) as (new_folder, new_name):
                        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=new_folder)
            self.refresh()
            return True

    def _check_new_name(self, path: str, target: str) -> None:
        """The cover would follow, but later runs and the host's programs would take the file for a harmless one."""
        if path not in self._covers or self._covers[path].content == self._covers[path].shown:
            return
        folders = set(lineage(os.path.dirname(target))).difference(lineage(path))
        is_found_again = is_project_file(os.path.basename(target)) and not any(map(is_skipped, folders))
        if not is_found_again or (target not in self._covers and self.tokens.is_tracked(target)):
            text = tr(
                "{path} was not renamed to {target}, where its tokens would not be hidden. "
                "Choose an untracked name such as `.env.old`, or copy it.",
                path=printable(path),
                target=printable(target),
            )
            self._report(text)
            raise OSError(errno.EBUSY, text)

    def _follow_moves(self) -> None:
        covers = {}
        for cover in self._covers.values():
            path = os.readlink(cover.real)
            if (found := status(path)) and os.path.samestat(found, os.fstat(cover.fd)):
                covers[path] = cover
            else:
                os.close(cover.fd)
        if covers != self._covers:
            self._replace_covers(covers)

    def _replace_covers(self, covers: dict[str, _Cover]) -> None:
        self._covers, self._inodes = covers, frozenset(os.fstat(cover.fd).st_ino for cover in covers.values())
        for hear in self.on_change:
            hear()

    def _cover_waiting(self) -> bool:
        """False if a file was replaced meanwhile, and is still waiting."""
        new = {path: cover for path in self._waiting if (cover := self._new_cover(path))}
        wanted = [
            (self._plan.mount_at(path).path, path, os.fstat(each.fd).st_ino, each.copy) for path, each in new.items()
        ]
        covered = set[str]()
        try:
            covered = set(new) if self._has_ended or not new else cover_files(self.init_pid or 0, wanted)
        finally:
            for path in new.keys() - covered:
                os.close(new[path].fd)
        self._waiting = new.keys() - covered
        if covered:
            self._replace_covers(self._covers | {path: new[path] for path in covered})
        return not self._waiting

    def _new_cover(self, path: str) -> _Cover | None:
        if os.path.islink(path):
            self.tokens.paths.note_link(path)
        found = status(path)
        if path in self._covers or not (found and stat.S_ISREG(found.st_mode)):
            return None
        if self._plan.mount_at(path).kind is not Kind.NATIVE:
            return None
        content = content_of(path)
        lacks_values = self.tokens.restored(path, content) != content
        if not lacks_values and self.tokens.shown(path, content) == content:
            return None
        with suppress(FileNotFoundError, NotADirectoryError):
            if lacks_values and found.st_nlink > 1:
                give_own_inode(path)
            if not os.path.isdir(self._folder):
                os.mkdir(self._folder)
                self._files.watch(self._folder)
            with opened_parent(path) as (folder, name), opened_file(folder, name) as fd:
                cover = _Cover(os.dup(fd), f"{self._folder}/{next(self._numbers)}", is_exposed=lacks_values)
            os.mknod(cover.copy)
            self._show(path, cover, content_of(cover.real))
            return cover
        return None

    def _synchronize(self, path: str, cover: _Cover) -> None:
        """Lands the sandbox's edit once it has closed the copy, or shows the host's."""
        content, copied = content_of(cover.real), content_of(cover.copy)
        found = os.stat(cover.copy)
        if (mode := stat.S_IMODE(found.st_mode)) != cover.mode:
            self._announce(Action.SET_MODE, path, cover)
            os.fchmod(cover.fd, mode)
            cover.mode = mode
        saved = content
        if copied != cover.shown and mode & stat.S_IRUSR and found.st_size <= MAX_BYTES:
            if not self._has_ended and is_open_for_writing(cover.copy):
                self.is_busy = True
                return
            if content == cover.content:
                saved = copied
            elif copied.startswith(cover.shown):
                saved = content + copied[len(cover.shown) :]
            else:
                self._report(tr("You and the sandbox saved {path} at once. Your version stays.", path=printable(path)))
        if (real := self.tokens.restored(path, saved)) != content:
            if cover.is_exposed and not self._has_ended and _is_open_elsewhere(cover.fd):
                self.is_busy, real = True, saved
            else:
                cover.is_exposed = False
            if real != content:
                self._announce(Action.TRUNCATE, path, cover)
                _write(cover.real, real)
        self._show(path, cover, real, copied)

    def _announce(self, action: Action, path: str, cover: _Cover) -> None:
        self.before_write(FileCall(action, path, os.fstat(cover.fd), self._writers.get(path, 0)))

    def _show(self, path: str, cover: _Cover, content: bytes, copied: bytes | None = None) -> None:
        found = os.fstat(cover.fd)
        cover.content, cover.shown = content, self.tokens.shown(path, content)
        if cover.shown != copied:
            _write(cover.copy, cover.shown)
            os.utime(cover.copy, ns=(found.st_atime_ns, found.st_mtime_ns))
        if cover.mode != stat.S_IMODE(found.st_mode):
            cover.mode = stat.S_IMODE(found.st_mode)
            os.chmod(cover.copy, cover.mode)


def _write(path: str, content: bytes) -> None:
    """In place, so that the cover stays. A file that is read-only gets its content too."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if is_read_only := not os.access(path, os.W_OK):
        os.chmod(path, mode | stat.S_IWUSR)
    try:
        with closing_descriptor(os.open(path, os.O_WRONLY)) as fd:
            overwrite(fd, content)
    finally:
        if is_read_only:
            os.chmod(path, mode)


def _is_open_elsewhere(fd: int) -> bool:
    """The kernel refuses a write lease on a file that has another open descriptor."""
    try:
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored. A broken lease would send SIGIO.
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False
