"""Follows a program's output far enough to borrow its screen and give it back. No I/O here.

A question is drawn on the alternate screen, so the terminal itself keeps the main one.
A program that is on the alternate screen already gets it back by a replay of what it drew there.

After a question, pictures on the screen come back only when the program redraws them.
"""

import re

from guardfs.frontends.terminal.clipboard import end_of_decided, without_requests

MAX_REPLAY = 1 << 20
MAX_HELD = 1 << 16

_ALTERNATE = (47, 1047, 1049)
_MOUSE = (9, 1000, 1002, 1003)
_ORIGIN, _WRAP, _CURSOR, _SIDE_MARGINS, _FOCUS, _PASTE, _SYNCHRONISED = 6, 7, 25, 69, 1004, 2004, 2026
_DEFAULTS = dict.fromkeys((*_MOUSE, _ORIGIN, _SIDE_MARGINS, _FOCUS, _PASTE, _SYNCHRONISED), False) | {
    _WRAP: True,
    _CURSOR: True,
}
_FOR_A_QUESTION = _DEFAULTS | {_CURSOR: False, _PASTE: True}
# The value that undoes each setting that is not a private mode.
_PLAIN = {"region": b"\x1b[r", "insert": b"\x1b[4l", "charset": b"\x1b(B", "shift": b"\x0f"}
_BLANK = b"\x1b[m\x1b[H\x1b[J"

_SETTING = re.compile(
    rb"""(?x) \x1b(?: \[(?: \?(?P<modes>[\d;]{1,64})[hl] | (?P<region>[\d;]{0,16}r) | (?P<insert>4[hl])
                          | (?P<clear>2J|H\x1b\[J) | (?P<keyboard>[<>]\d{0,4}u) | (?P<other_keys>>4(?:;\d?)?m) )
                    | (?P<charset>\([0-B]) | (?P<reset>c) )"""
)
_UNFINISHED_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*+[ -/]*+|\][^\x07\x18\x1a]*+|[PX^_][^\x18\x1a]*+|[ -/]*+)")
_UNFINISHED_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_COLOURS = rb"\x1b\[[\d;:]*m"
# A replay must not ring, ask the terminal anything, or set the clipboard again.
_NOT_DRAWING = rb"""(?x) [\x05\x07] | \x1bZ | \x1b[\]PX^_][^\x07\x1b]*+(?:\x07|\x1b\\)?
    | \x1b\[ (?! [\d;:]*+[@A-MPSTXZ`abd-hlmrsu] | \?(?:6|7|69)[hl] ) [0-?]*+[ -/]*+[@-~]"""


