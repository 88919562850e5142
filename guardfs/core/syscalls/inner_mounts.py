"""Translates the paths of a sandbox within the sandbox, such as an agent's own bubblewrap, into the outer one's."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from guardfs.base.nofollow import closing_descriptor
from guardfs.base.paths import is_within, lineage

_ESCAPE = re.compile(rb"\\([0-7]{3})")


class _Entry(NamedTuple):
    """One line of /proc/PID/mountinfo."""

    id: int
    device: bytes
    source: str  # the folder of its file system that it shows
    point: str
    is_writable: bool
    is_fuse: bool


class MountTable:
    """The mounts of an inner sandbox. Two mounts show the same files if they have the same device and source."""

    def __init__(self, inner: list[_Entry], outer: list[_Entry]) -> None:
        self._inner = {entry.point: entry for entry in inner}  # a later mount hides an earlier one
        self._outer = sorted(outer, key=lambda entry: len(entry.source))[::-1]

    def outer_path(self, path: str) -> tuple[str | None, bool]:
        """The outer sandbox's name for a real path, if it has one, and whether the inner mount takes writes."""
        entry = next((self._inner[each] for each in lineage(path) if each in self._inner), None)
        if entry is None:  # the table of a process in a `chroot` leaves out the mount that holds its root
            return path, True
        source = _moved(path, entry.point, entry.source)
        for outer in self._outer:
            if outer.device == entry.device and is_within(source, outer.source):
                return _moved(source, outer.source, outer.point), entry.is_writable
        return None, entry.is_writable

    def leads_through_overlay(self, path: str) -> bool:
        return any(self._inner[each].is_fuse for each in lineage(path) if each in self._inner)


class InnerMounts:
    """Until a call that changes mounts has been heard, all processes see the sandbox's own."""

    def __init__(self, init_pid: Callable[[], int | None]) -> None:
        self.may_exist = False
        self._init_pid = init_pid
        self._tables: dict[tuple[str, str], MountTable | None] = {}

    def note_change(self) -> None:
        self.may_exist = True
        self.forget()

    def forget(self) -> None:
        self._tables = {}

    def of(self, tid: int) -> tuple[str, MountTable | None]:
        """The thread's root, which is empty outside a `chroot`, and its mounts unless they are the sandbox's own."""
        namespace, root = os.readlink(f"/proc/{tid}/ns/mnt"), os.readlink(f"/proc/{tid}/root").rstrip("/")
        if (namespace, root) not in (tables := self._tables):
            init = self._init_pid()
            is_own = namespace == os.readlink(f"/proc/{init}/ns/mnt")
            tables[namespace, root] = None if is_own else MountTable(_entries(tid, root), _entries(init, ""))
        return root, tables[namespace, root]

    def point_of(self, link: str) -> str | None:
        """Where the mount lies that a link in /proc leads into, if it is one of the sandbox's own."""
        with closing_descriptor(os.open(link, os.O_PATH)) as opened, open(f"/proc/self/fdinfo/{opened}") as facts:
            mount_id = next(int(line.split()[1]) for line in facts if line.startswith("mnt_id:"))
        return next((entry.point for entry in _entries(self._init_pid(), "") if entry.id == mount_id), None)


def _entries(pid: int | None, root: str) -> list[_Entry]:
    with open(f"/proc/{pid}/mountinfo", "rb") as file:
        lines = [line.split(b" ") for line in file]
    return [
        _Entry(
            int(words[0]),
            words[2],
            _unescaped(words[3]),
            (root + _unescaped(words[4])).rstrip("/") or "/",
            words[5].startswith(b"rw"),
            words[-3].startswith(b"fuse"),
        )
        for words in lines
    ]


def _unescaped(word: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), word) if b"\\" in word else word)


def _moved(path: str, old_folder: str, new_folder: str) -> str:
    return (new_folder.rstrip("/") + path[len(old_folder.rstrip("/")) :]).rstrip("/") or "/"
