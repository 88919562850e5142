"""Puts guardfs into an agent's settings, takes it out, and says what is there."""

import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from guardfs.base import own_changes
from guardfs.base.errors import GuardfsError, UsageError
from guardfs.base.language import tr
from guardfs.hooks import config_entries
from guardfs.hooks.agent_folders import PLUGINS, configured_hooks, folder_of, hook_file, own_program
from guardfs.hooks.dialects import AGENTS
from guardfs.hooks.settings_files import SettingsFile


def install(agent: str, mcp: bool = False) -> list[str]:
    if mcp and config_entries.mcp_place(agent) is None:
        raise UsageError(tr("guardfs cannot add an MCP server to {agent}. Leave out --mcp.", agent=agent))
    lines = _apply(_edited_files(agent, own_program(), mcp or _has_mcp_server(agent)))
    return [*(lines or [tr("{agent} has guardfs already. Nothing changed.", agent=agent)]), *_steps_left(agent)]


def uninstall(agent: str) -> list[str]:
    lines = _apply(_edited_files(agent, None, _has_mcp_server(agent)))
    return lines or [tr("{agent} does not have guardfs. Nothing changed.", agent=agent)]


def installed_lines() -> list[str]:
    """One line for each agent that has guardfs."""
    lines = []
    for agent in AGENTS:
        programs = _hook_programs(agent)
        parts = [tr("hook in {path}", path=hook_file(agent))] if programs else []
        if _has_mcp_server(agent):
            parts.append(tr("MCP server"))
        parts += [
            tr("{program} is gone: run `guardfs install {agent}` again", program=program, agent=agent)
            for program in programs
            if shutil.which(os.path.expanduser(os.path.expandvars(program))) is None
        ]
        if parts:
            lines.append(f"{agent}: {', '.join(parts)}")
    return lines


def _edited_files(agent: str, program: config_entries.Program, mcp: bool) -> list[SettingsFile]:
    opened = cache(SettingsFile)  # Gemini keeps both entries in one file
    files = [opened(hook_file(agent))]
    if agent in PLUGINS:
        config_entries.set_plugin(files[0], agent, program)
    else:
        files[0].edit(partial(config_entries.set_hook, agent=agent, program=program))
    if agent == "dsh":
        files.append(opened(config_entries.bridge_place()))
        config_entries.set_bridge(files[-1], program)
    if mcp and (place := config_entries.mcp_place(agent)):
        files.append(opened(place[0]))
        files[-1].edit(partial(config_entries.set_mcp_server, agent=agent, key=place[1], program=program))
    return [file for file in dict.fromkeys(files) if file.changed]


def _apply(files: list[SettingsFile]) -> list[str]:
    own_changes.announce(os.path.realpath(file.path) for file in files)
    for file in files:
        file.check_writable()
    lines = []
    for file in files:
        file.save()
        if file.text is None:
            lines.append(tr("Removed {path}.", path=file.path))
        elif file.text.startswith(config_entries.PLUGIN_MARK):
            lines.append(tr("Wrote {path}, which runs {program}.", path=file.path, program=shlex.join(own_program())))
        else:
            lines += [tr("Changed {path}:", path=file.path), *(f"  {line.expandtabs(4)}" for line in file.diff())]
    return lines


def _steps_left(agent: str) -> Iterator[str]:
    if agent == "codex":
        yield tr("Left to you: open /hooks in Codex and trust this hook. Until then Codex skips it without a word.")
    elif agent == "dsh":
        yield tr("Left to you: see that DSH has its plugin @deepseek-ai/dsh-hooks-claude-code, then restart it.")
    else:
        yield tr("Left to you: restart {agent} if it is running.", agent=agent)
    if agent == "claude" and re.search(r'"disableAllHooks"\s*:\s*true', _text_of(hook_file(agent))):
        yield tr("Claude Code runs no hook while its settings have disableAllHooks. Remove that key.")
    if agent == "pi" and _has_workspace_guard():
        yield tr("Remove the workspace-guard extension from pi, or you will be asked twice.")
    if agent not in ("claude", "cursor", "pi"):
        yield tr("With no guard, questions go to `guardfs prompt`. While none is running, risky calls are denied.")


def _text_of(path: str) -> str:
    try:
        return SettingsFile(path).text or ""
    except GuardfsError:
        return ""


def _has_workspace_guard() -> bool:
    with suppress(OSError):
        if any("workspace-guard" in name for name in os.listdir(os.path.join(folder_of("pi"), "extensions"))):
            return True
    return "workspace-guard" in _text_of(os.path.join(folder_of("pi"), "settings.json"))


def _has_mcp_server(agent: str) -> bool:
    if (place := config_entries.mcp_place(agent)) is None:
        return False
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return "guardfs" in (tomllib.loads if place[0].endswith(".toml") else json.loads)(_text_of(place[0]))[place[1]]
    return False


def _hook_programs(agent: str) -> list[str]:
    with suppress(ValueError):
        if agent in PLUGINS:
            named = re.findall(r'^const GUARDFS = \[("(?:[^"\\]|\\.)*")', _text_of(hook_file(agent)), re.M)
            return [json.loads(text) for text in named]
        return list(dict.fromkeys(shlex.split(hook["command"])[0] for hook in configured_hooks(agent)))
    return []