class Screen:
    def __init__(self, rows: int = 24) -> None:
        self._rows = rows
        self._replay = bytearray()
        self._held = b""
        self._in_long_string = False
        self._borrowed = False
        self._reset()

    def _reset(self) -> None:
        self.alternate = False
        self.replay_is_whole = True
        self._modes = dict(_DEFAULTS)
        self._settings = dict(_PLAIN)
        self._keyboard_levels = {False: 0, True: 0}  # the kitty protocol keeps a stack for each screen
        self._other_keys = False

    @property
    def brackets_pastes(self) -> bool:
        return self._modes[_PASTE]

    def feed(self, output: bytes) -> bytes:
        """Returns what to write now. Half a sequence or character waits for its rest, so a question never splits it."""
        if self._in_long_string and (b"\x1b" in output or b"\x07" in output):
            self._in_long_string = False
        output = self._held + output
        end = end_of_decided(output[: _end_of_whole_sequences(output)])
        if len(output) - end > MAX_HELD:
            end, self._in_long_string = len(output), True
        output, self._held = without_requests(output[:end]), output[end:]
        copied = 0
        for found in _SETTING.finditer(output):
            self._keep(output[copied : found.start()])
            copied = found.start()
            self._note(found)
        self._keep(output[copied:])
        if (shift := max(output.rfind(b"\x0e"), output.rfind(b"\x0f"))) >= 0:
            self._settings["shift"] = output[shift : shift + 1]
        return output

    def resized(self, rows: int) -> None:
        self._rows = rows
        self._settings["region"] = _PLAIN["region"]

    def borrow(self) -> bytes:
        self._borrowed = True
        ending = b"\x1b\\" if self._in_long_string else b""
        switch = b"" if self.alternate else b"\x1b[?1049h"
        plain = b"".join(_PLAIN[name] for name in self._changed_settings())
        return ending + switch + _switched(self._modes, _FOR_A_QUESTION) + plain + _BLANK

    def give_back(self) -> bytes:
        self._borrowed = False
        # The rest of a string that was cut short must not show as text: it goes to a command that no terminal has.
        reopening = b"\x1b]9999;" if self._in_long_string else b""
        if not self.alternate:
            # Margins move the cursor, so they go first. Leaving the alternate screen puts it back, with its colours.
            return _BLANK + self._state(_FOR_A_QUESTION) + b"\x1b[?1049l" + reopening
        drawn = {mode: self._modes[mode] for mode in (_ORIGIN, _WRAP, _SIDE_MARGINS)}
        replay = without_requests(re.sub(_NOT_DRAWING, b"", self._replay))
        return _BLANK + replay + _switched(_FOR_A_QUESTION | drawn, self._modes) + reopening

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return without_requests(held)

    def undoing(self) -> bytes:
        """What leaves the terminal fit for a shell, should the program end now. Nothing after one that tidied up."""
        undo = _switched(_FOR_A_QUESTION if self._borrowed else self._modes, _DEFAULTS)
        if changed := self._changed_settings():
            undo += b"\x1b7" + b"\x1b[r" * ("region" in changed) + b"\x1b8"
            undo += b"".join(_PLAIN[name] for name in changed if name != "region")
        undo += b"\x1b[>4m" * self._other_keys
        if self.alternate or self._borrowed:
            undo += _popped(self._keyboard_levels[True]) + b"\x1b[?1049l"
        return undo + _popped(self._keyboard_levels[False])

    def _changed_settings(self) -> list[str]:
        return [name for name, value in self._settings.items() if value != _PLAIN[name]]

    def _state(self, present_modes: dict[int, bool]) -> bytes:
        settings = b"".join(self._settings[name] for name in self._changed_settings())
        return _switched(present_modes, self._modes) + settings

    def _note(self, found: re.Match[bytes]) -> None:
        kind, sequence = found.lastgroup, found[0]
        if kind == "modes":
            for mode in map(int, filter(None, found["modes"].split(b";"))):
                self._note_mode(mode, sequence.endswith(b"h"))
        elif kind == "clear" and self.alternate:
            self._start_replay()
        elif kind == "keyboard":
            step = 1 if sequence[2:3] == b">" else -int(sequence[3:-1] or 1)
            self._keyboard_levels[self.alternate] = max(0, self._keyboard_levels[self.alternate] + step)
        elif kind == "other_keys":
            self._other_keys = sequence[-3:] in (b";1m", b";2m", b";3m")
        elif kind == "reset":
            self._reset()
        elif sequence == b"\x1b[1;%dr" % self._rows:
            self._settings["region"] = _PLAIN["region"]
        elif kind in _PLAIN:
            self._settings[kind] = sequence

    def _note_mode(self, mode: int, on: bool) -> None:
        if mode in _ALTERNATE and on != self.alternate:
            self.alternate = on
            self._replay.clear()
            self._start_replay()
        elif mode in _MOUSE:
            self._modes |= dict.fromkeys(_MOUSE, False) | {mode: on}  # a terminal has one kind of tracking at a time
        elif mode in _DEFAULTS:
            self._modes[mode] = on

    def _start_replay(self) -> None:
        colours = re.findall(_COLOURS, self._replay[-256:])  # clearing paints with the present background
        self._replay[:] = self._state(_DEFAULTS) + b"".join(colours)
        self.replay_is_whole = True

    def _keep(self, output: bytes) -> None:
        if self.alternate:
            self._replay += output
            if len(self._replay) > MAX_REPLAY:
                start = self._replay.find(b"\x1b", MAX_REPLAY // 2)
                del self._replay[: start if start > 0 else len(self._replay)]
                self.replay_is_whole = False


def _end_of_whole_sequences(output: bytes) -> int:
    start = output.rfind(b"\x1b")
    if start >= 0 and _UNFINISHED_SEQUENCE.fullmatch(output, start):
        # An ESC at the very end may be the first half of a string's terminator.
        earlier = output.rfind(b"\x1b", 0, start) if start == len(output) - 1 else -1
        return earlier if earlier >= 0 and _UNFINISHED_SEQUENCE.fullmatch(output, earlier, start) else start
    character = _UNFINISHED_CHARACTER.search(output, max(0, len(output) - 3))
    return character.start() if character else len(output)


def _switched(present: dict[int, bool], wanted: dict[int, bool]) -> bytes:
    return b"".join(b"\x1b[?%d%s" % (mode, b"h" if on else b"l") for mode, on in wanted.items() if present[mode] != on)


def _popped(levels: int) -> bytes:
    return b"\x1b[<%du" % levels if levels else b""
