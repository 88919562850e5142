"""Puts the facts of a request into the words of its question."""

import os
from itertools import groupby

from guardfs.base.language import tr
from guardfs.base.terms import Operation, Severity
from guardfs.base.text import printable, shortened
from guardfs.core.approval.changes import Change
from guardfs.core.approval.questions import Question
from guardfs.core.approval.requests import ConnectionRequest, Effect, FileRequest, Kind, Request
from guardfs.core.approval.tasks import Extent, Task

_MAX_NOTES = 10
_MAX_NAMED = 40


def word_question(question: Question) -> None:
    """The first of `Broker.annotators`. Commands, hooks and control requests bring their own message."""
    request, own = question.request, len(question.request.notes)
    if question.task:
        question.notes[own:own] = _task_notes(question.task)
    if isinstance(request, FileRequest) and request.change:
        question.message = (question.task and question.task.message) or _file_message(request, request.change)
        question.notes[:0] = _file_notes(request, request.change)
    elif isinstance(request, ConnectionRequest):
        question.message = tr("{program} wants to connect to {host}.", program=_program(request), host=request.subject)
        question.explanation = explanation_of(request)


def explanation_of(request: Request) -> str:
    """Why the request matters: its rule's reason, or a general one for a connection that no rule explains."""
    if request.explanation or not isinstance(request, ConnectionRequest):
        return request.explanation
    if request.severity is Severity.HIGH:
        return tr("A service there runs outside the sandbox, and may trust whoever reaches it.")
    return tr("It can send there whatever it can read.")


def _program(request: Request) -> str:
    process = request.actor.process if request.actor else None
    name = process.argv[0] if process else (request.command or "").partition(" ")[0]
    return printable(os.path.basename(name)) or tr("A process")


def _file_message(request: FileRequest, change: Change) -> str:
    about, link_text = request.about, request.link_text
    values = {"program": _program(request), "path": printable(change.path), "target": printable(change.target or "")}
    if link_text is not None:
        values |= {"path": printable(about or change.path), "target": printable(link_text)}
        return tr("{program} wants to make {path} a symbolic link to {target}.", **values)
    if about == change.path:
        return tr("{program} wants to replace {path}.", **values)
    if about is not None and change.target is not None:
        return tr("{program} wants to link {path} as {target}.", **values | {"target": printable(about)})
    if about is not None:
        return tr("{program} wants to save {about}, starting with {path}.", about=printable(about), **values)
    match change.operation:
        case Operation.READ:
            return tr("{program} wants to read {path}.", **values)
        case Operation.CREATE if change.folder:
            return tr("{program} wants to create the folder {path}.", **values)
        case Operation.CREATE:
            return tr("{program} wants to create {path}.", **values)
        case Operation.DELETE:
            return tr("{program} wants to delete {path}.", **values)
        case Operation.RENAME:
            return tr("{program} wants to rename {path} to {target}.", **values)
        case Operation.LINK:
            return tr("{program} wants to link {path} as {target}.", **values)
        case Operation.METADATA:
            return tr("{program} wants to change the mode, owner, times or attributes of {path}.", **values)
        case Operation.WRITE if request.effect is Effect.APPEND:
            return tr("{program} wants to append to {path}.", **values)
    return tr("{program} wants to write to {path}.", **values)


def _file_notes(request: FileRequest, change: Change) -> list[str]:
    """What an approval covers beyond what the message says."""
    said = (*change.paths, request.about)
    reads = [need.name for need in request.needs if need.kind is Kind.READ and change.operation is not Operation.READ]
    others = [need.name for need in request.needs if need.kind is Kind.WRITE and need.name not in said]
    notes = [tr("The answer also lets it read {path}.", path=path) for path in reads[:_MAX_NOTES]]
    notes += [tr("The answer also covers {path}.", path=path) for path in others[:_MAX_NOTES]]
    if more := len(reads) + len(others) - len(notes):
        notes.append(tr("and {count} more", count=more))
    if request.begins_a_save and not request.about:
        notes.append(tr("The answer also lets it put a new file in its place."))
    return notes


def _task_notes(task: Task) -> list[str]:
    command = printable(shortened(task.command or task.holder.command, 120))
    groups = groupby(sorted(task.reaches, key=lambda each: list(Extent).index(each.extent)), lambda each: each.extent)
    parts = [_described(extent, _named([reach.path for reach in reaches])) for extent, reaches in groups]
    whole = tr("The whole task is `{command}`, which may then {parts}.", command=command, parts="; ".join(parts))
    return [whole, task.remark] if task.remark else [whole]


def _described(extent: Extent, paths: str) -> str:
    return {
        Extent.NEW_FOLDER: tr("create and fill {paths}", paths=paths),
        Extent.WORKSPACE: tr("create {paths}, which is a workspace for the rest of this run", paths=paths),
        Extent.FOLDER: tr("change all that is not protected in {paths}", paths=paths),
        Extent.HOOKS: tr("write any hook in {paths}", paths=paths),
        Extent.PROTECTED: tr("bring any protected file into the new folder {paths}", paths=paths),
        Extent.FILE: tr("write or remove {paths}", paths=paths),
        Extent.EMPTY_FOLDER: tr("make or remove the folders {paths}", paths=paths),
        Extent.ONE_FILE: tr("move one file into {paths}, also over an existing one", paths=paths),
    }[extent]


def _named(paths: list[str]) -> str:
    if len(paths) == 1:
        return printable(paths[0])
    folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [os.path.relpath(path, folder) for path in paths[:_MAX_NAMED]]
    names += [tr("and {count} more", count=len(paths) - _MAX_NAMED)] if len(paths) > _MAX_NAMED else []
    return printable(f"{folder.rstrip('/')}/{{{', '.join(names)}}}")
