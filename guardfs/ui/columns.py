"""Fits printable text to a terminal's columns, where a Chinese character takes two."""

import re
import unicodedata

# A line may break at a space, and before a Chinese character, but not before its punctuation.
_WORD = re.compile(r"[（“]?(?:[\u3400-\u9fff]|[^ \u3400-\u9fff（“]+)[，。、；：！？）”]* *|. *")


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    # Importing wcwidth takes longer than a question may.
    spacing = (character for character in text if unicodedata.category(character) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def padded(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))


def cut(text: str, columns: int) -> list[str]:
    """The rows into which a terminal would wrap it."""
    rows, start, used = [], 0, 0
    for position, character in enumerate(text):
        needed = width(character)
        if used + needed > columns and used:
            rows.append(text[start:position])
            start, used = position, 0
        used += needed
    return [*rows, text[start:]]


def wrapped(text: str, columns: int) -> list[str]:
    """Breaks between words only, so a long path makes a line that is wider than `columns`."""
    lines, used = [""], 0
    for word in _WORD.findall(text):
        if used and used + width(word.rstrip()) > columns:
            lines.append("")
            used = 0
        lines[-1] += word
        used += width(word)
    return [line.rstrip() for line in lines]
