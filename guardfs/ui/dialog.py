"""One question on a terminal: which keys count, and what each one does. No I/O here."""

import math
import os
import time
from typing import NamedTuple

from guardfs.base.paths import is_within
from guardfs.base.terms import Scope
from guardfs.base.wire import Message
from guardfs.ui import view
from guardfs.ui.keys import Input, Source

SETTLE_SECONDS = 0.25
IDLE_SECONDS = 1.0
MAX_REASON = 500

_SCOPES = {"y": Scope.ONCE, "c": Scope.COMMAND, "s": Scope.SESSION, "a": Scope.ALWAYS}
_FOLDER_STEPS = {"+": 1, "=": 1, "-": -1}
_SCROLL_STEPS = {"up": -1, "down": 1, "page-up": -10, "page-down": 10}
_LETTERS = (*_SCOPES, "n", "r")


class Choice(NamedTuple):
    scope: Scope | None  # None denies
    folder: str | None = None
    reason: str = ""


class Dialog:
    """A key counts only if it comes alone, after the question has been visible and the keyboard still for a moment.

    What is typed until that first pause was meant for the program behind, and goes there.
    A lone `y` or `n` on an idle keyboard is held instead, and counts if the pause follows it.
    `scrolling` is for a terminal with no alternate screen, where the question is printed like any other text.
    """

    def __init__(self, question: Message, scrolling: bool = False) -> None:
        self._scrolling = scrolling
        self._for_the_program = True
        self._count = 1
        self._begin(question)

    def _begin(self, question: Message) -> None:
        self.question = question
        self.problem = ""
        self.drawn: view.Page | None = None
        self._settled_at = math.inf
        self._typing = False
        self._held: list[Input] = []
        self._reaches = _reaches(question)
        self._reach: int | None = None
        self._reason: str | None = None
        self._scrolled = 0

    @property
    def is_visible(self) -> bool:
        return self._settled_at != math.inf

    def show(self, question: Message, count: int) -> None:
        if question["id"] != self.question["id"]:
            self._begin(question)
            self._for_the_program = False
        self.question, self._count = question, count

    def became_visible(self, now: float) -> None:
        self._settled_at = now + SETTLE_SECONDS

    def hide(self) -> None:
        self._settled_at, self._for_the_program, self._held = math.inf, True, []

    def take(self, inputs: list[Input], now: float, still_for: float) -> tuple[list[Input], Choice | None]:
        """Returns what belongs to the program behind, and the answer if any. `still_for` is since the last key."""
        replies = [each for each in inputs if each.source is Source.TERMINAL]
        keys = [each.text for each in inputs if each.source is Source.KEY]
        pasted = any(each.source in (Source.PASTE, Source.BRACKET) for each in inputs)
        if self.is_visible and set(keys) == {"ctrl-c"}:
            self._held = []
            return replies, Choice(None)
        if self._reason is not None and self.is_visible:
            return replies, self._edit_reason(inputs)
        if not keys and not pasted:
            return replies, None
        held, self._held = self._held, []
        if now < self._settled_at:
            if self.is_visible and still_for >= IDLE_SECONDS and not pasted and _is_lone(keys, ("y", "n")):
                self._held = [each for each in inputs if each.source is Source.KEY]
                self._settled_at = now + SETTLE_SECONDS
                return replies, None
            if held and keys == ["enter"] and not pasted:
                self._held = held + [each for each in inputs if each.source is Source.KEY]
                return replies, None
            # Someone who only repeats an answer is not typing, and must not put it off for ever.
            self._typing = self._typing or pasted or len(keys) > 1 or keys[0].lower() not in _LETTERS
            if self._typing and self.is_visible:
                self._settled_at = now + SETTLE_SECONDS
            return (held + inputs if self._for_the_program else replies), None
        self._for_the_program = self._typing = False
        if not pasted and all(key in _SCROLL_STEPS or key in _FOLDER_STEPS for key in keys):
            for key in keys:
                self._move(key)
        elif not pasted and _is_lone(keys, _LETTERS):
            return replies, self._press(keys[0].lower())
        else:
            self._typing, self._settled_at = True, now + SETTLE_SECONDS
        return replies, None

    def held_choice(self, now: float) -> Choice | None:
        if not self._held or now < self._settled_at:
            return None
        letter, self._held, self._for_the_program = self._held[0].text.lower(), [], False
        return self._press(letter)

    def drawing(self, rows: int, columns: int) -> bytes:
        """What brings the terminal up to date."""
        folders = {scope: self._folder(scope) for scope in Scope}
        state = view.State(self._count, folders, len(self._reaches) > 1, self._reason, self.problem, self._scrolled)
        page = view.page(self.question, state, rows, columns, time.time())
        self._scrolled = page.scrolled
        drawn, self.drawn = self.drawn, page
        return (view.appended if self._scrolling else view.painted)(page, drawn).encode()

    def seconds_to_wait(self, now: float) -> float:
        """Until the clock must be drawn again, or a held key counts."""
        tick = float((self.question["expires_at"] - time.time()) % 1)
        return max(0, min(tick, self._settled_at - now if self._held else math.inf)) + 0.001

    def _press(self, letter: str) -> Choice | None:
        self.problem = ""
        if letter == "r":
            self._reason = ""
            return None
        if letter == "n":
            return Choice(None)
        scope = _SCOPES[letter]
        return Choice(scope, self._folder(scope)) if scope in self.question["scopes"] else None

    def _move(self, key: str) -> None:
        if key in _SCROLL_STEPS:
            self._scrolled = max(0, self._scrolled + _SCROLL_STEPS[key])
        elif len(self._reaches) > 1:
            self._reach = min(max(0, (self._reach or 0) + _FOLDER_STEPS[key]), len(self._reaches) - 1)

    def _folder(self, scope: Scope) -> str | None:
        if scope is Scope.ONCE:
            return None
        if scope is Scope.COMMAND:
            return self.question["folder"] if self._reach is None else self._reaches[self._reach]
        return self._reaches[self._reach] if self._reach else None

    def _edit_reason(self, inputs: list[Input]) -> Choice | None:
        for source, _, text in inputs:
            if self._reason is None:
                break
            if source is Source.PASTE or (source is Source.KEY and len(text) == 1 and text.isprintable()):
                self._reason = (self._reason + " ".join(text.splitlines()))[:MAX_REASON]
            elif source is Source.KEY and text == "enter":
                return Choice(None, reason=self._reason.strip())
            elif source is Source.KEY and text == "backspace":
                self._reason = self._reason[:-1]
            elif source is Source.KEY and text == "escape":
                self._reason = None
        return None


def _is_lone(keys: list[str], letters: tuple[str, ...]) -> bool:
    return keys[1:] in ([], ["enter"]) and keys[0].lower() in letters


def _reaches(question: Message) -> list[str]:
    """The path in question, then each folder above it. Nothing where no folder's grant would cover the path."""
    if not (folder := question["folder"]):
        return []
    paths = [path for path in (question.get("target"), question["path"]) if path and is_within(path, folder)]
    reaches = [paths[0] if paths else folder]
    while (parent := os.path.dirname(reaches[-1])).strip("/"):
        reaches.append(parent)
    return reaches
