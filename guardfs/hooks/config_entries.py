"""guardfs's entries in each agent's settings. A `program` of None takes the entry out."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any, TypeVar

from guardfs.base import places
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.hooks.agent_folders import (
    LAYOUTS,
    folder_of,
    hook_file,
    is_only_own_hook,
    own_hooks,
    plugin_text,
    timeout_unit,
)
from guardfs.hooks.settings_files import Settings, SettingsFile
from guardfs.hooks.tools import TOOLS

Program = Sequence[str] | None
Container = TypeVar("Container", dict[str, Any], list[Any])

HOOK_SECONDS = 600
PLUGIN_MARK = "// Written by `guardfs install`."
_SERVER_VARIABLES = (
    places.ASK_SOCKET_VARIABLE,
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
)
_BRIDGE_START, _BRIDGE_END = "# guardfs: start\n", "# guardfs: end\n"


def mcp_place(agent: str) -> tuple[str, str] | None:
    """The file that lists an agent's MCP servers, and the key of their table."""
    if agent == "claude":
        return os.path.join(places.xdg_dir("CLAUDE_CONFIG_DIR", ""), ".claude.json"), "mcpServers"
    servers = LAYOUTS[agent].mcp_servers
    return servers and (os.path.join(folder_of(agent), servers[0]), servers[1])


def bridge_place() -> str:
    return os.path.join(folder_of("dsh"), "cordis.patch.yml")


def set_hook(settings: Settings, agent: str, program: Program) -> None:
    hooks = _child(settings, "hooks", {})
    had_hooks = bool(hooks)
    for event, wanted in _hook_entries(agent, program or ()).items():
        entries = _child(hooks, event, [])
        others = [kept for entry in entries if (kept := _without_own_hook(entry)) is not None]
        if program is None:
            _put(hooks, event, others, changed=others != entries)
        elif any(own_hooks(others)):
            continue  # the user runs it from a command of their own
        elif wanted not in entries or [entry for entry in entries if entry != wanted] != others:
            hooks[event] = [*others, wanted]
    if agent == "cursor" and program:
        settings.setdefault("version", 1)
    _put(settings, "hooks", hooks, changed=had_hooks or bool(hooks))
    if agent == "cursor" and had_hooks and settings == {"version": 1}:
        settings.clear()


def set_mcp_server(settings: Settings, agent: str, key: str, program: Program) -> None:
    servers = _child(settings, key, {})
    if program is not None:
        # What the user has added to the entry stays.
        servers["guardfs"] = {**_child(servers, "guardfs", {}), **_mcp_entry(agent, program)}
        settings.setdefault(key, servers)
    elif servers.pop("guardfs", None) is not None and not servers:
        del settings[key]


def set_plugin(file: SettingsFile, agent: str, program: Program) -> None:
    if file.text is not None and not file.text.startswith(PLUGIN_MARK):
        if program is not None:
            raise file.refusal(tr("guardfs did not write it, so move it away"))
    elif program is None:
        file.text = None
    else:
        file.text = plugin_text(agent, program)


def set_bridge(file: SettingsFile, program: Program) -> None:
    """Adds or removes the row that loads DSH's hook bridge. The YAML may hold code, so it is edited as text."""
    text = file.text or ""
    rest = re.sub(f"(?s){_BRIDGE_START}.*?{_BRIDGE_END}", "", text)
    rows = [line for line in rest.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    if program is None:
        if rest != text:
            file.text = rest if rows else f"{rest}[]\n" if rest.strip() or os.path.islink(file.path) else None
        return
    if rows == ["[]"]:
        rest = re.sub(r"(?m)^\[\]\n?", "", rest)
    elif rows and not (rows[0].startswith("-") and all(re.match(r"-( |$)| ", row) for row in rows)):
        raise file.refusal(tr("it is not a YAML list with each row's dash at the start of a line"))
    row = (
        f"{_BRIDGE_START}- insert:\n    - id: guardfs\n      name: '@deepseek-ai/dsh-hooks-claude-code'\n"
        f"      config:\n        configPath: {json.dumps(hook_file('dsh'), ensure_ascii=False)}\n{_BRIDGE_END}"
    )
    if row not in text:
        file.text = (rest if rest.endswith("\n") or not rest else rest + "\n") + row


def _hook_entries(agent: str, program: Sequence[str]) -> dict[str, Message]:
    hook = {"command": shlex.join([*program, "hook", agent]), "timeout": HOOK_SECONDS * timeout_unit(agent)}
    if agent == "cursor":
        hook["failClosed"] = True
        file_tools = "|".join(name for name, tool in TOOLS[agent].items() if tool.kind != "shell")
        return {"beforeShellExecution": hook, "preToolUse": {**hook, "matcher": file_tools}}
    if agent == "claude":
        hook["onFailure"] = "block"
    group = {"matcher": "|".join(TOOLS[agent]), "hooks": [{"type": "command", **hook}]}
    return {"BeforeTool" if agent == "gemini" else "PreToolUse": group}


def _mcp_entry(agent: str, program: Sequence[str]) -> Message:
    if agent == "opencode":
        return {"type": "local", "command": [*program, "mcp"]}
    entry = {"command": program[0], "args": [*program[1:], "mcp"]}
    # Codex hands a server only the variables that it is told to.
    return {**entry, "env_vars": list(_SERVER_VARIABLES)} if agent == "codex" else entry


def _without_own_hook(entry: object) -> object | None:
    if isinstance(entry, dict) and isinstance(entry.get("hooks"), list) and any(map(is_only_own_hook, entry["hooks"])):
        others = [hook for hook in entry["hooks"] if not is_only_own_hook(hook)]
        return {**entry, "hooks": others} if others else None
    return None if is_only_own_hook(entry) else entry


def _child(table: Settings, key: str, empty: Container) -> Container:
    value = table.get(key)
    if value is None:
        return empty
    if not isinstance(value, type(empty)):
        if isinstance(empty, list):
            raise ValueError(tr('"{key}" is not a list', key=key))
        raise ValueError(tr('"{key}" is not a table of names', key=key))
    return value


def _put(table: Settings, key: str, value: object, changed: bool) -> None:
    if value:
        table[key] = value
    elif changed:
        del table[key]
