"""Where each agent keeps its settings, and what they say about guardfs's hook."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from guardfs.base import places
from guardfs.base.files import read_regular_file
from guardfs.base.wire import Message

MAX_SETTINGS_BYTES = 64 << 20
SUPPLIED_HOOK_SECONDS = 14 * 24 * 3600  # the guard's own time-out comes first; Node's timers end at 24 days
PLUGINS = {"pi": "pi.ts", "opencode": "opencode.js"}  # the agents whose hook is a plugin, with its source
_MARGIN_SECONDS = 8
_BARE_HOOK = r"""(?:[^\s'";&|]|'[^']*'|"[^"]*")+(?: -I -m guardfs)? hook \w+\s*"""


class Layout(NamedTuple):
    """Where one agent keeps its settings."""

    variable: str  # the one that moves its folder
    folder: str
    hook_files: tuple[str, ...]  # `guardfs install` writes the first
    mcp_servers: tuple[str, str] | None  # the file in its folder, and the key of the table in that file
    hook_seconds: int = 0  # a hook's default time-out. Cursor documents none, so its figure is from its examples.


LAYOUTS = {
    "claude": Layout("CLAUDE_CONFIG_DIR", ".claude", ("settings.json", "settings.local.json"), None, 600),
    "codex": Layout("CODEX_HOME", ".codex", ("hooks.json", "config.toml"), ("config.toml", "mcp_servers"), 600),
    "gemini": Layout("GEMINI_CLI_HOME", ".gemini", ("settings.json",), ("settings.json", "mcpServers"), 60),
    "cursor": Layout("", ".cursor", ("hooks.json",), ("mcp.json", "mcpServers"), 30),
    "dsh": Layout("DSH_HOME", ".dsh", ("guardfs-hooks.json",), None, 600),
    "pi": Layout("PI_CODING_AGENT_DIR", ".pi/agent", ("extensions/guardfs.ts",), ("mcp.json", "mcpServers")),
    "opencode": Layout("OPENCODE_CONFIG_DIR", "opencode", ("plugins/guardfs.js",), ("opencode.json", "mcp")),
}


def folder_of(agent: str) -> str:
    variable, folder, *_ = LAYOUTS[agent]
    if agent == "gemini":  # Its variable stands for the home.
        return os.path.join(places.xdg_dir(variable, ""), folder)
    if agent == "opencode":
        folder = os.path.join(places.xdg_dir("XDG_CONFIG_HOME", ".config"), folder)
    return places.xdg_dir(variable, folder)


def hook_file(agent: str) -> str:
    return os.path.join(folder_of(agent), LAYOUTS[agent].hook_files[0])


def timeout_unit(agent: str) -> int:
    """How many of the settings' units make a second."""
    return 1000 if agent == "gemini" else 1


def own_program() -> list[str]:
    """The command that starts guardfs: a full path, since PATH may lead into the workspace. Links stay unresolved."""
    for script in (sys.argv[0], os.path.join(os.path.dirname(sys.executable), "guardfs")):
        if os.path.basename(script) == "guardfs" and os.path.isfile(script) and os.access(script, os.X_OK):
            return [os.path.abspath(script)]
    return [sys.executable, "-I", "-m", "guardfs"]


def plugin_text(agent: str, program: Sequence[str]) -> str:
    with open(os.path.join(os.path.dirname(__file__), "plugins", PLUGINS[agent]), encoding="utf-8") as source:
        return source.read().replace('["guardfs"]', json.dumps(program), 1)


def is_own_hook(entry: object) -> bool:
    command = entry.get("command") if isinstance(entry, dict) else None
    return isinstance(command, str) and re.search(r"""(?:^|[/\s])guardfs['"]? hook \w+\s*$""", command) is not None


def is_only_own_hook(entry: object) -> bool:
    """Whether an entry runs the hook and nothing else. A command that the user built around it is theirs."""
    return isinstance(entry, dict) and is_own_hook(entry) and re.fullmatch(_BARE_HOOK, entry["command"]) is not None


def configured_hooks(agent: str, projects: Sequence[str] = ()) -> Iterator[Message]:
    """guardfs's entries in the user's settings and the projects'."""
    import tomllib

    for folder in (folder_of(agent), *(os.path.join(project, f".{agent}") for project in projects)):
        for name in LAYOUTS[agent].hook_files:
            with suppress(OSError, ValueError, RecursionError):
                text = read_regular_file(os.path.join(folder, name), MAX_SETTINGS_BYTES).decode("utf-8-sig")
                yield from own_hooks(tomllib.loads(text) if name.endswith(".toml") else json.loads(text))


def patience(agent: str, projects: Sequence[str]) -> float | None:
    """The seconds that a hook may wait for a person. Most agents run the call when a hook outlasts its time-out."""
    if not (default := LAYOUTS[agent].hook_seconds):
        return None
    written = [entry.get("timeout") for entry in configured_hooks(agent, projects)]
    limits = [each / timeout_unit(agent) if isinstance(each, int | float) and each > 0 else default for each in written]
    limit = min(limits, default=default)
    return max(limit - _MARGIN_SECONDS, limit / 2)


def own_hooks(value: object) -> Iterator[Message]:
    if isinstance(value, dict) and is_own_hook(value):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from own_hooks(each)
