"""Takes back one step. Stopped at any point, it can be run again."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from guardfs.base.kernel import renameat2
from guardfs.base.language import tr
from guardfs.history.changes.files import (
    FileState,
    attributes_in,
    copy_content,
    copy_out,
    file_state_in,
    opened_file,
    opened_parent,
    same,
)
from guardfs.history.changes.steps import DISPLACED, Action, Stage, Step, UndoStore

_NOREPLACE, _EXCHANGE = 1, 2
_CHUNK = 1 << 20
_MAX_PATH = 4096


class LeftAlone(Exception):
    """The step cannot be taken back safely. The text says why."""


class Restorer:
    def __init__(self, store: UndoStore, session: str) -> None:
        self._store = store
        self._session = session
        self.displaced = store.place(session, DISPLACED)
        self.has_displaced = False
        self._made: set[int] = set()

    def take_back(self, step: Step) -> None:
        try:
            with ExitStack() as stack:
                # Removing the emptied folder above a protected file needs no approval, and so has no step.
                made = self._made if step.before and step.after is None and step.target is None else None
                ends = [stack.enter_context(opened_parent(name, made)) for name in step.names]
                if step.target is None:
                    self._put_back(step, *ends[0])
                else:
                    self._move_back(step, *ends[0], *ends[1])
        except (FileNotFoundError, NotADirectoryError) as error:
            if step.before is not None:
                raise LeftAlone(tr("a folder above it is gone, or is now a link")) from error
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                self._mark(step, Stage.SETTLED)
                raise LeftAlone(tr("the folder holds other files now")) from error
            raise LeftAlone(error.strerror) from error
        self._mark(step, Stage.UNDONE)

    def _move_back(self, step: Step, old_folder: int, old_name: str, new_folder: int, new_name: str) -> None:
        at_source, at_target = file_state_in(old_folder, old_name), file_state_in(new_folder, new_name)
        exchange = step.action is Action.EXCHANGE
        if exchange and step.stage is Stage.UNDOING:
            is_back = bool(at_source and step.after and at_source.inode == step.after.inode)
        else:
            is_back = step.stage is not Stage.SETTLED and not exchange and same(at_source, step.after or step.before)
        if is_back:
            return
        if not same(at_target, step.after or step.before) or (at_source is not None) != exchange:
            raise LeftAlone(tr("it has changed since"))
        step.after = at_target
        self._mark(step, Stage.UNDOING)
        flags = _EXCHANGE if exchange else _NOREPLACE
        with _writable(old_folder), _writable(new_folder):
            renameat2(new_folder, os.fsencode(new_name), old_folder, os.fsencode(old_name), flags)

    def _put_back(self, step: Step, folder: int, name: str) -> None:
        if step.stage is Stage.UNDOING:
            with suppress(FileNotFoundError), _writable(folder):
                _remove(folder, _draft_name(step))
        before, now = step.before, file_state_in(folder, name)
        if same(now, before):
            return
        is_as_left = now is None if step.stage is Stage.OPEN else same(now, step.after)
        is_as_left |= bool(now and now.is_folder and now.inode in self._made and step.after is None)
        if step.stage is Stage.OPEN and not is_as_left:
            raise LeftAlone(tr("guardfs did not see its change end, so later changes to it cannot be told apart"))
        if not is_as_left and not (step.stage is Stage.UNDOING and self._is_half_done(step, folder, name)):
            raise LeftAlone(tr("it has changed since"))
        if before and now and (step.action is Action.METADATA or (before.is_folder and now.is_folder)):
            self._mark(step, Stage.UNDOING)
            set_metadata(folder, name, before)
            return
        if before and not (before.is_folder or before.is_link or stat.S_ISFIFO(before.mode) or self._has_copy(step)):
            if self._store.has_dropped(self._session, step):
                raise LeftAlone(tr("its copy was dropped when the undo store was full"))
            raise LeftAlone(tr("no copy of it was kept"))
        if is_as_left:
            step.after = now
        self._mark(step, Stage.UNDOING)  # first, because a watcher would notice the link that sets it aside
        if is_as_left and now and now.is_file:
            self._set_aside(step, folder, name, now)
        if before and now and before.is_file and before.links > 1 and now.links > 1 and now.inode == before.inode:
            self._overwrite(step, folder, name, before)
        else:
            with _writable(folder):
                self._replace(step, folder, name, now)

    def _replace(self, step: Step, folder: int, name: str, now: FileState | None) -> None:
        before, draft = step.before, _draft_name(step)
        if before is None:
            _remove(folder, name)
            return
        try:
            self._make(step, before, folder, draft)
            set_metadata(folder, draft, before)
            if not same(file_state_in(folder, name), now):  # a big copy takes a while
                raise LeftAlone(tr("it has changed since"))
            if now and (now.is_folder or before.is_folder):
                _remove(folder, name)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                _remove(folder, draft)

    def _make(self, step: Step, before: FileState, folder: int, name: str) -> None:
        if before.is_folder:
            os.mkdir(name, 0o700, dir_fd=folder)
        elif before.is_link:
            os.symlink(before.content, name, dir_fd=folder)
        elif before.is_file:
            self._write(step, os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        else:
            os.mkfifo(name, 0o600, dir_fd=folder)

    def _overwrite(self, step: Step, folder: int, name: str, before: FileState) -> None:
        """The file's other names must get the earlier content too."""
        _set_mode(folder, name, before.mode | stat.S_IRUSR | stat.S_IWUSR)
        self._write(step, os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder))
        set_metadata(folder, name, before)

    def _write(self, step: Step, destination: int) -> None:
        with open(destination, "wb"), open(self._copy_of(step), "rb") as source:
            copy_content(source.fileno(), destination)

    def _is_half_done(self, step: Step, folder: int, name: str) -> bool:
        """Whether what is there can only be the work of an undo that was stopped."""
        before, now = step.before, file_state_in(folder, name)
        if before is None or now is None:
            return now is None
        if now.inode != before.inode or stat.S_IFMT(now.mode) != stat.S_IFMT(before.mode):
            return False
        if not now.is_file or (now.size, now.content) == (before.size, before.content):
            return True
        if step.after and same(now._replace(mode=step.after.mode), step.after):
            return True
        return self._has_copy(step) and _starts_with(self._copy_of(step), folder, name)

    def _set_aside(self, step: Step, folder: int, name: str, now: FileState) -> None:
        """It may be the only copy: a program's move out of the workspace is a create here, and an unseen delete."""
        destination = self._place_for(step)
        with suppress(FileNotFoundError):
            os.unlink(destination)
        self.has_displaced = True
        if now.links == 1:
            with suppress(OSError):  # safe, because its other name is about to go
                os.link(name, destination, src_dir_fd=folder, follow_symlinks=False)
                return
        copy_out(folder, name, destination)

    def _place_for(self, step: Step) -> str:
        """At its own path beneath `displaced`. Where that is taken or too long, a name of its own at the top."""
        destination = self.displaced + step.path
        with suppress(OSError):
            os.makedirs(os.path.dirname(destination), 0o700, exist_ok=True)
            if not os.path.lexists(destination) and len(os.fsencode(destination)) < _MAX_PATH:
                return destination
        os.makedirs(self.displaced, 0o700, exist_ok=True)
        return os.path.join(self.displaced, f"{step.id}-{os.fsdecode(os.fsencode(os.path.basename(step.path))[:200])}")

    def _copy_of(self, step: Step) -> str:
        return self._store.place(self._session, step.copy or "")

    def _has_copy(self, step: Step) -> bool:
        if step.copy is None or step.before is None:
            return False
        try:
            with opened_parent(os.path.realpath(self._copy_of(step))) as (folder, name):
                copy = file_state_in(folder, name)
        except OSError:
            return False
        return copy is not None and (copy.size, copy.content) == (step.before.size, step.before.content)

    def _mark(self, step: Step, stage: Stage) -> None:
        step.stage = stage
        self._store.update(self._session, [step])


