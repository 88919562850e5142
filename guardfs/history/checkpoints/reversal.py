"""Works out what each path should hold once some edits are taken back, and other people's changes stay.

A rewind acts on this, and each promise that a rewind takes something back is checked against it.

A repository with reftables keeps all refs together, so `--git` needs `--force` once somebody else has changed any ref.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.history.checkpoints import keeper
from guardfs.history.checkpoints.edits import Edit
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change, Entry, Gap, gap_cause
from guardfs.history.contents import new_hash
from guardfs.history.merging import MAX_MERGED_BYTES, merged_text


class _ConflictError(Exception):
    pass


class Reversal:
    """`present` gives what is at a path now. It stores nothing."""

    def __init__(self, history: History, edits: Iterable[Edit], present: Callable[[str], Entry | None]) -> None:
        self.wanted: dict[str, Entry | None] = {}  # for each edited path. For a conflict, what it held before the edits
        self.conflicts: set[str] = set()
        self.merged: dict[bytes, bytes] = {}  # by digest, the contents that a merge has made
        self._history = history
        # An unbroken series of edits is the list of what the path held. Others' changes lie between two series.
        series: defaultdict[str, list[list[Entry | None]]] = defaultdict(list)
        for path, old, new in (edit.change for edit in edits):
            if series[path] and self._same(path, series[path][-1][-1], old):
                series[path][-1].append(new)
            else:
                series[path].append([old, new])
        for path, own in series.items():
            state = own[-1][-1] if _is_copied_later(path, own[-1][-1], present(path)) else present(path)
            try:
                for states in reversed(own):
                    state = self._before(path, state, states)
            except (_ConflictError, StorageError):
                if not self._has_undone_others_work(path, own[0][0], state, present(path)):
                    state = own[0][0]
                    self.conflicts.add(path)
            self.wanted[path] = present(path) if self._same(path, state, present(path)) else state

    def _same(self, path: str, one: Entry | None, other: Entry | None) -> bool:
        with_copy = self._history.edits.with_copy
        return one == other or with_copy(path, one) == with_copy(path, other)

    def _has_undone_others_work(self, path: str, first: Entry | None, reached: Entry | None, now: Entry | None) -> bool:
        """Whether the run deleted or reset a file after somebody else's change. Then that version comes back whole."""
        copy = self._history.edits.with_copy(path, reached)
        is_whole = bool(copy and copy.is_file and not copy.gap)
        return is_whole and self._same(path, first, now) and not self._same(path, reached, now)

    def _before(self, path: str, state: Entry | None, states: list[Entry | None]) -> Entry | None:
        first, last = states[0], states[-1]
        if self._same(path, first, last):
            return state
        if any(self._same(path, state, each) for each in states):
            return first
        if state and last and last.gap == Gap.UNREADABLE and state[:2] == last[:2] and (last.digest or last.is_folder):
            return first  # the run closed it to its owner, and only a rewind's own scan opens it up
        if state and state.is_folder:
            if (first and first.is_folder) or (first is None and last and last.is_folder):
                return first and state
            raise _ConflictError
        base, theirs, ours = (self._history.edits.with_copy(path, each) for each in (last, first, state))
        if not (base and theirs and ours and base.is_file and theirs.is_file and ours.is_file):
            raise _ConflictError
        mode = theirs.mode if ours.mode == base.mode else ours.mode
        if base[1:] == theirs[1:] or ours[1:] == theirs[1:]:
            return ours._replace(mode=mode)
        if base[1:] == ours[1:]:
            return theirs._replace(mode=mode)
        if (content := merged_text(*map(self._content, (base, ours, theirs)))) is None:
            raise _ConflictError
        self.merged[digest := new_hash(content).digest()] = content
        return Entry(mode, len(content), digest)

    def _content(self, entry: Entry) -> bytes:
        if entry.gap or entry.size > MAX_MERGED_BYTES:
            raise _ConflictError
        return self.merged[entry.digest] if entry.digest in self.merged else self._history.read(entry)


class Obstacles:
    """Says which of a rewind's steps cannot be taken. Give it each step once, since it counts the room they need."""

    def __init__(self, history: History, conflicts: Collection[str], force: bool = False) -> None:
        self._history, self._conflicts, self._force = history, conflicts, force
        self._kept_bytes = 0

    def to(self, step: Change) -> str | None:
        path, old, new = self._history.edits.with_copies([step])[0]
        if path in self._conflicts:
            return conflict()
        if is_mode_only(step) and not (old and old.is_folder):
            return None
        if new and new.gap:
            return tr("the checkpoint holds no copy, because {cause}", cause=gap_cause(new))
        if old and old.gap and (old.is_folder or not self._force):
            if old.is_file and old.gap != Gap.UNREADABLE and keeper.fits(self._history, self._kept_bytes + old.size):
                self._kept_bytes += old.size
                return None
            cause = keeper.no_room() if old.gap == Gap.OUTPUT else gap_cause(old)
            text = tr("guardfs cannot keep a copy of what is there now, because {cause}", cause=cause)
            return text if old.is_folder else text + tr(". `--force` replaces it for good")
        return None


def _is_copied_later(path: str, listed: Entry | None, now: Entry | None) -> bool:
    """Whether a file that was only listed, for lack of room, is unchanged although a later scan has copied it."""
    if listed and now and listed.gap == Gap.NO_ROOM and not now.gap and listed[:2] == now[:2]:
        with suppress(OSError):
            return listed.digest == b"%d" % os.lstat(path).st_mtime_ns
    return False


def conflict() -> str:
    return tr("it was changed again since, and the two changes do not merge. `--force` takes back both")


def is_mode_only(step: Change) -> bool:
    """Whether it needs no content. A file with no copy can have its mode put back too."""
    _, old, new = step
    return bool(old and new and ((old.is_folder and new.is_folder) or (old.gap and old.is_file and old[1:] == new[1:])))
