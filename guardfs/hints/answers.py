"""The answers that a question offers: their names, and how far each reaches."""

import os

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import Scope
from guardfs.base.text import printable
from guardfs.base.wire import Message
from guardfs.hints.labels import wider_label

LASTING = (Scope.SESSION, Scope.ALWAYS)


def scope_labels(question: Message) -> dict[str, str]:
    labels = {
        "once": tr("allow once"),
        "task": tr("allow this task"),
        "command": tr("allow for this command"),
        "session": tr("allow for this session"),
        "always": tr("always allow"),
    }
    if question["operation"] == "connect":
        labels |= {"task": tr("allow for this run"), "always": tr("always, for this project")}
    return labels


def scope_reach(question: Message, scope: Scope, folder: str | None) -> str:
    if folder in question.get("wider", ()):
        return wider_label(folder or "")
    if folder is not None and folder not in (question["path"], question.get("target")):
        return tr("all under {folder}", folder=printable(folder))
    if question["operation"] == "exec":
        return tr("and all that it starts") if scope == Scope.COMMAND else tr("this command line")
    return tr("this host and port") if question["operation"] == "connect" else tr("this path")


def reaches_of(question: Message) -> list[str]:
    """The path in question, then each folder above it, or each wider kind. Nothing where no wider grant would do."""
    if wider := question.get("wider"):
        return ["", *wider]
    if not (folder := question["folder"]):
        return []
    paths = [path for path in (question.get("target"), question["path"]) if path and is_within(path, folder)]
    reaches = [paths[0] if paths else folder]
    while (parent := os.path.dirname(reaches[-1])).strip("/"):
        reaches.append(parent)
    return reaches


def folder_for(question: Message, scope: Scope, reach: int | None) -> str | None:
    """What an answer names as its folder. `reach` is the person's choice among `reaches_of`, if they made one."""
    if scope is Scope.COMMAND and not question.get("wider"):
        return question["folder"] if reach is None else reaches_of(question)[reach]
    return reaches_of(question)[reach] if reach and scope in LASTING else None
