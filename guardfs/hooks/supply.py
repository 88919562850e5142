"""Gives an agent guardfs's hook for one run, and changes none of its settings.

The hook has two halves. Before a tool writes a file, it asks, so that a refusal becomes the tool's result, and before
one reads, it keeps it from the agent's login. After any tool, it tells the model what was refused meanwhile. Shell
commands are left to the exec gate and the overlay, which see what a command really does and so ask less often than a
reading of its text would.
"""

import json
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from guardfs.base import places
from guardfs.base.language import tr
from guardfs.base.paths import lineage
from guardfs.base.wire import Message
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.core.sandbox.streams import INSIDE_DIR
from guardfs.hooks.agent_folders import SUPPLIED_HOOK_SECONDS, folder_of, own_program, plugin_text, timeout_unit
from guardfs.hooks.tools import TOOLS

FOLDER_NAME = "hooks"  # in the run's scratch folder
REFUSED_FLAG = "refused"  # exists while there is a refusal that the model has not heard of
INSIDE = f"{INSIDE_DIR}/{FOLDER_NAME}"
_DESCRIPTION = "Tells the model what guardfs refused, and why."
_OPENCODE_CODE = ("package.json", "plugin", "plugins", "tool", "tools")


@dataclass
class Supply:
    """What makes one agent load the hook."""

    files: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    extensions: str | None = None  # a folder that the agent searches, where the files must appear too
    stand_ins: dict[str, str] = field(
        default_factory=dict
    )  # for a path in the sandbox, the one of `files` to mount there
    notices: list[str] = field(default_factory=list)


def supply_for(agent: str | None, exec_gate: bool, environment: dict[str, str]) -> Supply:
    """The hook's files and settings for an agent. `environment` is the one that it would otherwise start with."""
    if agent not in _SUPPLIERS:
        return Supply()
    tools = [name for name, tool in TOOLS[agent].items() if not (exec_gate and tool.kind == "shell")]
    return _SUPPLIERS[agent](tools, environment)


def mount(supply: Supply, scratch: str, plan: MountPlan) -> None:
    """Writes the files into the run's scratch folder, and shows them read-only in the sandbox."""
    if not supply.files:
        return
    folder = os.path.join(scratch, FOLDER_NAME)
    for name, text in supply.files.items():
        os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
        with open(path, "wb") as file:
            file.write(os.fsencode(text))
    plan.add(Kind.READ_ONLY, INSIDE, folder)
    for place, name in supply.stand_ins.items():
        if plan.mount_at(place).kind is Kind.OVERLAY and (_could_be_a_folder(place) or _is_plain_file(place)):
            plan.add(Kind.READ_ONLY, place, os.path.join(folder, name))
    if supply.extensions is not None:
        place = os.path.join(os.path.realpath(supply.extensions), places.SUPPLIED_EXTENSION)
        # Only the overlay can show a mount point that the host lacks.
        if plan.mount_at(place).kind is Kind.OVERLAY and _could_be_a_folder(place):
            plan.add(Kind.READ_ONLY, place, folder)
        else:
            supply.notices.append(_left_out(tr("{folder} is not a guarded folder", folder=supply.extensions)))


def _could_be_a_folder(path: str) -> bool:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return os.path.isdir(path) and not os.path.islink(path)


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _left_out(cause: str) -> str:
    return tr("The agent gets no hook for this run, so its model may not learn of a refusal: {cause}.", cause=cause)


def _command(agent: str) -> list[str]:
    return [*own_program(), "hook", agent, "--supplied"]


def _scripts(agent: str) -> dict[str, str]:
    """The two halves of the hook. The second starts Python only if the flag file says that there is a refusal."""
    hook = f"exec {shlex.join(_command(agent))}\n"
    return {"before": hook, "after": f"test -e {INSIDE}/{REFUSED_FLAG} || exec cat >/dev/null\n{hook}"}


def _group(agent: str, script: str, tools: Sequence[str] = (), **settings: object) -> Message:
    """One entry in the format that Claude Code, Codex and Gemini CLI share. With no tools it is for all."""
    timeout = SUPPLIED_HOOK_SECONDS * timeout_unit(agent)
    hook = {"type": "command", "command": f"/bin/sh {INSIDE}/{script}", "timeout": timeout, **settings}
    return {"matcher": "|".join(tools), "hooks": [hook]} if tools else {"hooks": [hook]}


def _plugin(agent: str, tools: Sequence[str]) -> str:
    settings = {"tools": tools, "refused": f"{INSIDE}/{REFUSED_FLAG}"}
    return plugin_text(agent, own_program()).replace("SUPPLIED = null", f"SUPPLIED = {json.dumps(settings)}", 1)


