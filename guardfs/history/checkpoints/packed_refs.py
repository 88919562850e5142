"""Corrects a reversal for refs that were packed meanwhile.

A reversal goes file by file, but `git gc` moves everybody's refs from their own files into `packed-refs`. Taking back
that move would take back the person's commits, and leaving it would leave the run's. So these refs go by their values.
"""

import os
import re
from collections.abc import Collection, Iterable

from guardfs.git.refs import OBJECT_ID, packed_values
from guardfs.history.checkpoints.model import Change, Entry
from guardfs.history.git_damage import RecordedFiles, RecordedRepository


class PackedRefs:
    """`changes` are the run's, oldest first, and `start` is the repository before them."""

    def __init__(self, start: RecordedRepository, now: RecordedRepository, changes: Iterable[Change]) -> None:
        self.path = f"{now.common_dir}/packed-refs"
        self._start, self._now = start, now
        self._at_start = {*start.refs.items(), *self._held(self.path, start.entries.get(self.path))}
        self._others: dict[str, bytes] = {}  # the last value that somebody else gave each ref
        self._touched: set[str] = set()  # the refs that the run has changed or packed
        # A value that the run packed is still somebody else's, if it turns out that they left it in the ref's file.
        known, known_if_packed = set(start.refs.items()), set(self._at_start)
        present = [Change(path, entry, entry) for path, entry in sorted(now.entries.items()) if self._holds_refs(path)]
        for path, old, new in (*(change for change in changes if self._holds_refs(change.path)), *present):
            before, after = self._held(path, old), self._held(path, new)
            found = before - known - (known_if_packed if path == self.path else set())
            self._others |= dict(found)
            self._touched.update(name for name, _ in before ^ after)
            known |= found
            (known_if_packed if path == self.path else known).update(after)

    def corrections(self, planned: RecordedRepository, kept: Collection[str]) -> dict[str, bytes | None]:
        """The right value of each ref that would get a wrong one. The refs in `kept` must stay as they are."""
        if not all(map(self._is_readable, (self._start, self._now, planned))):
            return {}  # a ref with no copy would be taken for one that did not exist
        right: dict[str, bytes | None] = {}
        for name, value in self._now.refs.items():
            if name == "HEAD" or not re.fullmatch(OBJECT_ID, value):
                continue
            if name not in self._touched:
                right[name] = value
            elif name not in self._others and name not in kept:
                right[name] = self._start.refs.get(name)
            elif (name, value) not in self._at_start and (name in kept or planned.refs.get(name) != self._others[name]):
                right[name] = value  # one that has fallen back to an old value has lost its file, which comes back
        wrong = {name: value for name, value in right.items() if planned.refs.get(name) != value}
        return {name: value for name, value in wrong.items() if value is None or re.fullmatch(OBJECT_ID, value)}

    def is_moved_by_others(self, name: str) -> bool:
        return name in self._others

    def content(self, planned: RecordedRepository, corrections: dict[str, bytes | None]) -> bytes:
        """With no header, so that git sorts the refs and peels the tags itself."""
        values = packed_values(planned.read(self.path) or b"") | corrections
        return b"".join(b"%b %b\n" % (value, os.fsencode(name)) for name, value in sorted(values.items()) if value)

    def _is_readable(self, state: RecordedRepository) -> bool:
        files = (path for path, entry in state.entries.items() if entry.is_file and self._holds_refs(path))
        return all(state.read(path) is not None for path in files)

    def _holds_refs(self, path: str) -> bool:
        return path == self.path or (path.startswith(f"{self._now.common_dir}/refs/") and not path.endswith(".lock"))

    def _held(self, path: str, entry: Entry | None) -> set[tuple[str, bytes]]:
        """The names and values of the refs in one file."""
        data = RecordedFiles({path: entry} if entry else {}, self._now.read_entry).data(path)
        if data is None:
            return set()
        if path == self.path:
            return set(packed_values(data).items())
        return {(path.removeprefix(f"{self._now.common_dir}/"), data.strip())}
