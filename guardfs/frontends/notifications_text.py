"""What a desktop notification says about a question."""

import html
from collections.abc import Collection
from typing import NamedTuple

from guardfs.base.language import tr
from guardfs.base.terms import Scope, Severity
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.hints.labels import command_of, remarks, risk_title

DENY = "deny"
_MAX_LINE = 400
_MAX_REMARKS = 4
_NORMAL, _CRITICAL = 1, 2


class Notice(NamedTuple):
    summary: str
    body: str
    buttons: dict[str, str]  # by key: a scope, or DENY
    urgency: int


def notice_of(question: Message, capabilities: Collection[str]) -> Notice:
    """The summary holds nothing that the agent chose, because servers disagree on whether it is markup."""
    command = question["raw_command"] and f"$ {command_of(question)}"
    parts = (question["approval_message"], command, *remarks(question)[:_MAX_REMARKS])
    lines = [printable(part) for part in parts if part]
    is_whole = all(len(line) <= _MAX_LINE for line in lines) and len(remarks(question)) <= _MAX_REMARKS
    lines = [shortened(line, _MAX_LINE) for line in lines]
    if "actions" not in capabilities:
        lines.append(tr("Answer with `guardfs prompt`."))
    elif not is_whole:
        lines.append(tr("This is too long to show here. To allow it, use `guardfs prompt` or the page."))
    elif question["diff"]:
        lines.append(tr("`guardfs prompt` shows more."))
    body = "\n".join(lines)
    scopes = question["scopes"] if is_whole else ()  # an approval is for what was shown
    return Notice(
        f"guardfs: {risk_title(question)}",
        html.escape(body, quote=False) if "body-markup" in capabilities else body,
        _buttons(scopes) if "actions" in capabilities else {},
        _CRITICAL if question["severity"] == Severity.HIGH else _NORMAL,
    )


def _buttons(scopes: Collection[str]) -> dict[str, str]:
    """None has the key `default`, which stands for a plain click."""
    approvals = {
        Scope.TASK.value: tr("Allow this task"),
        Scope.ONCE.value: tr("Allow once"),
        Scope.SESSION.value: tr("Allow for this session"),
    }
    return {DENY: tr("Deny"), **{scope: label for scope, label in approvals.items() if scope in scopes}}
