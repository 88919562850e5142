"""Writes unified diffs. Questions, `install` and `diff` all use this."""

from collections.abc import Iterator, Sequence

from guardfs.base.language import tr
from guardfs.base.masking import mask_versions
from guardfs.base.matching import Edit, edits_to_show
from guardfs.base.text import printable

MAX_COMPARED_BYTES = 16 << 20
MAX_COMPARED_LINES = 500_000
MAX_UNFOLDED = 50  # names in a folder that came or went whole; with more, one line stands for it


def hunks(old: Sequence[str], new: Sequence[str], context: int = 3) -> Iterator[str]:
    """The hunks between two lists of lines. Each line keeps the ending that it came with."""
    groups: list[list[Edit]] = []
    for edit in edits_to_show(old, new):
        if not groups or edit.old_from - groups[-1][-1].old_to > 2 * context:
            groups.append([])
        groups[-1].append(edit)
    for group in groups:
        first, last = group[0], group[-1]
        before, after = min(context, first.old_from), min(context, len(old) - last.old_to)
        position = first.old_from - before
        old_span, new_span = _span(position, last.old_to + after), _span(first.new_from - before, last.new_to + after)
        yield f"@@ -{old_span} +{new_span} @@"
        for edit in group:
            yield from (" " + line for line in old[position : edit.old_from])
            yield from ("-" + line for line in old[edit.old_from : edit.old_to])
            yield from ("+" + line for line in new[edit.new_from : edit.new_to])
            position = edit.old_to
        yield from (" " + line for line in old[position : position + after])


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
    edits = edits_to_show(_lines(old), _lines(new))
    return sum(each.new_to - each.new_from for each in edits), sum(each.old_to - each.old_from for each in edits)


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
