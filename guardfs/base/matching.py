"""Finds the lines that two versions of a text share. Every diff and every merge is made from this.

The patience algorithm pairs the lines that occur once on each side, and takes near-linear time. Where it finds none,
as in a table of numbers, it is run again on groups of successive lines.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

_WIDTHS = (1, 4, 32)  # lines in a group, for each round
_MAX_STEPS = 1_000_000  # of Myers's search in one file, whose time is quadratic


class Edit(NamedTuple):
    """A range of old lines, and the range of new lines that replaces it."""

    old_from: int
    old_to: int
    new_from: int
    new_to: int


class _Way(NamedTuple):
    """A range of old lines that stay, and the ranges before it."""

    start: int
    end: int
    diagonal: int  # what is added to an old line's number to get the new one's
    earlier: "_Way | None"


def edits_between(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Edit]:
    """In order. All lines outside them are the same on both sides."""
    edits = [*_trimmed(old, new, Edit(0, len(old), 0, len(new)))]
    for width in _WIDTHS:
        edits = [part for edit in edits for part in _split(old, new, edit, width)]
    return edits


def edits_to_show(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Edit]:
    """Also finds a few changes among lines that repeat. Their place is ambiguous there, so no merge relies on it."""
    edits = edits_between(old, new)
    changed = sum(each.old_to - each.old_from for each in edits) or 1
    return [
        part
        for edit in edits
        for part in _shortest(old, new, edit, _MAX_STEPS * (edit.old_to - edit.old_from) // changed) or [edit]
    ]


def common_length(one: Sequence[Hashable], other: Sequence[Hashable]) -> int:
    """How many lines are the same at the start of both."""
    differing = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


class Matcher:
    """The part of difflib's `SequenceMatcher` that merge3 uses."""

    def __init__(self, is_junk: None, old: Sequence[Hashable], new: Sequence[Hashable]) -> None:
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[tuple[int, int, int]]:
        blocks, old_at, new_at, ends = [], 0, 0, (len(self._old), len(self._new))
        for edit in (*edits_between(self._old, self._new), Edit(ends[0], ends[0], ends[1], ends[1])):
            blocks += [(old_at, new_at, edit.old_from - old_at)] * (edit.old_from > old_at)
            old_at, new_at = edit.old_to, edit.new_to
        return [*blocks, (*ends, 0)]


def _split(old: Sequence[Hashable], new: Sequence[Hashable], edit: Edit, width: int) -> Iterator[Edit]:
    if min(edit.old_to - edit.old_from, edit.new_to - edit.new_from) < width:
        yield edit
        return
    from patiencediff import PatienceSequenceMatcher  # a run that shows no diff need not load it

    sides = _groups(old[edit.old_from : edit.old_to], width), _groups(new[edit.new_from : edit.new_to], width)
    old_at, new_at = edit.old_from, edit.new_from
    for old_start, new_start, length in PatienceSequenceMatcher(None, *sides).get_matching_blocks():
        if length:
            old_start, new_start = edit.old_from + old_start, edit.new_from + new_start
            yield from _trimmed(old, new, Edit(old_at, old_start, new_at, new_start))
            old_at, new_at = old_start + length, new_start + length
    yield from _trimmed(old, new, Edit(old_at, edit.old_to, new_at, edit.new_to))


def _shortest(old: Sequence[Hashable], new: Sequence[Hashable], edit: Edit, steps: int) -> list[Edit] | None:
    """Myers's algorithm. None if over a tenth of the lines differ, or if it needs more steps."""
    old_from, old_to, new_from, new_to = edit
    # By diagonal, the furthest old line that is reached, and the way there.
    furthest: dict[int, tuple[int, _Way | None]] = {new_from - old_from - 1: (old_from, None)}
    for distance in range(min(old_to - old_from, new_to - new_from) // 5):
        for diagonal in range(new_from - old_from - distance, new_from - old_from + distance + 1, 2):
            added, removed = furthest.get(diagonal - 1, (-1, None)), furthest.get(diagonal + 1, (-2, None))
            start, way = added if added[0] > removed[0] else (removed[0] + 1, removed[1])
            end, limit = start, min(old_to, new_to - diagonal)
            while end < limit and old[end] == new[end + diagonal]:
                end += 1
            furthest[diagonal] = end, (way := _Way(start, end, diagonal, way) if end > start else way)
            if (end, end + diagonal) == (old_to, new_to):
                return _edits_beside(way, edit)
            if (steps := steps - 5 - (end - start)) < 0:
                return None
    return None


def _edits_beside(way: _Way | None, whole: Edit) -> list[Edit]:
    edits, old_to, new_to = [], whole.old_to, whole.new_to
    while way:
        edits.append(Edit(way.end, old_to, way.end + way.diagonal, new_to))
        old_to, new_to, way = way.start, way.start + way.diagonal, way.earlier
    edits.append(Edit(whole.old_from, old_to, whole.new_from, new_to))
    return [each for each in reversed(edits) if each.old_from < each.old_to or each.new_from < each.new_to]


def _groups(lines: Sequence[Hashable], width: int) -> Sequence[Hashable]:
    """Each stands for its first line."""
    if width == 1:
        return lines
    return [*zip(lines, map(hash, zip(*(lines[offset:] for offset in range(width)), strict=False)), strict=False)]


def _trimmed(old: Sequence[Hashable], new: Sequence[Hashable], edit: Edit) -> Iterator[Edit]:
    """The edit without the lines that both sides have at its start and end, unless that leaves nothing."""
    before, after = old[edit.old_from : edit.old_to], new[edit.new_from : edit.new_to]
    start = common_length(before, after)
    end = common_length(before[start:][::-1], after[start:][::-1])
    if start + end < max(len(before), len(after)):
        yield Edit(edit.old_from + start, edit.old_to - end, edit.new_from + start, edit.new_to - end)