def _for_claude(tools: Sequence[str], environment: dict[str, str]) -> Supply:
    before, after = _group("claude", "before", tools, onFailure="block"), _group("claude", "after")
    hooks = {"PreToolUse": [before], "PostToolUse": [after], "PostToolUseFailure": [after]}
    files = {
        ".claude-plugin/plugin.json": json.dumps({"name": places.SUPPLIED_EXTENSION, "description": _DESCRIPTION}),
        "hooks/hooks.json": json.dumps({"hooks": hooks}),
    }
    folders = filter(None, (environment.get("CLAUDE_CODE_PLUGIN_DIRS"), INSIDE))
    return Supply(files | _scripts("claude"), {"CLAUDE_CODE_PLUGIN_DIRS": ":".join(folders)})


def _for_codex(tools: Sequence[str], environment: dict[str, str]) -> Supply:
    """Codex runs only hooks whose hash is marked as trusted. Trusting these two leaves all others as they were."""
    import hashlib

    groups = {
        ("PreToolUse", "pre_tool_use"): _group("codex", "before", tools, **{"async": False}),
        ("PostToolUse", "post_tool_use"): _group("codex", "after", (), **{"async": False}),
    }
    flags, trusted = [], {}
    for (event, label), group in groups.items():
        identity = json.dumps({"event_name": label, **group}, sort_keys=True, separators=(",", ":"))
        digest = hashlib.sha256(identity.encode()).hexdigest()
        trusted[f"/<session-flags>/config.toml:{label}:0:0"] = {"trusted_hash": f"sha256:{digest}"}
        flags += ["-c", f"hooks.{event}={_toml([group])}"]
    return Supply(_scripts("codex"), flags=[*flags, "-c", f"hooks.state={_toml(trusted)}"])


def _toml(value: Any) -> str:
    """An inline TOML value. For ASCII text it differs from JSON only in its separator."""
    return json.dumps(value, separators=(",", "="))


def _for_gemini(tools: Sequence[str], environment: dict[str, str]) -> Supply:
    """Supplies an extension, because Gemini CLI takes further settings only from a file that root owns."""
    before, after = _group("gemini", "before", tools, name="guardfs"), _group("gemini", "after", name="guardfs")
    manifest = {"name": places.SUPPLIED_EXTENSION, "version": "1.0.0", "description": _DESCRIPTION}
    files = {
        "gemini-extension.json": json.dumps(manifest),
        "hooks/hooks.json": json.dumps({"hooks": {"BeforeTool": [before], "AfterTool": [after]}}),
    }
    return Supply(files | _scripts("gemini"), extensions=os.path.join(folder_of("gemini"), "extensions"))


def _for_pi(tools: Sequence[str], environment: dict[str, str]) -> Supply:
    return Supply({"index.ts": _plugin("pi", tools)}, extensions=os.path.join(folder_of("pi"), "extensions"))


def _for_opencode(tools: Sequence[str], environment: dict[str, str]) -> Supply:
    # Version 2 hands its tools to a background service, unless that service's settings say this.
    # Should it miss them, it cannot read the service's password, and stops.
    files = {"service.json": json.dumps({"disabled": True})}
    stand_ins = {os.path.join(os.path.realpath(folder_of("opencode")), "service.json"): "service.json"}
    try:
        settings = json.loads(environment.get("OPENCODE_CONFIG_CONTENT") or "{}")
        key = "plugins" if "plugins" in settings else "plugin"  # version 2 reads either
        settings[key] = [*settings.get(key, ()), f"file://{INSIDE}"]
    except (ValueError, TypeError, AttributeError, RecursionError):
        notice = _left_out(tr("OPENCODE_CONFIG_CONTENT is not a plain JSON object"))
        return Supply(files, stand_ins=stand_ins, notices=[notice])
    manifest = {"name": places.SUPPLIED_EXTENSION, "type": "module", "main": "index.js"}
    files |= {"index.js": _plugin("opencode", tools), "package.json": json.dumps(manifest)}
    # Before it loads any plugin, version 1 waits for an install of its plugin library into each settings folder.
    # This plugin needs no library, and these two make a folder look as if it had one.
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    files |= {"library/package-lock.json": json.dumps(lock), "library/node_modules/.keep": ""}
    stand_ins |= {
        path: f"library/{name}"
        for folder in _opencode_folders()
        for name in ("package-lock.json", "node_modules")
        if not os.path.lexists(path := os.path.join(os.path.realpath(folder), name))
    }
    return Supply(files, {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)}, stand_ins=stand_ins)


def _opencode_folders() -> Iterator[str]:
    """opencode's settings folders. A project's is left out if it holds code, which may need the plugin library."""
    yield os.path.join(places.xdg_dir("XDG_CONFIG_HOME", ".config"), "opencode")
    yield folder_of("opencode")
    if os.path.isdir(own := os.path.join(places.home(), ".opencode")):
        yield own
    for project in reversed(list(lineage(os.getcwd()))):
        folder = os.path.join(project, ".opencode")
        if os.path.isdir(folder) and not any(os.path.exists(f"{folder}/{name}") for name in _OPENCODE_CODE):
            yield folder


_SUPPLIERS: dict[str, Callable[[Sequence[str], dict[str, str]], Supply]] = {
    "claude": _for_claude,
    "codex": _for_codex,
    "gemini": _for_gemini,
    "opencode": _for_opencode,
    "pi": _for_pi,
}
