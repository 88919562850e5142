"""Tells a person's keys from pastes, the mouse and the terminal's own replies. No I/O here."""

import codecs
import re
from collections.abc import Generator, Iterator
from enum import Enum, auto
from typing import NamedTuple

ALT_SECONDS = 0.1  # after this, an ESC was a key of its own
ABANDONED_SECONDS = 3.0  # Alt-] looks like the start of a reply that never ends
MAX_SEQUENCE = 4096

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_STRING_STARTS = "]PX^_"
_WHOLE = re.compile(r"(?s)\x1b(?:\[M...|\[(?!M)[0-?]*+[ -/]*+[@-~]|O[ -~]|[^\[O\x1b])")
_UNFINISHED = re.compile(r"(?s)\x1b(?:\[M.{0,2}|\[[0-?]*+[ -/]*+|O)?\Z")
_STRING_END = re.compile(r"\x07|\x1b\\|(?=\x03)")
_KITTY = re.compile(r"\x1b\[(\d{1,7})(?::(\d{0,7})(?::\d*)?)?(?:;(\d{0,3})(?::(\d))?(?:;[\d:]*)?)?u")
_OTHER_KEY = re.compile(r"\x1b\[27;(\d{1,3});(\d{1,7})~")
_FUNCTION_KEY = re.compile(r"\x1b(?:O|\[(\d{0,2})(?:;\d{1,3}(?::(\d))?)?)([A-DFHPQS~])")
_NAMES = {chr(code): f"ctrl-{chr(code + 64).lower()}" for code in range(32)}
_NAMES |= {"\r": "enter", "\t": "tab", "\x7f": "backspace", "\b": "backspace", "\x1b": "escape"}
_FUNCTION_NAMES = {"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end"}
_FUNCTION_NAMES |= {"3~": "delete", "5~": "page-up", "6~": "page-down"}
_SHIFT, _CONTROL, _LOCKS, _RELEASED = 1, 4, 64 | 128, "3"
# The kitty protocol's codes for keys that have no character.
_PRIVATE_USE, _KEYPAD_ENTER = range(0xE000, 0xF900), 57414
_MODIFIER_KEYS = frozenset((*range(57358, 57361), *range(57441, 57455)))


class Source(Enum):
    KEY = auto()
    PASTE = auto()
    BRACKET = auto()  # the mark at either end of a paste
    POINTER = auto()
    TERMINAL = auto()
    UNCLEAR = auto()  # what looked like a reply may have been typed, as in Esc and then `P`


class Input(NamedTuple):
    source: Source
    raw: bytes
    text: str = ""  # a key's character or name, what was pasted, or `start` for a paste's first mark


class Keys:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._unfinished = ""
        self._inside: Source | None = None  # a paste, or a reply in the form of a string
        self._handed_over = 0
        self._last = 0.0

    def feed(self, data: bytes, now: float) -> list[Input]:
        found, waited = [], now - self._last
        lone_escape = self._unfinished == "\x1b" and self._inside is None and waited > ALT_SECONDS
        if lone_escape and (waited > ABANDONED_SECONDS or data[:1] not in b"[]PX^_O"):
            found.append(self._abandon(Source.TERMINAL))
        elif lone_escape:
            found.append(Input(Source.UNCLEAR, b""))
        elif waited > ABANDONED_SECONDS and (self._unfinished or self._inside):
            found.append(self._abandon(Source.UNCLEAR))
        self._last = now
        text, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        found += [self._without_handed_over(each) for each in self._split(text)]
        if data == b"\x1b" and self._inside is None:
            found.append(Input(Source.KEY, self.hand_over(), "escape"))
        return found

    def hand_over(self) -> bytes:
        """The bytes of an unfinished sequence. They will be left out of its `raw`."""
        waiting = _encoded(self._unfinished) + self._decoder.getstate()[0]
        fresh, self._handed_over = waiting[self._handed_over :], len(waiting)
        return fresh

    def _abandon(self, source: Source) -> Input:
        unfinished, self._unfinished, self._inside = self._unfinished, "", None
        return self._without_handed_over(Input(source, _encoded(unfinished)))

    def _without_handed_over(self, found: Input) -> Input:
        skipped = min(self._handed_over, len(found.raw))
        self._handed_over -= skipped
        return found._replace(raw=found.raw[skipped:]) if skipped else found

    def _split(self, text: str) -> Iterator[Input]:
        position = 0
        while position < len(text):
            if self._inside is not None:
                position = yield from self._rest_of_string(text, position)
            elif whole := _WHOLE.match(text, position):
                position = whole.end()
                yield self._sequence(whole[0])
            elif len(text) - position < MAX_SEQUENCE and _UNFINISHED.match(text, position):
                self._unfinished = text[position:]
                return
            else:
                yield Input(Source.KEY, _encoded(text[position]), _NAMES.get(text[position], text[position]))
                position += 1

    def _rest_of_string(self, text: str, start: int) -> Generator[Input, None, int]:
        source = self._inside
        assert source is not None
        pasting = source is Source.PASTE
        end = re.compile(re.escape(_PASTE_END)).search(text, start) if pasting else _STRING_END.search(text, start)
        stop = end.start() if end else text.rfind("\x1b", start)
        if not end and (stop < 0 or not _PASTE_END.startswith(text[stop:])):
            stop = len(text)
        yield Input(source, _encoded(text[start:stop]), text[start:stop])
        if end is None:
            self._unfinished = text[stop:]
            return len(text)
        self._inside = None
        yield Input(Source.BRACKET if pasting else source, _encoded(end[0]))
        return end.end()

    def _sequence(self, sequence: str) -> Input:
        raw = _encoded(sequence)
        if sequence == _PASTE_START:
            self._inside = Source.PASTE
            return Input(Source.BRACKET, raw, "start")
        if sequence[1] in _STRING_STARTS:
            self._inside = Source.TERMINAL
            return Input(Source.TERMINAL, raw)
        if sequence.startswith(("\x1b[M", "\x1b[<")):
            return Input(Source.POINTER, raw)
        name = _key_name(sequence)
        return Input(Source.TERMINAL, raw) if name is None else Input(Source.KEY, raw, name)


def _key_name(sequence: str) -> str | None:
    """None for what is no key press."""
    if kitty := _KITTY.fullmatch(sequence):
        code, shifted, modifiers, event = kitty.groups()
        if event == _RELEASED or int(code) in _MODIFIER_KEYS:
            return None
        return _modified(int(shifted or code), int(modifiers or 1))
    if other := _OTHER_KEY.fullmatch(sequence):
        return _modified(int(other[2]), int(other[1]))
    if function := _FUNCTION_KEY.fullmatch(sequence):
        number, event, final = function.groups()
        return None if event == _RELEASED else _FUNCTION_NAMES.get(f"{number}~" if final == "~" else final, "other")
    return "other" if len(sequence) == 2 or sequence[1] == "O" else None


def _modified(code: int, modifiers: int) -> str:
    held = (modifiers - 1) & ~_LOCKS
    code = ord("\r") if code == _KEYPAD_ENTER else code
    if held == _CONTROL and ord(" ") < code <= ord("~"):
        return f"ctrl-{chr(code)}"
    # With Shift, Enter starts a new line.
    if held & ~_SHIFT or (held and code == ord("\r")) or code > 0x10FFFF or code in _PRIVATE_USE:
        return "other"
    return _NAMES.get(chr(code), chr(code).upper() if held else chr(code))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
