"""Follows the keys that go to a program, to tell whether it may hold text that is not yet sent. No I/O here.

The program's input box cannot be seen, so text counts as unsent until Enter is pressed or it is erased. After Tab, Up
or a paste, only Enter ends that.
"""

from guardfs.frontends.terminal.keys import Input, Source

_MAX_FOLLOWED = 4096
# These put no text into an empty input box. Any other key may: Up recalls a message, and Tab completes one.
_ADDS_NOTHING = frozenset(
    {"escape", "left", "right", "home", "end", "page-up", "page-down", "backspace", "delete"}
    | {f"ctrl-{letter}" for letter in "abcdefklotuwz"}
)


class Draft:
    """Where a key's effect depends on the program, it assumes that there is text, until the next Enter."""

    def __init__(self) -> None:
        self._text = ""
        self._is_exact = True  # the program holds no more than `_text`, and its cursor is at the end

    def __bool__(self) -> bool:
        return bool(self._text) or not self._is_exact

    def note(self, typed: Input, by_line: bool) -> None:
        """`by_line` says that the kernel edits the line, and not the program."""
        if typed.source is Source.KEY:
            self._press(typed.text, by_line)
        elif typed.source is Source.PASTE:
            self._text, self._is_exact = (self._text + typed.text)[-_MAX_FOLLOWED:], False
        elif typed.source in (Source.BRACKET, Source.UNCLEAR) or (typed.source is Source.POINTER and self):
            self._is_exact = False

    def _press(self, key: str, by_line: bool) -> None:
        if len(key) == 1 and key.isprintable():
            self._is_exact = self._is_exact and len(self._text) < _MAX_FOLLOWED
            self._text = (self._text + key)[-_MAX_FOLLOWED:]
        elif key == "enter" and not by_line:
            # In agents, Enter after a backslash starts a new line, and after `@name` it completes that name.
            last_word = self._text.rpartition(" ")[2]
            self._text, self._is_exact = "", not (last_word.endswith("\\") or last_word.startswith("@"))
        elif (by_line and key in ("enter", "ctrl-j", "ctrl-c", "ctrl-u")) or (key == "ctrl-u" and self._is_exact):
            self._text, self._is_exact = "", True
        elif key == "backspace":
            self._text = self._text[:-1]
        elif self or key not in _ADDS_NOTHING:
            self._is_exact = False
