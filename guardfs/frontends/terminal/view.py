"""Lays a question out for a terminal. No I/O here."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from guardfs.base.language import tr
from guardfs.base.terms import Scope
from guardfs.base.text import printable
from guardfs.base.wire import Message
from guardfs.frontends.terminal.columns import cut, padded, width, wrapped
from guardfs.hints.answers import scope_labels, scope_reach
from guardfs.hints.labels import (
    facts_of,
    remarks,
    risk_title,
    severity_label,
    time_left,
)

SCOPE_KEYS = {"y": "once", "o": "once", "c": "command", "s": "session", "a": "always"}

_BOLD, _DIM, _RED, _GREEN, _CYAN = "1", "2", "31", "32", "36"
_HEADINGS = {"low": "1;7", "medium": "1;7;33", "high": "1;7;31"}
_DIFF_STYLES = {"+": _GREEN, "-": _RED, "@": _CYAN}
_MIN_BODY_ROWS = 3


class State(NamedTuple):
    """What the person has done so far."""

    open_questions: int
    folders: Mapping[Scope, str | None]
    can_widen: bool = False
    reason: str | None = None  # while one is being typed
    confirming: Scope | None = None
    problem: str = ""
    scrolled: int = 0
    has_keyboard: bool = True
    unsent_text: bool = False
    held_key: str = ""
    hides_screen: bool = True


class Row(NamedTuple):
    text: str
    style: str = ""
    continues: bool = False  # the terminal wraps it here by itself, which keeps a path whole for copying


class Page(NamedTuple):
    heading: Row
    rows: list[Row]
    scrolled: int


def offers(question: Message) -> dict[str, Scope]:
    """The scope of each key. Where the question offers its whole task, `y` means that, and `o` means once."""
    keys = SCOPE_KEYS | ({"y": "task"} if "task" in question["scopes"] else {"o": ""})
    return {key: Scope(name) for key, name in keys.items() if name in question["scopes"]}


def page(question: Message, state: State, rows: int, columns: int, now: float) -> Page:
    """The heading and the keys always show. What lies between them scrolls."""
    body = _rows(body_rows(question, columns), columns)
    keys = _rows(_keys(question, state, columns), columns)
    room = rows - 1 - len(keys)
    if room < _MIN_BODY_ROWS:
        keys = _rows(_keys(question, state, columns, brief=True), columns)[-max(1, rows - 1 - _MIN_BODY_ROWS) :]
        room = rows - 1 - len(keys)
    scrolled = 0
    if len(body) > room:
        shown = max(1, room - 1)
        scrolled = min(state.scrolled, len(body) - shown)
        more = tr("{count} more lines: Up and Down scroll", count=len(body) - shown)
        body = [*body[scrolled : scrolled + shown], Row(cut(f" [{more}]", columns)[0], _CYAN)]
        body[-2] = body[-2]._replace(continues=False)
    return Page(_heading(question, state.open_questions, columns, now), [*body, *keys], scrolled)


def painted(new: Page, old: Page | None) -> str:
    """For a screen that is the question's alone."""
    if old is not None and new.rows[:-1] == old.rows[:-1] and new != old and not new.rows[-2].continues:
        last = f"\x1b[{len(new.rows) + 1}H\x1b[K{_joined(new.rows[-1:], styled=True)}"
        return "\x1b[H" + _joined([new.heading], styled=True) + last * (new.rows != old.rows)
    if old is None or new.rows != old.rows:
        return "\x1b[H\x1b[J" + _joined([new.heading, *new.rows], styled=True)
    return "" if new.heading == old.heading else "\x1b[H" + _joined([new.heading], styled=True)


def appended(new: Page, old: Page | None) -> str:
    """For a terminal that can only print."""
    if old is not None and new.rows[:-1] == old.rows[:-1]:
        last, before = new.rows[-1].text, old.rows[-1].text
        return "" if last == before else f"\r{' ' * width(before)}\r{last}"
    return "\r\n" + _joined([new.heading, *new.rows], styled=False)


def _joined(rows: list[Row], styled: bool) -> str:
    lines, line = [], ""
    for row in rows:
        line += row.text
        if not row.continues:
            lines.append(f"\x1b[{row.style}m{line}\x1b[m" if styled and row.style else line)
            line = ""
    return "\r\n".join(lines)


def _rows(lines: Iterator[Row], columns: int) -> list[Row]:
    rows = []
    for line in lines:
        *full, last = cut(line.text, columns)
        rows += [*(Row(text, line.style, continues=True) for text in full), Row(last, line.style)]
    return rows


