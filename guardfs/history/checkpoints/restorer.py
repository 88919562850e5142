"""Carries out a rewind's steps. Each file appears whole or not at all, and no link is followed."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.history.checkpoints.folders import closing_descriptor, open_folder, set_mode
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change, Entry, Progress, ancestors, parent_of

_DRAFT = ".guardfs-rewind"


class Restorer:
    """A step's `old` is what is there now, and its `new` is what should be."""

    def __init__(self, history: History, roots: Sequence[str], scanned: int) -> None:
        self._history, self._roots = history, roots
        self._scanned = scanned  # when the scan that found each `old` ended, in nanoseconds
        self._modes: dict[str, int] = {}  # what each folder gets once all in it is done
        self._opened: set[str] = set()
        self._unlinked: set[tuple[int, int]] = set()
        self._failures: dict[str, str] = {}

    def apply(self, steps: Sequence[Change], progress: Progress | None = None) -> dict[str, str]:
        """Returns why each path that failed did so. Removals come first, to make room."""
        removals = [step for step in reversed(steps) if step.old and _must_go_first(step.old, step.new)]
        work = [(self._remove, step) for step in removals] + [(self._put, step) for step in steps if step.new]
        try:
            for done, (action, step) in enumerate(work, 1):
                if step.path not in self._failures:
                    with self._noting_failure(step.path), self._parent(step.path) as folder:
                        action(folder, os.path.basename(step.path), step)
                if progress:
                    progress(done, len(work))
        finally:
            for path in sorted(self._modes, reverse=True):
                with self._noting_failure(path), closing_descriptor(open_folder(parent_of(path))) as folder:
                    set_mode(folder, os.path.basename(path), self._modes[path])
        return self._failures

    def _remove(self, folder: int, name: str, step: Change) -> None:
        if step.old and step.old.is_folder:
            with suppress(FileNotFoundError):
                os.rmdir(name, dir_fd=folder)
            self._modes.pop(step.path, None)
            self._opened.discard(step.path)
        elif self._is_there(folder, name, step):
            os.unlink(name, dir_fd=folder)

    def _put(self, folder: int, name: str, step: Change) -> None:
        assert step.new is not None
        if step.new.is_folder:
            if not (step.old and step.old.is_folder):
                if self._is_there(folder, name, step):
                    os.unlink(name, dir_fd=folder)
                os.mkdir(name, 0o700, dir_fd=folder)
                set_mode(folder, name, step.new.mode | 0o700)
            self._modes[step.path] = step.new.mode
            return
        with suppress(FileNotFoundError):
            os.unlink(_DRAFT, dir_fd=folder)
        try:
            self._draft(folder, step.new)
            self._is_there(folder, name, step)
            os.replace(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(_DRAFT, dir_fd=folder)
            raise

    def _draft(self, folder: int, entry: Entry) -> None:
        if entry.is_link:
            os.symlink(self._history.read(entry), _DRAFT, dir_fd=folder)
            return
        if not entry.is_file:
            os.mkfifo(_DRAFT, dir_fd=folder)
            set_mode(folder, _DRAFT, entry.mode)
            return
        try:
            descriptor, is_named = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=folder), False
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            descriptor, is_named = os.open(_DRAFT, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600, dir_fd=folder), True
        with open(descriptor, "wb") as file:
            file.writelines(self._history.contents.chunks(entry.digest))
            file.flush()
            os.fchmod(descriptor, stat.S_IMODE(entry.mode))
            if not is_named:
                os.link(f"/proc/self/fd/{descriptor}", _DRAFT, dst_dir_fd=folder, follow_symlinks=True)

    def _is_there(self, folder: int, name: str, step: Change) -> bool:
        """Whether a file is at the path. Raises if it has changed since the scan, for then there is no copy of it."""
        try:
            status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return False
        inode = status.st_dev, status.st_ino
        # Removing one of a file's names changes its ctime.
        changed_at = status.st_mtime_ns if inode in self._unlinked else status.st_ctime_ns
        is_known = step.old and (step.old.mode, step.old.size) == (status.st_mode, status.st_size)
        if not stat.S_ISSOCK(status.st_mode) and (not is_known or changed_at > self._scanned):
            raise OSError(errno.ESTALE, tr("it changed during the rewind"))
        if status.st_nlink > 1:
            self._unlinked.add(inode)
        return True

    @contextmanager
    def _parent(self, path: str) -> Iterator[int]:
        """Opens a path's folder, after making it and those above it writable for now."""
        for folder in reversed([each for each in ancestors(path) if each not in self._opened]):
            if is_within_any(folder, self._roots):
                with closing_descriptor(open_folder(folder)) as descriptor:
                    status = os.fstat(descriptor)
                    if status.st_mode & 0o700 != 0o700 and status.st_uid == os.geteuid():
                        os.chmod(f"/proc/self/fd/{descriptor}", stat.S_IMODE(status.st_mode) | 0o700)
                        self._modes.setdefault(folder, status.st_mode)
            self._opened.add(folder)
        with closing_descriptor(open_folder(parent_of(path))) as descriptor:
            yield descriptor

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failures[path] = error.strerror or str(error)
        except StorageError as error:
            self._failures[path] = str(error).removesuffix(".")


def _must_go_first(old: Entry, new: Entry | None) -> bool:
    """A rename replaces any other kind of file in one step."""
    return new is None or old.is_folder != new.is_folder
