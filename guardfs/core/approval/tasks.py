"""The whole task that a question may offer. A hint proposes its paths, and `grants` holds it to them."""

from enum import StrEnum
from typing import NamedTuple

from guardfs.core.process.tree import Process


class Extent(StrEnum):
    """How much of a path a task reaches. `grants` holds the limits: `HOOKS`, for one, reaches only hooks."""

    NEW_FOLDER = "new_folder"  # a folder that does not exist yet, and what the task itself puts in it
    WORKSPACE = "workspace"  # a folder that does not exist yet, for anyone and for the rest of the run
    FOLDER = "folder"
    HOOKS = "hooks"
    PROTECTED = "protected"  # the protected files in a native folder that this run has made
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
    message: str = ""  # where the first write says too little to head the question
