"""Writes unified diffs. Questions, `install` and `diff` all use this."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from guardfs.base.language import tr
from guardfs.base.masking import mask_versions
from guardfs.base.text import printable

if TYPE_CHECKING:
    from difflib import SequenceMatcher

MAX_COMPARED_BYTES = 1 << 20
MAX_COMPARED_LINES = 20_000
MAX_UNFOLDED = 50  # names in a folder that came or went whole; with more, one line stands for it


class Edit(NamedTuple):
    """A range of old lines, and the range of new lines that replaces it."""

    old_from: int
    old_to: int
    new_from: int
    new_to: int


def hunks(old: Sequence[str], new: Sequence[str], context: int = 3, limit: int | None = None) -> Iterator[str]:
    """The hunks between two lists of lines. Each line keeps the ending that it came with.

    difflib's cost is quadratic, so the common start and end are cut first. Only `limit` lines of the rest are
    compared, and a last line says so if there were more.
    """
    start, old_rest, new_rest = _without_common_ends(old, new)
    groups = [
        [Edit(*(start + bound for bound in bounds)) for tag, *bounds in group if tag != "equal"]
        for group in _matcher(old_rest[:limit], new_rest[:limit]).get_grouped_opcodes(context)
    ]
    is_cut = limit is not None and max(len(old_rest), len(new_rest)) > limit
    for group in groups:
        first, last = group[0], group[-1]
        before = min(context, first.old_from)
        after = 0 if is_cut and group is groups[-1] else min(context, len(old) - last.old_to)
        position = first.old_from - before
        old_span, new_span = _span(position, last.old_to + after), _span(first.new_from - before, last.new_to + after)
        yield f"@@ -{old_span} +{new_span} @@"
        for edit in group:
            yield from (" " + line for line in old[position : edit.old_from])
            yield from ("-" + line for line in old[edit.old_from : edit.old_to])
            yield from ("+" + line for line in new[edit.new_from : edit.new_to])
            position = edit.old_to
        yield from (" " + line for line in old[position : position + after])
    if is_cut:
        yield tr("… the change goes on beyond this")


def file_diff(old: bytes, new: bytes, old_label: str, new_label: str) -> Iterator[str]:
    """A diff of two files' content that `patch` accepts, with tokens masked, in lines that are safe on a terminal."""
    old_label, new_label = printable(old_label), printable(new_label)
    if _is_too_big(old) or _is_too_big(new):
        yield "# " + tr("It is too big to compare.")
    elif old != new and (b"\0" in old or b"\0" in new):
        yield f"Binary files {old_label} and {new_label} differ"
    elif old != new:
        old, new = mask_versions(old_label if new_label == "/dev/null" else new_label, old, new)
        yield f"--- {old_label}"
        yield f"+++ {new_label}"
        for line in hunks(_lines(old), _lines(new)):
            yield _shown(line.removesuffix("\n"))
            if not line.endswith("\n") and not line.startswith("@@"):
                yield "\\ No newline at end of file"


def line_counts(old: bytes, new: bytes) -> tuple[int, int] | None:
    """How many lines were added and removed, or None for content that is binary or too big to compare."""
    if _is_too_big(old) or _is_too_big(new) or b"\0" in old or b"\0" in new:
        return None
    _, old_lines, new_lines = _without_common_ends(_lines(old), _lines(new))
    kept = sum(block.size for block in _matcher(old_lines, new_lines).get_matching_blocks())
    return len(new_lines) - kept, len(old_lines) - kept


def common_length(one: Sequence[str], other: Sequence[str]) -> int:
    """How many lines are the same at the start of both."""
    differing = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _without_common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, Sequence[str], Sequence[str]]:
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    return start, old[start : len(old) - end], new[start : len(new) - end]


def _matcher(old: Sequence[str], new: Sequence[str]) -> "SequenceMatcher[str]":
    from difflib import SequenceMatcher  # a run that shows no diff need not load it

    return SequenceMatcher(None, old, new)


def _span(start: int, end: int) -> str:
    length = end - start
    return str(start + 1) if length == 1 else f"{start + bool(length)},{length}"


def _is_too_big(content: bytes) -> bool:
    return len(content) > MAX_COMPARED_BYTES or content.count(b"\n") > MAX_COMPARED_LINES


def _lines(content: bytes) -> list[str]:
    *whole, rest = content.decode(errors="surrogateescape").split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _shown(line: str) -> str:
    """Escapes control characters. Tabs and the CR of a CRLF stay: they cannot mislead, and `patch` needs them."""
    text = line.removesuffix("\r")
    return "\t".join(map(printable, text.split("\t"))) + line[len(text) :]
