"""Fits printable text to a terminal's columns, where a Chinese character takes two."""

import re
import unicodedata
from functools import lru_cache

# A line may break at a space, and before a Chinese character, but not before its punctuation.
_WORD = r"[（“]?(?:[\u3400-\u9fff]|[^ \u3400-\u9fff（“]+)[，。、；：！？）”]* *|. *"
_ASCII_WORD = r"[^ ]+ *| +"  # the other takes milliseconds to compile


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    # Importing wcwidth takes longer than a question may.
    spacing = (character for character in text if unicodedata.category(character) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def padded(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))


@lru_cache(maxsize=512)  # a question is laid out anew every second
def cut(text: str, columns: int) -> tuple[str, ...]:
    """The rows into which a terminal would wrap it."""
    if text.isascii():
        return tuple(text[start : start + columns] for start in range(0, len(text) or 1, columns))
    rows, start, used = [], 0, 0
    for position, character in enumerate(text):
        needed = width(character)
        if used + needed > columns and used:
            rows.append(text[start:position])
            start, used = position, 0
        used += needed
    return (*rows, text[start:])


def wrapped(text: str, columns: int) -> list[str]:
    """Breaks between words only, so a long path makes a line that is wider than `columns`."""
    lines, used = [""], 0
    for word in re.findall(_ASCII_WORD if text.isascii() else _WORD, text):
        if used and used + width(word.rstrip()) > columns:
            lines.append("")
            used = 0
        lines[-1] += word
        used += width(word)
    return [line.rstrip() for line in lines]
