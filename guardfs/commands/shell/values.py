"""A word's value before the line runs: a string, with a marker for each piece that cannot be known yet.

The markers are lone high surrogates, which no decoding of real bytes gives. They survive quoting, pipes and a second
reading by `sh -c`, so a download is still known as one where it ends up being run.
"""

import re
from collections.abc import Iterable

UNKNOWN = "\ud800"
DOWNLOADED = "\ud801"
TEMPORARY = "\ud802"  # the random part of a name from mktemp
FOUND = "\ud803"  # any name beneath a folder, as find gives them
EVERY = "\ud804"  # the same from a listing that leaves nothing out, be it of files, processes or containers

_AS_WILDCARDS = dict.fromkeys(range(ord(UNKNOWN), ord(EVERY) + 1), "*")


def shown(value: str) -> str:
    return value if value.isascii() else value.translate(_AS_WILDCARDS)


def is_known(value: str) -> bool:
    return shown(value) == value


def known_start(value: str) -> str:
    """The text before the first piece that could be anything, slashes included."""
    return value.partition(UNKNOWN)[0].partition(DOWNLOADED)[0]


def as_line(argv: Iterable[str]) -> str:
    import shlex  # Few lines need it, and a hook pays for each import.

    return shlex.join(argv)


def unescaped(text: str) -> str:
    """Backslash escapes, as `$'...'`, printf and most languages read them."""
    if "\\" not in text:
        return text

    def character(found: re.Match[str]) -> str:
        code = found[1]
        if code[0] in "01234567":
            return chr(int(code, 8) & 0xFF)
        if len(code) > 1:
            number = int(code[1:], 16)
            return chr(number) if number < 0xD800 or 0xE000 <= number < 0x110000 else UNKNOWN
        return _ESCAPES.get(code, found[0])

    return re.sub(r"\\([0-7]{1,3}|x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8}|.)", character, text)


_ESCAPES = dict(zip("abefnrtv\\'\"", "\a\b\x1b\f\n\r\t\v\\'\"", strict=True))
