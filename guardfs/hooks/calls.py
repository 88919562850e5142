"""An agent's tool call in guardfs's terms, the ruling on it, and their forms on the ask socket."""

import os
from enum import StrEnum
from typing import NamedTuple

from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.wire import Message, text_field

_PATH_LISTS = ("writes", "deletes", "reads")


class ToolCall(NamedTuple):
    """Relative paths start at `cwd`, which is absolute."""

    tool: str
    cwd: str
    command: str | None = None
    writes: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    preview: str = ""  # the change, as the agent announces it

    @property
    def text(self) -> str:
        """The call as a question shows it: the command, or else the tool and its paths."""
        paths = (*self.writes, *self.deletes, *self.reads)
        return " ".join([self.tool, *dict.fromkeys(paths)]) if self.command is None else self.command


class Stance(StrEnum):
    PASS = "pass"  # no opinion
    APPROVED = "approved"  # a person has just agreed to this very call
    ASK = "ask"
    DENY = "deny"


class Ruling(NamedTuple):
    stance: Stance
    reason: str = ""


def call_from(message: Message, default_cwd: str) -> ToolCall:
    cwd = text_field(message, "cwd", default_cwd)
    if not os.path.isabs(cwd):
        raise ProtocolError(tr('"cwd" must be an absolute path.'))
    command = None if message.get("command") is None else text_field(message, "command")
    writes, deletes, reads = (_paths(message, key) for key in _PATH_LISTS)
    if command is None and not (writes or deletes or reads):
        raise ProtocolError(tr('Send a "command", or paths under "writes", "deletes" or "reads".'))
    tool, preview = text_field(message, "tool", "tool"), text_field(message, "preview", "")
    return ToolCall(tool, cwd, command, writes, deletes, reads, preview)


def _paths(message: Message, key: str) -> tuple[str, ...]:
    paths = message.get(key) or []
    if not isinstance(paths, list) or not all(isinstance(path, str) and path for path in paths):
        raise ProtocolError(tr('"{key}" must be a list of paths.', key=key))
    return tuple(paths)
