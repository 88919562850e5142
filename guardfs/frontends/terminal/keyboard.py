"""Decides whether each key is for the question or for the program behind it. No I/O here."""

import math
from collections.abc import Callable
from typing import NamedTuple

from guardfs.frontends.terminal.dialog import SCROLL_STEPS, Choice, Dialog
from guardfs.frontends.terminal.draft import Draft
from guardfs.frontends.terminal.keys import Input, Keys, Source

SETTLE_SECONDS = 0.25  # nobody reads a question faster
IDLE_SECONDS = 1.0
HOLD_SECONDS = 0.4  # a key within this time of a `y` makes it the first letter of a message
ASIDE_SECONDS = 10.0
_BURST_SECONDS = 0.02  # bytes as close as this are one paste or sequence that came in two reads

# Editors' terminals and zellij keep Ctrl-G for themselves, and Ctrl-] is hard to type on many layouts.
_TAKE_KEYS = ("ctrl-g", "ctrl-]")
_SCREEN_KEY = "ctrl-o"
_TYPED = (Source.KEY, Source.PASTE, Source.BRACKET)


class Routed(NamedTuple):
    to_program: bytes = b""
    choice: Choice | None = None


class Keyboard:
    """The keyboard of a terminal that runs no program, where every key is for the question.

    A key counts if it comes alone, once the question has been visible and the keyboard still for a moment.
    An earlier `y` or `n` on an idle keyboard is held, and counts if no key follows it.
    """

    def __init__(self) -> None:
        self.dialog: Dialog | None = None
        self.aside_until = -math.inf  # until then, the question leaves the screen to the program
        self._keys = Keys()
        self._last_key = -math.inf
        self._settled_at = self.held_until = math.inf
        self._held: list[Input] = []
        self._typing = False

    @property
    def is_visible(self) -> bool:
        return self._settled_at != math.inf

    def show(self, dialog: Dialog | None) -> bytes:
        """Changes the question, which takes no key until `became_visible`. Returns what was held for the last one."""
        held = self._pass(self._release())
        self.dialog, self._settled_at = dialog, math.inf
        return held

    def became_visible(self, now: float) -> None:
        self._settled_at = now + SETTLE_SECONDS

    def feed(self, data: bytes, now: float) -> Routed:
        inputs, still_for = self._keys.feed(data, now), now - self._last_key
        if any(each.source in _TYPED for each in inputs):
            self._last_key = now
        return self._route(inputs, now, still_for)

    def tick(self, now: float) -> Routed:
        """The answer of a held key, once its time is up."""
        if self.dialog is None or now < self.held_until:
            return Routed()
        held = self._release()
        self._last_key = -math.inf  # that key has had its pause
        return Routed(self._pass(_untyped(held)), self.dialog.press(_key_names(held)[0]))

    def _route(self, inputs: list[Input], now: float, still_for: float) -> Routed:
        inputs = [each for each in inputs if not _is_key(each, *_TAKE_KEYS)]  # a habit from the agent's terminal
        dialog, keys = self.dialog, ["enter" if key == "ctrl-j" else key for key in _key_names(inputs)]
        if dialog is None or not self.is_visible or not keys:
            return Routed()
        if set(keys) == {"ctrl-c"} or dialog.takes_text:
            self._release()
            return Routed(choice=dialog.take(inputs)[1])
        if self._held and keys == ["enter"]:
            return Routed()
        self._release()
        alone = len(keys[0]) == 1 and keys[1:] in ([], ["enter"])
        self._typing = self._typing and now < self._settled_at
        if now >= self._settled_at and (alone or all(map(dialog.is_steering_key, keys))):
            unused, choice = dialog.take(inputs)
            if not unused or choice:
                return Routed(choice=choice)
        elif alone and keys[0] in "yYnN" and still_for >= IDLE_SECONDS:
            self._hold(inputs, now)
            return Routed()
        elif alone and dialog.is_answer_key(keys[0]) and not self._typing:
            return Routed()  # someone who only repeats an answer must not put it off for ever
        self._typing, self._settled_at = True, now + SETTLE_SECONDS
        return Routed()

    def _hold(self, inputs: list[Input], now: float) -> None:
        assert self.dialog is not None
        self._held, self.held_until = inputs, now + HOLD_SECONDS
        self.dialog.held_key = _key_names(inputs)[0].lower()

    def _release(self) -> list[Input]:
        held, self._held, self.held_until = self._held, [], math.inf
        if self.dialog is not None:
            self.dialog.held_key = ""
        return held

    def _pass(self, inputs: list[Input]) -> bytes:
        return b""


