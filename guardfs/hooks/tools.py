"""Each agent's tools, and where their arguments name a command or a path."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.hooks.calls import ToolCall

MAX_PREVIEW_LINES = 200
_MAX_PREVIEW_CHARACTERS = 32_000
_UNICODE_SPACES = dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
_OLD_TEXT = ("old_string", "oldString", "oldText", "old_str")
_NEW_TEXT = ("new_string", "newString", "newText", "new_str", "content", "contents", "file_text", "new_source")


class Tool(NamedTuple):
    kind: str  # shell, patch, editor, or the ToolCall field that its path goes to
    keys: tuple[str, ...]  # the argument, by each name that it may have
    folder_key: str = ""
    optional: bool = False
    takes_globs: bool = False  # the folder that a glob starts in counts as read


def _shell(folder_key: str = "") -> Tool:
    return Tool("shell", ("command",), folder_key)


_PATH = ("file_path", "path", "filePath")
_WRITE, _READ, _SEARCH = Tool("writes", _PATH), Tool("reads", _PATH), Tool("reads", ("path", "dir_path"), optional=True)

TOOLS: dict[str, dict[str, Tool]] = {
    "claude": {
        "Bash": _shell(),
        "Monitor": Tool("shell", ("command",), optional=True),
        "Write": _WRITE,
        "Edit": _WRITE,
        "MultiEdit": _WRITE,
        "NotebookEdit": Tool("writes", ("notebook_path",)),
        "Read": _READ,
        "Grep": _SEARCH,
    },
    "codex": {"Bash": _shell("workdir"), "apply_patch": Tool("patch", ("command", "input", "patch"))},
    "gemini": {
        "run_shell_command": _shell("dir_path"),
        "write_file": _WRITE,
        "replace": _WRITE,
        "read_file": _READ,
        "read_many_files": Tool("reads", ("include", "paths"), optional=True, takes_globs=True),
        "grep_search": _SEARCH,
    },
    "cursor": {
        "Shell": _shell("working_directory"),
        "Write": _WRITE,
        "Delete": Tool("deletes", _PATH),
        "Read": _READ,
        "Grep": Tool("reads", _PATH, optional=True),
    },
    "dsh": {
        "bash": _shell("workdir"),
        "pwsh": _shell("workdir"),
        "write": _WRITE,
        "edit": _WRITE,
        "str_replace_editor": Tool("editor", _PATH),
        "read": _READ,
        "grep": _SEARCH,
    },
    "opencode": {
        "bash": _shell("workdir"),
        "shell": _shell("workdir"),
        "write": _WRITE,
        "edit": _WRITE,
        "multiedit": _WRITE,
        "apply_patch": Tool("patch", ("patchText",)),
        "patch": Tool("patch", ("patchText",)),
        "read": _READ,
        "grep": _SEARCH,
    },
    "pi": {"bash": _shell(), "write": _WRITE, "edit": _WRITE, "read": _READ, "grep": _SEARCH},
}


def call_of(agent: str, name: str, arguments: object, cwd: str) -> ToolCall | None:
    """Reads a tool's arguments. Returns None for a tool that guardfs does not judge."""
    # DSH's bridge reads Claude Code's settings, so either's hook can get `Bash` or `bash`.
    tool = next((tool for known, tool in TOOLS[agent].items() if known.lower() == name.lower()), None)
    if tool is None:
        return None
    if not isinstance(arguments, dict):
        raise ProtocolError(tr("The arguments of {tool} must be a JSON object.", tool=name))
    values = [text for key in tool.keys if arguments.get(key) is not None for text in _texts(key, arguments[key], tool)]
    if not values:
        if tool.optional:
            return None
        raise ProtocolError(tr('{tool} came with no "{key}".', tool=name, key=tool.keys[0]))
    if tool.kind == "shell":
        folder = _texts(tool.folder_key, arguments.get(tool.folder_key) or ".", tool)[0]
        return ToolCall(name, os.path.normpath(os.path.join(cwd, os.path.expanduser(folder))), values[0])
    if tool.kind == "patch":
        return _patch_call(name, cwd, values[0])
    paths = tuple(dict.fromkeys(spelling for value in values for spelling in _spellings(agent, value)))
    if tool.takes_globs:
        paths += tuple(
            os.path.dirname(re.split(r"[*?[{]", path)[0]) or "." for path in paths if set(path) & set("*?[{")
        )
    if tool.kind == "reads" or (tool.kind == "editor" and arguments.get("command") == "view"):
        return ToolCall(name, cwd, reads=paths)
    if tool.kind == "deletes":
        return ToolCall(name, cwd, deletes=paths)
    return ToolCall(name, cwd, writes=paths, preview=_bounded(_changed_lines(arguments)))


def _texts(key: str, value: object, tool: Tool) -> list[str]:
    values: list[Any] = value if isinstance(value, list) and tool.kind == "reads" else [value]
    if not all(isinstance(each, str) for each in values):
        raise ProtocolError(tr('"{key}" must be a string.', key=key))
    return [each for each in values if each or tool.kind == "shell"]


def _spellings(agent: str, path: str) -> list[str]:
    """The path as the agent's tool will read it. Where that is not known, both ways."""
    if agent != "pi":
        return [_from_home(path), _from_home(path.strip() or path)]
    path = path.translate(_UNICODE_SPACES).removeprefix("@") or "."
    if path.startswith("file://"):
        from urllib.parse import unquote, urlsplit

        return [unquote(urlsplit(path).path) or "/"]
    return [_from_home(path)]


def _from_home(path: str) -> str:
    return os.path.expanduser(path) if path == "~" or path.startswith("~/") else path


def _patch_call(name: str, cwd: str, patch: str) -> ToolCall:
    from guardfs.commands.patches import written_and_deleted

    writes, deletes = written_and_deleted(patch)
    if not writes and not deletes:
        raise ProtocolError(tr("The patch names no file. Start each part with `*** Add File:` or the like."))
    preview = _bounded(iter(patch[:_MAX_PREVIEW_CHARACTERS].splitlines()))
    return ToolCall(name, cwd, writes=tuple(writes), deletes=tuple(deletes), preview=preview)


def _changed_lines(arguments: Message) -> Iterator[str]:
    edits: Any = arguments.get("edits")
    for edit in edits if isinstance(edits, list) else [arguments]:
        for sign, keys in (("-", _OLD_TEXT), ("+", _NEW_TEXT)):
            for text in (edit.get(key) for key in keys if isinstance(edit, dict)):
                if isinstance(text, str):
                    yield from (sign + line for line in text[:_MAX_PREVIEW_CHARACTERS].splitlines())


def _bounded(lines: Iterator[str]) -> str:
    text = "\n".join(line for _, line in zip(range(MAX_PREVIEW_LINES), lines, strict=False))
    is_cut = len(text) >= _MAX_PREVIEW_CHARACTERS or next(lines, None) is not None
    return text[:_MAX_PREVIEW_CHARACTERS] + "\n…" if is_cut else text