def _heading(question: Message, count: int, columns: int, now: float) -> Row:
    left = time_left(question, now)
    right = f"{tr('1 of {count}', count=count)} | {left} " if count > 1 else f"{left} "
    risk = tr("{severity} risk", severity=severity_label(question["severity"]))
    title = printable(f" guardfs | {risk} | {risk_title(question)} ")
    room = max(1, columns - width(right))
    text = cut(padded(cut(title, room)[0], room) + right, columns)[0]
    return Row(text, _HEADINGS.get(question["severity"], _HEADINGS["high"]))


def body_rows(question: Message, columns: int) -> Iterator[Row]:
    yield Row("")
    yield from _prose(question["approval_message"], columns, _BOLD)
    yield Row("")
    facts = facts_of(question)
    label_columns = max(width(label) for label, _ in facts) + 2
    for label, value in facts:
        yield Row(f" {padded(label, label_columns)}{printable(value)}")
    if notes := remarks(question):
        yield Row("")
    for note in notes:
        yield from _prose(note, columns)
    if words := question.get("model_explanation"):
        rating = question.get("model_rating")
        label = tr("The model (rates it {rating}):", rating=severity_label(rating)) if rating else tr("The model:")
        yield Row("")
        yield from _prose(f"{label} {words}", columns, _CYAN)
    if question["diff"]:
        yield Row("")
        lines = question["diff"].split("\n")
        for line in lines[2:] if lines[0].startswith("--- ") else lines:
            yield Row(f" {printable(line.expandtabs(4))}", _DIFF_STYLES.get(line[:1], ""))


def _prose(text: str, columns: int, style: str = "") -> Iterator[Row]:
    return (Row(f" {line}", style) for line in wrapped(printable(text), columns - 2))


def _keys(question: Message, state: State, columns: int, brief: bool = False) -> Iterator[Row]:
    if not brief:
        yield Row("")
    if state.problem:
        yield from _prose(state.problem, columns, _RED)
    if state.reason is not None:
        yield Row(f" {tr('Enter denies, and tells the program your reason. Esc goes back.')}", _DIM)
        yield Row(f" {tr('Reason:')} {printable(state.reason)}_", _BOLD)
        return
    labels, is_connection = scope_labels(question), question["operation"] == "connect"
    if scope := state.confirming:
        yield from _prose(f"{labels[scope]}: {scope_reach(question, scope, state.folders[scope])}", columns, _BOLD)
        yield Row(f" [Enter] {tr('confirm')}   [Esc] {tr('go back')}", _BOLD)
        return
    scopes = offers(question)
    first = f" [y] {labels[scopes.pop('y', Scope.ONCE)]}   [n] {tr('deny')}"
    if not state.has_keyboard:
        first += f"   [a] {labels['always']}" if is_connection else ""
        yield from _shared_keys(first, state, columns, brief)
        return
    yield Row(f"{first}   [r] {tr('deny with a reason')}", _BOLD)
    if brief:
        return
    label_columns = max((width(labels[scope]) for scope in scopes.values()), default=0) + 2
    for key, scope in scopes.items():
        reach = scope_reach(question, scope, state.folders[scope])
        yield Row(f" [{key}] {padded(labels[scope], label_columns)}{reach}")
    if state.can_widen and question.get("wider"):
        yield Row(f" [+] {tr('similar ones too')}   [-] {tr('only this one')}")
    elif state.can_widen:
        yield Row(f" [+] {tr('wider folder')}   [-] {tr('narrower folder')}")


def _shared_keys(first: str, state: State, columns: int, brief: bool) -> Iterator[Row]:
    """The keys while typing goes to the program. The last row is the one that a plain terminal can rewrite."""
    more = f"[Ctrl-G] {tr('more answers')}"
    if state.unsent_text and state.hides_screen:
        yield Row(f" {tr('Ctrl-G, then:')}{first}", _BOLD)
    elif width(f"{first}   {more}") > columns:
        yield from (Row(first, _BOLD), Row(f" {more}", _BOLD))
    else:
        yield Row(f"{first}   {more}", _BOLD)
    if brief:
        return
    if state.hides_screen:
        yield Row(f" [Ctrl-O] {tr('show the screen behind, and come back')}")
    if state.held_key in ("y", "n"):
        status = tr("Allowing...") if state.held_key == "y" else tr("Denying...")
    elif state.unsent_text:
        status = tr("Your unsent text is with the program. Press Ctrl-G before you answer.")
    else:
        status = tr("Anything else that you type goes to the program.")
    yield from _prose(status, columns, _CYAN if state.held_key or state.unsent_text else _DIM)
