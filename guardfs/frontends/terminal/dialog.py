"""One question on a terminal, and what each key does to it. `keyboard` decides which keys get here. No I/O here."""

import time
from typing import NamedTuple

from guardfs.base.terms import Scope
from guardfs.base.wire import Message
from guardfs.frontends.terminal import view
from guardfs.frontends.terminal.keys import Input, Source
from guardfs.hints.answers import LASTING, folder_for, reaches_of

MAX_REASON = 500
SCROLL_STEPS = {"up": -1, "down": 1, "page-up": -10, "page-down": 10}

_REACH_STEPS = {"+": 1, "=": 1, "-": -1}


class Choice(NamedTuple):
    scope: Scope | None  # None denies
    folder: str | None = None
    reason: str = ""


class Dialog:
    """`scrolling` is for a terminal with no alternate screen, where the question is printed like any other text."""

    def __init__(self, question: Message, scrolling: bool = False) -> None:
        self.question = question
        self.scrolling = scrolling
        self.open_questions = 1
        self.problem = ""
        self.has_keyboard = True  # otherwise, what is typed goes to the program
        self.unsent_text = False
        self.held_key = ""
        self.drawn: view.Page | None = None
        self._reaches = reaches_of(question)
        self._reach: int | None = None
        self._reason: str | None = None
        self._confirming: Scope | None = None
        self._scrolled = 0

    @property
    def takes_text(self) -> bool:
        return self._reason is not None

    @property
    def first_screen_keys(self) -> str:
        """Those that count without Ctrl-G over a program's screen."""
        return "yna" if self.question["operation"] == "connect" else "yn"

    def is_answer_key(self, key: str) -> bool:
        return key.lower() in ("n", "r", *view.SCOPE_KEYS)

    def is_steering_key(self, key: str) -> bool:
        """Whether it changes the page, or ends a confirmation."""
        confirms = self._confirming is not None and key in ("enter", "ctrl-j", "escape")
        return confirms or key in SCROLL_STEPS or key in _REACH_STEPS

    def take(self, inputs: list[Input]) -> tuple[list[Input], Choice | None]:
        """Returns the keys and pastes that mean nothing here, and the answer if any."""
        unused = []
        for each in inputs:
            choice, is_key = None, each.source is Source.KEY
            if is_key and each.text == "ctrl-c":
                choice = Choice(None)
            elif self._reason is not None:
                choice = self._edit_reason(self._reason, each)
            elif is_key and (self.is_answer_key(each.text) or self.is_steering_key(each.text)):
                choice = self.press(each.text)
            elif is_key or each.source in (Source.PASTE, Source.BRACKET):
                self._confirming = None
                unused.append(each)
            if choice:
                return unused, choice
        return unused, None

    def press(self, key: str) -> Choice | None:
        """For an answer key or a steering key."""
        key, self.problem = "enter" if key == "ctrl-j" else key.lower(), ""
        if key in SCROLL_STEPS:
            self._scrolled = max(0, self._scrolled + SCROLL_STEPS[key])
            return None
        if key in _REACH_STEPS:
            if len(self._reaches) > 1:
                self._reach = min(max(0, (self._reach or 0) + _REACH_STEPS[key]), len(self._reaches) - 1)
            return None
        confirming, self._confirming = self._confirming, None
        scope = confirming if key == "enter" else view.offers(self.question).get(key)
        if scope in LASTING and key != "enter":
            self._confirming, self.has_keyboard = scope, True
        elif scope is not None:
            return Choice(scope, self._folder(scope))
        elif key == "r":
            self._reason = ""
        return Choice(None) if key == "n" else None

    def drawing(self, rows: int, columns: int) -> bytes:
        """What brings the terminal up to date."""
        state = view.State(
            self.open_questions,
            {scope: self._folder(scope) for scope in Scope},
            can_widen=len(self._reaches) > 1,
            reason=self._reason,
            confirming=self._confirming,
            problem=self.problem,
            scrolled=self._scrolled,
            has_keyboard=self.has_keyboard,
            unsent_text=self.unsent_text,
            held_key=self.held_key,
            hides_screen=not self.scrolling,
        )
        page = view.page(self.question, state, rows, columns, time.time())
        self._scrolled = page.scrolled
        drawn, self.drawn = self.drawn, page
        return (view.appended if self.scrolling else view.painted)(page, drawn).encode()

    def seconds_to_next_drawing(self) -> float:
        return float(((self.question["expires_at"] or 0) - time.time()) % 1)

    def _folder(self, scope: Scope) -> str | None:
        return folder_for(self.question, scope, self._reach)

    def _edit_reason(self, reason: str, typed: Input) -> Choice | None:
        source, _, text = typed
        if source is Source.PASTE or (source is Source.KEY and len(text) == 1 and text.isprintable()):
            self._reason = (reason + " ".join(text.splitlines()))[:MAX_REASON]
        elif source is Source.KEY and text in ("enter", "ctrl-j"):
            return Choice(None, reason=reason.strip())
        elif source is Source.KEY and text == "backspace":
            self._reason = reason[:-1]
        elif source is Source.KEY and text == "escape":
            self._reason = None
        return None
