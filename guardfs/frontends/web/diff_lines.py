"""Turns a unified diff into numbered lines for the page."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from guardfs.base.language import tr
from guardfs.base.text import shortened
from guardfs.frontends.web.retranslation import retranslated

_MAX_LENGTH = 20_000  # of a line, as in a minified file
_KINDS = {"+": "added", "-": "deleted", " ": ""}


class Line(NamedTuple):
    kind: str
    text: str
    number: int | None = None  # in the new file, or for a deleted line in the old one


def numbered(diff: Iterable[str]) -> Iterator[Line]:
    """It leaves out the lines that name the file. Inside a hunk, `--- ` starts a removed line of content."""
    old = new = 0
    in_hunk = False
    for text in diff:
        if text.startswith("@@"):
            starts = re.match(r"@@ -(\d+)\S* \+(\d+)", text)
            (old, new), in_hunk = map(int, starts.groups()) if starts else (0, 0), True
            yield Line("hunk", text)
        elif not in_hunk and text.startswith(("--- ", "+++ ")):
            continue
        elif (kind := _KINDS.get(text[:1])) is not None:
            shown = shortened(text.removesuffix("\r").expandtabs(4), _MAX_LENGTH)
            yield Line(kind, shown, (old if kind == "deleted" else new) or None)
            old, new = old + (bool(old) and kind != "added"), new + (bool(new) and kind != "deleted")
        else:
            in_hunk = in_hunk and not text.startswith("# ")
            yield Line("note", _note(text))


def _note(text: str) -> str:
    """`patch` needs some notes in English, and a person does not."""
    if text.startswith("Binary files "):
        return tr("This is a binary file.")
    if text.startswith("\\ "):
        return tr("The last line has no line break.")
    if found := re.fullmatch(r"(old|new) mode \d\d(\d+)", text):
        return (
            tr("Mode before: {mode}", mode=found[2]) if found[1] == "old" else tr("Mode after: {mode}", mode=found[2])
        )
    return retranslated(text.removeprefix("# "))