def set_metadata(folder: int, name: str, wanted: FileState) -> None:
    with suppress(PermissionError):
        os.chown(name, wanted.owner, wanted.group, dir_fd=folder, follow_symlinks=False)
    if not wanted.is_link:
        if (present := attributes_in(folder, name)) != wanted.attributes:
            _set_mode(folder, name, wanted.mode | stat.S_IWUSR)
            place = f"/proc/self/fd/{folder}/{name}"
            for key in present.keys() - wanted.attributes.keys():
                os.removexattr(place, key, follow_symlinks=False)
            for key, value in wanted.attributes.items():
                os.setxattr(place, key, bytes.fromhex(value), follow_symlinks=False)
        _set_mode(folder, name, wanted.mode)
    os.utime(name, ns=(wanted.accessed, wanted.modified), dir_fd=folder, follow_symlinks=False)


def _draft_name(step: Step) -> str:
    return f".guardfs-undo-{step.id}"


def _set_mode(folder: int, name: str, mode: int) -> None:
    # chmod follows links. Through a descriptor it reaches this very file, and fails on a link.
    file = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        os.chmod(f"/proc/self/fd/{file}", stat.S_IMODE(mode))
    finally:
        os.close(file)


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    """A read-only folder's files can still have been changed in place."""
    found, place = os.fstat(folder), f"/proc/self/fd/{folder}"
    closed = found.st_uid == os.getuid() and not found.st_mode & stat.S_IWUSR
    if closed:
        os.chmod(place, stat.S_IMODE(found.st_mode) | stat.S_IWUSR)
    try:
        yield
    finally:
        if closed:
            os.chmod(place, stat.S_IMODE(found.st_mode))


def _remove(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        os.rmdir(name, dir_fd=folder)


def _starts_with(whole: str, folder: int, name: str) -> bool:
    with open(whole, "rb") as kept, opened_file(folder, name) as part:
        while chunk := os.read(part, _CHUNK):
            if kept.read(len(chunk)) != chunk:
                return False
    return True
