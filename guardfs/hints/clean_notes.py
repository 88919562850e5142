"""Adds to a question about `git clean` what the command would remove."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import trio

from guardfs.base.language import tr
from guardfs.base.text import printable, shortened
from guardfs.commands.git_paths import start_folder
from guardfs.commands.invocation import Invocation
from guardfs.core.approval.questions import Question
from guardfs.core.approval.requests import CommandRequest
from guardfs.git.sandboxed import removed_by_clean

_MAX_NAMED = 8
_MAX_COUNTED = 100_000


async def note_removals(question: Question, git_dirs: Sequence[str], updated: Callable[[Question], None]) -> None:
    for request in question.request.destructive_commands:
        # A part of a longer line may run in another folder.
        is_whole = request.raw_command == question.request.raw_command
        if is_whole and (
            note := await trio.to_thread.run_sync(removal_note, request, git_dirs, abandon_on_cancel=True)
        ):
            question.notes.append(note)
            updated(question)


def removal_note(request: CommandRequest, git_dirs: Sequence[str]) -> str | None:
    """None for another command, and where the text or git cannot tell. The question then names the whole folder."""
    try:
        words = shlex.split(request.raw_command)
    except ValueError:
        return None
    is_literal = shlex.join(words) == request.raw_command.strip()
    if not (words and is_literal and request.discards and request.cwd) or (git := Invocation(words)).program != "git":
        return None
    if not (paths := cleaned_by(git, request.cwd, request.discards[0], git_dirs)):
        return None
    count = sum(1 for _ in islice(_files_in(paths), _MAX_COUNTED + 1))
    names = [os.path.relpath(path, request.discards[0]) + "/" * _is_folder(path) for path in paths]
    names.sort(key=lambda name: not name.endswith("/"))
    listed = ", ".join(shortened(printable(name), 200) for name in names[:_MAX_NAMED])
    if len(names) > _MAX_NAMED:
        listed += " " + tr("and {count} more", count=len(names) - _MAX_NAMED)
    return tr(
        "It removes {count} file(s): {names}", count=f">{_MAX_COUNTED}" if count > _MAX_COUNTED else count, names=listed
    )


def cleaned_by(git: Invocation, cwd: str, top: str, git_dirs: Sequence[str]) -> list[str] | None:
    """What a `git clean` would remove. None for another command, and where git cannot tell."""
    if git.words[:1] != ["clean"] or any(name != "-C" for name, _ in git.globals.options):
        return None
    options = [word for option in git.arguments.options if option[0] != "--" for word in option if word is not None]
    return removed_by_clean(top, git_dirs, os.path.realpath(start_folder(git, cwd)), options, git.words[1:])


def _is_folder(path: str) -> bool:
    return not os.path.islink(path) and os.path.isdir(path)


def _files_in(paths: list[str]) -> Iterator[str]:
    for path in paths:
        if not _is_folder(path):
            yield path
            continue
        for parent, folders, files in os.walk(path):
            yield from files
            yield from (name for name in folders if os.path.islink(f"{parent}/{name}"))
