"""Writes what `undo` and `rewind` put back.

This runs outside the sandbox with all the user's rights, in folders that an agent could change. So it acts on a
folder's descriptor and one name, and follows no link. A file appears whole or not at all.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from guardfs.base.kernel import renameat2
from guardfs.base.nofollow import attributes_in, closing_descriptor, opened_folder, set_mode

_NOREPLACE, _EXCHANGE = 1, 2


class Place(NamedTuple):
    folder: int
    name: str


class Wanted(NamedTuple):
    """What a name should hold. A field that is None was not recorded, and gets the system's default."""

    mode: int
    fill: Callable[[int], None]  # writes a file's content to a descriptor, or raises
    link_target: str | bytes = ""
    owner: tuple[int, int] | None = None
    times: tuple[int, int] | None = None  # accessed and modified, in nanoseconds
    attributes: dict[str, str] | None = None
    same_file: int | None = None  # the descriptor of a file to make a hard link to, instead of filling a new one


@contextmanager
def reached(path: str, made: set[int] | None = None) -> Iterator[Place]:
    """Opens a path's folder. The user's own folders that are closed or read-only are opened up meanwhile.

    With `made`, missing folders are created, and their inodes added to it.
    """
    with ExitStack() as stack:

        def open_up(folder: int, bits: int) -> None:
            found = os.fstat(folder)
            if found.st_mode & bits != bits and found.st_uid == os.geteuid():
                place = f"/proc/self/fd/{stack.enter_context(closing_descriptor(os.dup(folder)))}"
                os.chmod(place, stat.S_IMODE(found.st_mode) | bits)
                stack.callback(os.chmod, place, stat.S_IMODE(found.st_mode))

        def prepare(folder: int, name: str) -> None:
            open_up(folder, stat.S_IXUSR)
            if made is not None and not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                os.mkdir(name, dir_fd=folder)
                made.add(os.lstat(name, dir_fd=folder).st_ino)

        above, name = os.path.split(path)
        folder = stack.enter_context(opened_folder(above, prepare=prepare))
        open_up(folder, stat.S_IXUSR | stat.S_IWUSR)
        yield Place(folder, name or ".")


def replace(place: Place, wanted: Wanted, draft_name: str, check: Callable[[], object]) -> None:
    """Builds a file, link, FIFO or empty folder under `draft_name`, and renames it into place.

    A big copy takes a while, so `check` is called last. It raises if what is there must no longer be replaced.
    """
    folder, draft = place.folder, Place(place.folder, draft_name)
    remove(draft)
    try:
        if stat.S_ISDIR(wanted.mode):
            os.mkdir(draft_name, 0o700, dir_fd=folder)
        elif stat.S_ISLNK(wanted.mode):
            os.symlink(wanted.link_target, draft_name, dir_fd=folder)
        elif wanted.same_file is not None:
            os.link(f"/proc/self/fd/{wanted.same_file}", draft_name, dst_dir_fd=folder, follow_symlinks=True)
        elif stat.S_ISREG(wanted.mode):
            _fill(draft, os.O_CREAT | os.O_EXCL, wanted)
        else:
            os.mkfifo(draft_name, 0o600, dir_fd=folder)
        set_metadata(draft, wanted)
        check()
        try:
            os.rename(draft_name, place.name, src_dir_fd=folder, dst_dir_fd=folder)
        except (IsADirectoryError, NotADirectoryError):  # a folder and a file cannot replace each other
            remove(place)
            move(draft, place)
    finally:  # renaming a link onto another name of the same file also leaves the draft
        with suppress(OSError):
            remove(draft)


def overwrite(place: Place, wanted: Wanted) -> None:
    """Rewrites a file in place, so that its other hard links get the content too."""
    set_mode(*place, wanted.mode | stat.S_IRUSR | stat.S_IWUSR)
    _fill(place, os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, wanted)
    set_metadata(place, wanted)


def remove(place: Place) -> None:
    """Removes a file or an empty folder, if it is there."""
    with suppress(FileNotFoundError):
        try:
            os.unlink(place.name, dir_fd=place.folder)
        except IsADirectoryError:
            os.rmdir(place.name, dir_fd=place.folder)


def move(source: Place, target: Place, exchange: bool = False) -> None:
    """Renames, and never replaces."""
    flags = _EXCHANGE if exchange else _NOREPLACE
    renameat2(source.folder, os.fsencode(source.name), target.folder, os.fsencode(target.name), flags)


def set_metadata(place: Place, wanted: Wanted) -> None:
    folder, name = place
    if wanted.owner:
        with suppress(PermissionError):
            os.chown(name, *wanted.owner, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISLNK(wanted.mode):
        if wanted.attributes is not None and (present := attributes_in(folder, name)) != wanted.attributes:
            set_mode(folder, name, wanted.mode | stat.S_IWUSR)
            path = f"/proc/self/fd/{folder}/{name}"
            for key in present.keys() - wanted.attributes.keys():
                os.removexattr(path, key, follow_symlinks=False)
            for key, value in wanted.attributes.items():
                os.setxattr(path, key, bytes.fromhex(value), follow_symlinks=False)
        set_mode(folder, name, wanted.mode)
    if wanted.times:
        os.utime(name, ns=wanted.times, dir_fd=folder, follow_symlinks=False)


def _fill(place: Place, flags: int, wanted: Wanted) -> None:
    with closing_descriptor(os.open(place.name, os.O_RDWR | flags, 0o600, dir_fd=place.folder)) as file:
        wanted.fill(file)
