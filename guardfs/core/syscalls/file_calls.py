"""What a system call is about to do to a file in a native folder, and the interface through which history hears it."""

import os
from enum import Enum, auto
from typing import NamedTuple


class Action(Enum):
    CREATE = auto()  # a file, folder, symlink or node, where nothing has that name
    MODIFY = auto()  # opens a file for writing, and leaves its content for now
    TRUNCATE = auto()
    REMOVE = auto()
    RENAME = auto()  # `path` to `target`, over whatever has that name
    EXCHANGE = auto()  # swaps `path` and `target`
    LINK = auto()  # gives `path` the further name `target`
    SET_MODE = auto()


class FileCall(NamedTuple):
    """A paused call. Paths are the host's: real, absolute, and never followed in their last name."""

    action: Action
    path: str
    found: os.stat_result | None  # `lstat` of `path` just before the call. None only for CREATE.
    tid: int  # the calling thread, as the guard numbers it. `pid_of` gives its process.
    target: str | None = None
    replaced: os.stat_result | None = None  # `lstat` of `target`, if that exists
    file_type: int = 0  # for CREATE: `S_IFREG`, `S_IFDIR`, `S_IFLNK` ...
    flags: int = 0  # of an `open`
    link_text: str | None = None  # what a new symlink would point to
    by_descriptor: bool = False  # it names an open file, so it reaches that inode whatever has the name by then
    on_overlay: bool = False  # the guard makes the change, and the caller gets its descriptor only afterwards
    is_further_step: bool = False  # it changes only what an admitted call has just made, and cannot wait


class CallObserver:
    """Hears each call that would change a native folder. This class does nothing, and the guard passes in a subclass.

    The listener learns neither a call's result nor when a file is closed, so a call that was heard may yet fail.
    Changes that the overlay makes in a workspace, as in `.git`, are passed to it in the same form.
    """

    def hear(self, call: FileCall) -> bool:
        """Whether the call must wait for `keep`. Any thread may call this, but only one at a time.

        All of the sandbox's calls wait meanwhile: take microseconds, and no lock that a checkpoint holds.
        """
        return False

    def keep(self, call: FileCall) -> str | None:
        """Keeps what the call would destroy, on a thread of its own, while only this call waits. Several may run.

        Where it cannot, it returns a sentence that says why. The person is then asked, and a refusal fails the call.
        """
        return None
