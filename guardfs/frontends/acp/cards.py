"""Lays a question out for an editor. No I/O here.

Editors read text as Markdown, so all that the agent could have chosen is quoted as code.
"""

import re

from guardfs.base.language import tr
from guardfs.base.terms import Scope
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.frontends.terminal.view import body_rows
from guardfs.hints.answers import scope_labels, scope_reach
from guardfs.hints.labels import risk_title

DENY = "deny"
_COLUMNS = 72
_MAX_SUBJECT = 200
_ORDER = (Scope.TASK, Scope.ONCE, Scope.COMMAND, Scope.SESSION, Scope.ALWAYS)


def tool_call(question: Message) -> Message:
    """Its kind is `other`, because an editor may be set to allow all reads or edits unasked."""
    content = [{"type": "content", "content": {"type": "text", "text": text}} for text in _texts(question)]
    return {"title": _title(question), "kind": "other", "status": "pending", "content": content}


def options(question: Message) -> list[Message]:
    """The answers on offer. Each one's id is its scope, or DENY."""
    labels, offered = scope_labels(question), []
    for scope in (scope for scope in _ORDER if scope in question["scopes"]):
        name, kind = labels[scope], "allow_once"
        if scope not in (Scope.TASK, Scope.ONCE):
            reach = scope_reach(question, scope, question["folder"] if scope is Scope.COMMAND else None)
            name, kind = f"{name}: {reach}", "allow_always"
        offered.append({"optionId": scope.value, "name": name[:1].upper() + name[1:], "kind": kind})
    return [*offered, {"optionId": DENY, "name": tr("Deny"), "kind": "reject_once"}]


def form(question: Message) -> Message:
    """The question as a form, whose field `answer` takes the id of an option."""
    choices = [{"const": option["optionId"], "title": option["name"]} for option in options(question)]
    answer = {"type": "string", "title": tr("Your answer"), "oneOf": choices}
    schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    return {"mode": "form", "message": "\n\n".join([_title(question), *_texts(question)]), "requestedSchema": schema}


def code_block(lines: list[str], language: str = "") -> str:
    text = "\n".join(printable(line.expandtabs(4)) for line in lines)
    fence = _backticks(text) + "``"
    return f"{fence}{language}\n{text}\n{fence}"


def _title(question: Message) -> str:
    subject = f"{question['host']}:{question['port']}" if question.get("host") else None
    subject = subject or question.get("target") or question["path"] or question["raw_command"]
    subject = shortened(printable(subject or question["approval_message"]), _MAX_SUBJECT)
    quote = _backticks(subject)
    return f"guardfs: {risk_title(question)}: {quote} {subject} {quote}"


def _texts(question: Message) -> list[str]:
    facts = code_block([row.text[1:] for row in body_rows(question | {"diff": None}, _COLUMNS)][1:])
    return [facts, code_block(question["diff"].split("\n"), "diff")] if question["diff"] else [facts]


def _backticks(text: str) -> str:
    """More of them than the text has in a row."""
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
