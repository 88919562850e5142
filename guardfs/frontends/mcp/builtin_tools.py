"""guardfs's own tools. They only read, except for a rewind, which is a question."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from guardfs.base.errors import GuardfsError
from guardfs.base.paths import is_within
from guardfs.base.wire import Message
from guardfs.core.policy.rules import Table
from guardfs.frontends.mcp.backends import Backend

_MAX_REFUSALS = 20
_MAX_FINDINGS = 20


class BuiltinTool(NamedTuple):
    tool: Table  # in the shape of a `[[tool]]`
    answer: Callable[..., Any]
    is_read_only: bool = True


def _status(backend: Backend) -> Message:
    try:
        tools, notices = backend.declared()
    except GuardfsError as error:
        tools, notices = {}, [str(error)]
    return backend.status() | {"tools": list(tools), "notices": list(notices)}


def _rewind(backend: Backend, checkpoint: str | None = None, path: str | None = None) -> Message:
    return backend.rewind({"checkpoint": checkpoint, "paths": [_absolute(backend, path)] if path else []})


def _check_command(backend: Backend, command: str, cwd: str = ".") -> Message:
    return _abridged(backend.check({"command": command, "cwd": _absolute(backend, cwd)}))


def _check_path(backend: Backend, path: str, access: str = "write") -> Message:
    return _abridged(
        backend.check({"tool": access, "cwd": backend.workspace, f"{access}s": [_absolute(backend, path)]})
    )


def _why_refused(backend: Backend, path: str | None = None) -> Message:
    refusals = backend.refusals()
    if path is not None:
        folder, name = os.path.split(os.path.normpath(_absolute(backend, path)))
        wanted = os.path.join(os.path.realpath(folder), name)
        spellings = (wanted, os.path.realpath(wanted))
        refusals = [
            each
            for each in refusals
            if any(is_within(each.get(key) or "", place) for key in ("path", "target") for place in spellings)
        ]
    return {"refusals": refusals[:_MAX_REFUSALS]}


def _absolute(backend: Backend, path: str) -> str:
    return os.path.join(backend.workspace, os.path.expanduser(path))


def _abridged(report: Message) -> Message:
    """The strictest findings come first."""
    return report | {"findings": report["findings"][:_MAX_FINDINGS]}


_PATH = "Absolute, or starting at ~ or at the workspace."

BUILTIN_TOOLS = {
    "guardfs_status": BuiltinTool(
        {
            "description": "Say whether guardfs is on, whether this agent runs inside a guard, what the workspace is, "
            "how many questions wait for the user, and what is wrong with the policy, if anything."
        },
        _status,
    ),
    "guardfs_check_command": BuiltinTool(
        {
            "description": "Say whether a shell command line would be allowed, would ask the user or would be denied, "
            "and why. Nothing is run and nobody is asked.",
            "parameters": {
                "command": {"description": "The whole line."},
                "cwd": {"description": "The folder that it starts in. Default: the workspace.", "required": False},
            },
        },
        _check_command,
    ),
    "guardfs_check_path": BuiltinTool(
        {
            "description": "Say whether writing, reading or deleting a path would be allowed, would ask the user or "
            "would be denied, and why. Nothing is changed and nobody is asked.",
            "parameters": {
                "path": {"description": _PATH},
                "access": {"choices": ["write", "read", "delete"], "description": "Default: write.", "required": False},
            },
        },
        _check_path,
    ),
    "guardfs_why_refused": BuiltinTool(
        {
            "description": "List what guardfs refused lately, newest first, each with its reason. "
            "Use it after an unexpected 'Permission denied'.",
            "parameters": {"path": {"description": f"Only this and what is beneath it. {_PATH}", "required": False}},
        },
        _why_refused,
    ),
    "guardfs_checkpoints": BuiltinTool(
        {
            "description": "List the recorded states of the workspace, oldest first. Each names the command that ran "
            "next, and counts what had changed since the one before."
        },
        lambda backend: backend.checkpoints(),
    ),
    "guardfs_rewind": BuiltinTool(
        {
            "description": "Ask the user to take the workspace back to a checkpoint, and wait for the answer. "
            "This also brings back what shell commands changed or deleted.",
            "parameters": {
                "checkpoint": {"description": "Its id. Default: the start of the latest run.", "required": False},
                "path": {"description": f"Only this and what is beneath it. {_PATH}", "required": False},
            },
        },
        _rewind,
        is_read_only=False,
    ),
}
