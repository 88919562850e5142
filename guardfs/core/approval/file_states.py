"""Tells whether a file is still as a question showed it."""

import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakValueDictionary

from guardfs.base.long_paths import status


@dataclass(eq=False)
class FileState:
    """One version of a file. It stays current until somebody other than this guard changes the file."""

    path: str
    stamp: object  # None while nothing has that name


class FileStates:
    """The current state of each path that a question or a grant refers to."""

    def __init__(self) -> None:
        self._current: WeakValueDictionary[str, FileState] = WeakValueDictionary()

    def of(self, path: str) -> FileState:
        stamp, state = stamp_of(path), self._current.get(path)
        if state is None or state.stamp != stamp:
            state = self._current[path] = FileState(path, stamp)
        return state

    def is_intact(self, state: FileState) -> bool:
        """Whether a change there would destroy nothing that the person has not seen."""
        now = self.of(state.path)
        return now is state or now.stamp is None

    @contextmanager
    def changing(self, paths: Iterable[str]) -> Iterator[None]:
        """Surrounds the guard's own change, which leaves the states of these paths valid. Do not await inside."""
        states = [self.of(path) for path in paths if path in self._current]
        try:
            yield
        finally:
            for state in states:
                state.stamp = stamp_of(state.path)


def stamp_of(path: str) -> object:
    """A value that differs once the file has been edited or replaced. What a folder holds does not count."""
    try:
        found = status(path)
    except OSError as error:
        return error.errno
    if found is None:
        return None
    if stat.S_ISDIR(found.st_mode):
        return (found.st_ino,)
    return found.st_ino, stat.S_IFMT(found.st_mode), found.st_size, found.st_mtime_ns
