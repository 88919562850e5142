"""The whole task that a question may offer. A hint proposes its paths, and they are shown from here."""

import os
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from guardfs.base.language import tr
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.core.process.tree import Process

_MAX_NAMED = 40


class Extent(StrEnum):
    """How much of a path a task reaches. `grants` holds the limits: `HOOKS`, for one, reaches only hooks."""

    NEW_FOLDER = "new_folder"  # a folder that does not exist yet, and what the task itself puts in it
    WORKSPACE = "workspace"  # a folder that does not exist yet, for anyone and for the rest of the run
    FOLDER = "folder"
    HOOKS = "hooks"
    FILE = "file"
    EMPTY_FOLDER = "empty_folder"  # making and removing it
    ONE_FILE = "one_file"  # one file directly in this folder, which a rename brings


class Reach(NamedTuple):
    path: str
    extent: Extent


class Task(NamedTuple):
    """Scope `task` covers the reaches for `holder` and its descendants, until it ends."""

    holder: Process
    reaches: tuple[Reach, ...]
    command: str | None = None  # where the holder has yet to execute it
    remark: str = ""

    def to_json(self) -> Message:
        return {"pid": self.holder.pid, "reaches": [reach._asdict() for reach in self.reaches]}

    def notes(self) -> list[str]:
        command = printable(shortened(self.command or self.holder.command, 120))
        groups = groupby(sorted(self.reaches, key=lambda each: list(Extent).index(each.extent)), lambda e: e.extent)
        parts = [_described(extent, _named([reach.path for reach in reaches])) for extent, reaches in groups]
        whole = tr("The whole task is `{command}`, which may then {parts}.", command=command, parts="; ".join(parts))
        return [whole, self.remark] if self.remark else [whole]


def _described(extent: Extent, paths: str) -> str:
    return {
        Extent.NEW_FOLDER: tr("create and fill {paths}", paths=paths),
        Extent.WORKSPACE: tr("create {paths}, which is a workspace for the rest of this run", paths=paths),
        Extent.FOLDER: tr("change all that is not protected in {paths}", paths=paths),
        Extent.HOOKS: tr("write any hook in {paths}", paths=paths),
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


def task_paths(task: Task | None) -> list[str]:
    return [reach.path for reach in task.reaches] if task else []
