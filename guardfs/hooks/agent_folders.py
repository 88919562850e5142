"""Where each agent keeps its settings, and what they say about guardfs's hook."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from guardfs.base import places
from guardfs.base.files import read_regular_file
from guardfs.base.wire import Message

MAX_SETTINGS_BYTES = 64 << 20
SUPPLIED_HOOK_SECONDS = 14 * 24 * 3600  # the guard's own time-out comes first; Node's timers end at 24 days
# Each plugin's source, and its place in the agent's folder.
PLUGINS = {"pi": ("pi.ts", "extensions/guardfs.ts"), "opencode": ("opencode.js", "plugins/guardfs.js")}
_FOLDERS = {
    "claude": ("CLAUDE_CONFIG_DIR", ".claude"),
    "codex": ("CODEX_HOME", ".codex"),
    "cursor": ("", ".cursor"),
    "dsh": ("DSH_HOME", ".dsh"),
    "pi": ("PI_CODING_AGENT_DIR", ".pi/agent"),
}
# The first is the one that `guardfs install` writes.
_HOOK_FILES = {
    "claude": ("settings.json", "settings.local.json"),
    "codex": ("hooks.json", "config.toml"),
    "gemini": ("settings.json",),
    "cursor": ("hooks.json",),
    "dsh": ("guardfs-hooks.json",),
}
# Cursor does not document its own, so this is the figure in its examples.
_DEFAULT_SECONDS = {"claude": 600, "codex": 600, "gemini": 60, "cursor": 30, "dsh": 600}
_MARGIN_SECONDS = 8
_BARE_HOOK = r"""(?:[^\s'";&|]|'[^']*'|"[^"]*")+(?: -I -m guardfs)? hook \w+\s*"""


def folder_of(agent: str) -> str:
    if agent == "gemini":
        return os.path.join(places.xdg_dir("GEMINI_CLI_HOME", ""), ".gemini")
    if agent == "opencode":
        usual = os.path.join(places.xdg_dir("XDG_CONFIG_HOME", ".config"), "opencode")
        return places.xdg_dir("OPENCODE_CONFIG_DIR", usual)
    return places.xdg_dir(*_FOLDERS[agent])


def hook_file(agent: str) -> str:
    return os.path.join(folder_of(agent), _HOOK_FILES[agent][0])


def timeout_unit(agent: str) -> int:
    """How many of the settings' units make a second."""
    return 1000 if agent == "gemini" else 1


def own_program() -> list[str]:
    """A full path, since an agent's PATH may start in the workspace. A link is kept: it outlasts upgrades."""
    for script in (sys.argv[0], os.path.join(os.path.dirname(sys.executable), "guardfs")):
        if os.path.basename(script) == "guardfs" and os.path.isfile(script) and os.access(script, os.X_OK):
            return [os.path.abspath(script)]
    return [sys.executable, "-I", "-m", "guardfs"]


def plugin_text(agent: str, program: Sequence[str]) -> str:
    with open(os.path.join(os.path.dirname(__file__), "plugins", PLUGINS[agent][0]), encoding="utf-8") as source:
        return source.read().replace('["guardfs"]', json.dumps(program), 1)


def is_own_hook(entry: object) -> bool:
    command = entry.get("command") if isinstance(entry, dict) else None
    return isinstance(command, str) and re.search(r"""(?:^|[/\s])guardfs['"]? hook \w+\s*$""", command) is not None


def is_only_own_hook(entry: object) -> bool:
    """False for a command that the user has built around the hook, which is theirs to change."""
    return isinstance(entry, dict) and is_own_hook(entry) and re.fullmatch(_BARE_HOOK, entry["command"]) is not None


def configured_hooks(agent: str, projects: Sequence[str] = ()) -> Iterator[Message]:
    """guardfs's entries in the user's settings and the projects'."""
    import tomllib

    for folder in (folder_of(agent), *(os.path.join(project, f".{agent}") for project in projects)):
        for name in _HOOK_FILES.get(agent, ()):
            with suppress(OSError, ValueError, RecursionError):
                text = read_regular_file(os.path.join(folder, name), MAX_SETTINGS_BYTES).decode("utf-8-sig")
                yield from own_hooks(tomllib.loads(text) if name.endswith(".toml") else json.loads(text))


def patience(agent: str, projects: Sequence[str]) -> float | None:
    """The seconds that a hook may wait for a person. Most agents run the call when a hook outlasts its time-out."""
    if agent not in _DEFAULT_SECONDS:
        return None
    default = _DEFAULT_SECONDS[agent]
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