class SharedKeyboard(Keyboard):
    """The keyboard of a program's terminal, where a person may be typing a message as a question shows.

    Whatever could be part of a message goes to the program. Ctrl-G gives the next keys to the question.
    The one exception is a `y` or `n` with no unsent text before it and no key just after it. For a connection, such
    an `a` counts too, and Enter then confirms it.
    """

    def __init__(self, reads_by_line: Callable[[], bool], brackets_pastes: Callable[[], bool]) -> None:
        super().__init__()
        self._reads_by_line, self._brackets_pastes = reads_by_line, brackets_pastes
        self._draft = Draft()
        self._strips_brackets = False
        self._unconfirmed: list[Input] = []  # a lone `a`, which may yet prove to be a message's first word

    def tick(self, now: float) -> Routed:
        held, routed = self._held, super().tick(now)
        if held and not self._held and routed.choice is None:
            self._unconfirmed = [each for each in held if each.source is not Source.TERMINAL]
        return routed

    def show(self, dialog: Dialog | None) -> bytes:
        unconfirmed, self._unconfirmed = self._unconfirmed, []
        held = self._pass(unconfirmed) + super().show(dialog)
        if dialog is None:
            return held + self._keys.hand_over()
        dialog.has_keyboard, dialog.unsent_text = False, bool(self._draft)
        return held

    def _route(self, inputs: list[Input], now: float, still_for: float) -> Routed:
        dialog, keys = self.dialog, _key_names(inputs)
        if dialog is None:
            if keys and now < self.aside_until:
                kept = [each for each in inputs if not _is_key(each, *_TAKE_KEYS, _SCREEN_KEY)]
                inputs, self.aside_until = kept, now + ASIDE_SECONDS if kept == inputs else -math.inf
            return Routed(self._pass(inputs) + self._keys.hand_over())
        if self._held and all(each.source in (Source.TERMINAL, Source.POINTER) for each in inputs):
            self._held += inputs  # such as that key's release, which must not overtake it
            return Routed()
        held = self._release()
        if self._unconfirmed and keys:
            if keys[0] not in ("enter", "ctrl-j", "escape", *_TAKE_KEYS):
                held, dialog.has_keyboard = self._unconfirmed, False
                dialog.press("escape")
            self._unconfirmed = []
        if not self.is_visible:
            return Routed(self._pass(inputs))
        if set(keys) == {"ctrl-c"}:
            return Routed(self._pass(held + _untyped(inputs)), Choice(None))
        in_time = still_for >= (_BURST_SECONDS if now >= self._settled_at else IDLE_SECONDS)
        unclear = any(each.source is Source.UNCLEAR for each in inputs)
        is_lone = len(keys) == 1 and keys[0].lower() in set(dialog.first_screen_keys)
        is_lone = is_lone and not (held or self._draft or unclear)
        if is_lone and in_time and not dialog.has_keyboard:
            self._hold(inputs, now)
            return Routed()
        passed, choice = self._pass(held), None
        for each in inputs:
            if choice or not self._is_for_the_question(dialog, each, now):
                passed += self._pass([each])
            elif not _is_key(each, *_TAKE_KEYS, _SCREEN_KEY):
                unused, choice = dialog.take([each])
                if unused or choice:
                    dialog.has_keyboard = False
                    passed += self._pass([each for each in unused if not _is_key(each, "escape")])
            elif not _is_key(each, _SCREEN_KEY):
                dialog.has_keyboard = True
            elif not dialog.scrolling:
                self.aside_until, dialog.has_keyboard = now + ASIDE_SECONDS, False
        return Routed(passed, choice)

    def _is_for_the_question(self, dialog: Dialog, typed: Input, now: float) -> bool:
        if typed.source not in _TYPED:
            return False
        # With no text to move in, Up and Down scroll. A mouse's wheel sends them too.
        scrolls = _is_key(typed, *SCROLL_STEPS) and not self._draft and now >= self._settled_at
        return dialog.has_keyboard or scrolls or _is_key(typed, *_TAKE_KEYS, _SCREEN_KEY)

    def _pass(self, inputs: list[Input]) -> bytes:
        passed = bytearray()
        by_line = bool(inputs) and self._reads_by_line()
        for each in inputs:
            self._draft.note(each, by_line)
            if each.source is Source.BRACKET and each.text == "start":
                # A question switches these marks on for itself.
                self._strips_brackets = self.dialog is not None and not self._brackets_pastes()
            if not (each.source is Source.BRACKET and self._strips_brackets):
                passed += each.raw
        if self.dialog is not None:
            self.dialog.unsent_text = bool(self._draft)
        return bytes(passed)


def _is_key(typed: Input, *names: str) -> bool:
    return typed.source is Source.KEY and typed.text in names


def _key_names(inputs: list[Input]) -> list[str]:
    return [each.text if each.source is Source.KEY else "paste" for each in inputs if each.source in _TYPED]


def _untyped(inputs: list[Input]) -> list[Input]:
    return [each for each in inputs if each.source is Source.TERMINAL]
