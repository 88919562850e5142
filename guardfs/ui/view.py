"""Lays a question out for a terminal. No I/O here."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from guardfs.base.language import tr
from guardfs.base.terms import Scope
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.ui.columns import cut, padded, width, wrapped
from guardfs.ui.labels import operation_label, remarks, risk_label, severity_label

_BOLD, _DIM, _RED, _GREEN, _CYAN = "1", "2", "31", "32", "36"
_HEADINGS = {"low": "1;7", "medium": "1;7;33", "high": "1;7;31"}
_DIFF_STYLES = {"+": _GREEN, "-": _RED, "@": _CYAN}
_MAX_PARENTS = 3
_MIN_BODY_ROWS = 3


class State(NamedTuple):
    """What the person has done so far."""

    open_questions: int
    folders: Mapping[Scope, str | None]
    can_widen: bool = False
    reason: str | None = None  # while one is being typed
    problem: str = ""
    scrolled: int = 0


class Row(NamedTuple):
    text: str
    style: str = ""
    continues: bool = False  # the terminal wraps it here by itself, which keeps a path whole for copying


class Page(NamedTuple):
    heading: Row
    rows: list[Row]
    scrolled: int


def page(question: Message, state: State, rows: int, columns: int, now: float) -> Page:
    """The heading and the keys always show. What lies between them scrolls."""
    body = _rows(_body(question, columns), columns)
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
    left = tr("{seconds} s left", seconds=max(0, math.ceil(question["expires_at"] - now)))
    right = f"{tr('1 of {count}', count=count)} | {left} " if count > 1 else f"{left} "
    risk = tr("{severity} risk", severity=severity_label(question["severity"]))
    title = printable(f" guardfs | {risk} | {risk_label(question['risk_type'])} ")
    room = max(1, columns - width(right))
    text = cut(padded(cut(title, room)[0], room) + right, columns)[0]
    return Row(text, _HEADINGS.get(question["severity"], _HEADINGS["high"]))


def _body(question: Message, columns: int) -> Iterator[Row]:
    yield Row("")
    yield from _prose(question["approval_message"], columns, _BOLD)
    yield Row("")
    facts = _facts(question)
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


def _facts(question: Message) -> list[tuple[str, str]]:
    operation = operation_label(question["operation"])
    if question["waiting"] > 1:
        operation = tr("{operation} ({count} alike are waiting)", operation=operation, count=question["waiting"])
    facts = [
        (tr("Operation"), operation),
        (tr("Path"), question["path"]),
        (tr("Target"), question.get("target")),
        (tr("Command"), question["raw_command"]),
    ]
    for position, parent in enumerate(question["parents"][:_MAX_PARENTS]):
        facts.append(("" if position else tr("Started by"), shortened(parent["command"], 120)))
    facts.append((tr("Workspace"), question.get("workspace")))
    return [(label, value) for label, value in facts if value]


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
    yield Row(f" [y] {tr('allow once')}   [n] {tr('deny')}   [r] {tr('deny with a reason')}", _BOLD)
    if brief:
        return
    offers = [
        (key, label, _reach(question, scope, state.folders[scope]))
        for key, scope, label in (
            ("c", Scope.COMMAND, tr("allow for this command")),
            ("s", Scope.SESSION, tr("allow for this session")),
            ("a", Scope.ALWAYS, tr("always allow")),
        )
        if scope in question["scopes"]
    ]
    label_columns = max((width(label) for _, label, _ in offers), default=0) + 2
    for key, label, reach in offers:
        yield Row(f" [{key}] {padded(label, label_columns)}{reach}")
    if state.can_widen:
        yield Row(f" [+] {tr('wider folder')}   [-] {tr('narrower folder')}")


def _reach(question: Message, scope: Scope, folder: str | None) -> str:
    if folder is not None and folder not in (question["path"], question.get("target")):
        return tr("all under {folder}", folder=printable(folder))
    if question["operation"] == "exec":
        return tr("and all that it starts") if scope is Scope.COMMAND else tr("this command line")
    return tr("this path")
