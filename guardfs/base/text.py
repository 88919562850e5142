"""Untrusted text made safe to show."""

import os
import sys
from contextlib import suppress


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte of a name that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def printable(text: str) -> str:
    """One line, with control, bidirectional and invisible characters spelled out."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def say(line: str) -> None:
    """A line from guardfs on stderr. An indented one continues the line before."""
    with suppress(OSError):  # the terminal may be gone
        text = printable(line if line.startswith(" ") else f"guardfs: {line}")
        print(text, end="\r\n" if _is_stderr_raw() else "\n", file=sys.stderr, flush=True)


def _is_stderr_raw() -> bool:
    if not os.isatty(2):
        return False
    import termios

    with suppress(termios.error):
        return not termios.tcgetattr(2)[1] & termios.OPOST
    return False
