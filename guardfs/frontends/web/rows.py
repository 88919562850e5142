"""Folds a list of changes into rows, so that thousands of generated files hide no real edit."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from guardfs.base.diffs import MAX_UNFOLDED
from guardfs.frontends.review_text import is_lost
from guardfs.review.model import PathChange

_MAX_UNFOLDED_EDITS = 200  # changed files are seldom generated, so more of them get a row each


class Row:
    """One change, or like changes in a folder. Its key stands for exactly these changes."""

    def __init__(self, path: str, members: Sequence[PathChange]) -> None:
        self.path, self.members, self.first = path, members, members[0]
        self.is_folded = path != self.first.path or len(members) > 1

    @cached_property
    def key(self) -> str:
        facts = [(each.path, each.change, each.way_back) for each in self.members]
        return hashlib.sha256(ascii((self.is_folded, facts)).encode()).hexdigest()[:16]

    @cached_property
    def files(self) -> list["Row"]:
        return [Row(each.path, [each]) for each in sorted(self.members, key=lambda each: each.path)]

    @property
    def name(self) -> str:
        return os.path.relpath(self.path, self.first.workspace) if self.first.workspace else self.path

    @property
    def is_folder(self) -> bool:
        return self.is_folded or self.first.is_folder

    @property
    def has_diff(self) -> bool:
        return not self.is_folder and not (self.first.undone and self.first.way_back == "undo")

    @property
    def can_be_ticked(self) -> bool:
        return can_be_ticked(self.first)

    @property
    def remark(self) -> str:
        """Why an accept or a rewind would leave it."""
        return self.first.conflict or (self.first.reason if is_lost(self.first) else "")


def can_be_ticked(change: PathChange) -> bool:
    return change.recoverable and not change.undone and not change.conflict


def folded(changes: Sequence[PathChange]) -> list[Row]:
    """For the changes of one place. Single files come first, and of them those that were changed or deleted."""
    kinds = defaultdict(list)
    for each in changes:
        kinds[each.change, each.protected, each.undone, each.way_back, each.conflict, each.reason].append(each)
    rows = [row for alike in kinds.values() for row in _folded(alike)]
    return sorted(rows, key=lambda row: (row.is_folder, row.first.change == "added", row.path))


def _folded(changes: Sequence[PathChange]) -> Iterator[Row]:
    """A folder folds if it would take too many rows. The deepest go first, so the fold holds as little as it can."""
    first = changes[0]
    if first.protected:  # each needs a tick of its own
        yield from (Row(each.path, [each]) for each in changes)
        return
    limit = _MAX_UNFOLDED_EDITS if first.change == "changed" else MAX_UNFOLDED
    built: defaultdict[str, list[PathChange]] = defaultdict(list)
    direct: defaultdict[str, list[PathChange]] = defaultdict(list)
    for each in changes:
        (built[each.build_folder] if each.build_folder else direct[os.path.dirname(each.path)]).append(each)
    yield from (Row(folder if own[1:] else own[0].path, own) for folder, own in built.items())
    levels: defaultdict[int, defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for folder, own in direct.items():
        rows = [Row(folder, own)] if len(own) > limit else [Row(each.path, [each]) for each in own]
        levels[folder.rstrip("/").count("/")][folder] += rows
    top = (first.workspace or "").count("/")
    for depth in range(max(levels, default=top), top, -1):
        for folder, rows in levels.pop(depth, {}).items():
            if len(rows) > limit:
                rows = [Row(folder, [each for row in rows for each in row.members])]
            levels[depth - 1][os.path.dirname(folder)] += rows
    yield from (row for level in levels.values() for rows in level.values() for row in rows)
