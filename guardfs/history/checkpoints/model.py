"""The values that the checkpoint modules pass around. Every path is absolute."""

import stat
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from typing import Literal, NamedTuple

from guardfs.base.language import tr

MEGABYTE = 1 << 20
ALWAYS_FITS = 64 << 10  # a file of this size is copied even into a full store
DAY = 86_400
Progress = Callable[[int, int], None]  # files done, and files in all
Kind = Literal["start", "command", "end", "rewind"]


class Limits(NamedTuple):
    """The policy's `[checkpoints]` table. The limits hold for each workspace."""

    max_days: int = 14
    max_megabytes: int = 2048
    max_file_megabytes: int = 100
    max_files: int = 200_000

    @classmethod
    def from_table(cls, table: Mapping[str, int]) -> "Limits":
        return cls(**{name: table[name] for name in cls._fields if name in table})


class Gap(IntEnum):
    """Why a checkpoint holds no copy of a path. The numbers are stored."""

    NONE = 0
    REBUILDABLE = 1
    TOO_BIG = 2
    UNREADABLE = 3
    TOO_DEEP = 4
    NO_ROOM = 5
    BUSY = 6
    OUTPUT = 7  # a file in a folder such as `build`


class Entry(NamedTuple):
    """What is at a path. A link's content is its target."""

    mode: int
    size: int = 0
    digest: bytes = b""
    gap: int = Gap.NONE

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


class Change(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None

    @property
    def verb(self) -> Literal["added", "changed", "deleted"]:
        return "added" if self.old is None else "deleted" if self.new is None else "changed"

    @property
    def gap(self) -> Gap:
        return Gap(max(entry.gap for entry in (self.old, self.new) if entry))


class Counts(NamedTuple):
    added: int = 0
    changed: int = 0
    deleted: int = 0

    @classmethod
    def of(cls, changes: Iterable[Change]) -> "Counts":
        verbs: list[str] = [change.verb for change in leaves(changes)]
        return cls(*map(verbs.count, cls._fields))


class State(NamedTuple):
    """A recorded state. The checksum covers all its entries, so equal states have equal checksums."""

    version: int
    checksum: int


class Checkpoint(NamedTuple):
    id: str
    time: float
    session: str
    kind: Kind
    command: str | None  # the line that was about to run
    counts: Counts  # what its run did since the checkpoint before, without the repository's own files
    git_changed: bool
    state: State
    git_dirs: tuple[str, ...]  # none, or the repository's own folder and its common folder
    number: int  # orders the checkpoints


class Run(NamedTuple):
    session: str
    command: str
    time: float
    start: str  # a checkpoint's id


def gap_cause(entry: Entry) -> str:
    match entry.gap:
        case Gap.REBUILDABLE:
            return tr("it is a dependency, cache or build folder")
        case Gap.OUTPUT:
            return tr("it lies in a build folder")
        case Gap.TOO_BIG:
            return tr("it is too big")
        case Gap.NO_ROOM:
            return tr("the disk is nearly full")
        case Gap.BUSY:
            return tr("a program wrote that database without a pause")
        case Gap.TOO_DEEP:
            return tr("it is nested too deeply")
    return tr("it cannot be read")


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> Iterable[str]:
    """The folders above a path, nearest first, without the root."""
    while path := parent_of(path):
        yield path


def leaves(changes: Iterable[Change]) -> list[Change]:
    """Drops each folder that came or went with something in it, so that `rm -r` of three files counts three."""
    listed = list(changes)
    parents = {parent_of(change.path) for change in listed}
    return [change for change in listed if change.path not in parents or change.verb == "changed"]
