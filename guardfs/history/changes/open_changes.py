"""The overlay's changes that have begun and not yet ended."""

import os
from collections import Counter

from guardfs.base.paths import is_within
from guardfs.base.terms import Operation
from guardfs.core.approval.changes import Change


class OpenChanges:
    """A file that is renamed while it is open ends under its new name."""

    def __init__(self) -> None:
        self._names: dict[Change, list[tuple[str, ...]]] = {}
        self._counts: dict[str, int] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._counts

    def begin(self, change: Change) -> None:
        self._names.setdefault(change, []).append(change.paths)
        for name in change.paths:
            self._counts[name] = self._counts.get(name, 0) + 1

    def end(self, change: Change) -> tuple[str, ...]:
        """The names that the change's files have now."""
        if (flights := self._names.get(change)) is None:
            return change.paths
        names = flights.pop(0)
        if not flights:
            del self._names[change]
        for name in names:
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name]
        if change.operation is Operation.RENAME and self._names and not os.path.lexists(change.path):
            self._follow(change.path, change.paths[-1])
        return names

    def _follow(self, source: str, target: str) -> None:
        for flights in self._names.values():
            flights[:] = [tuple(moved(name, source, target) for name in names) for names in flights]
        self._counts = Counter(name for flights in self._names.values() for names in flights for name in names)


def moved(path: str, source: str, target: str) -> str:
    return target + path[len(source) :] if is_within(path, source) else path
