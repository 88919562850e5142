"""Recognises the agent that a command line starts."""

import os
from collections.abc import Sequence

from guardfs.base.language import tr
from guardfs.base.text import printable, say
from guardfs.core.policy.loading import profile_names
from guardfs.hints.sdk_scripts import sdk_script

_PACKAGES = {
    "@anthropic-ai/claude-code": "claude",
    "@openai/codex": "codex",
    "@google/gemini-cli": "gemini",
    "@earendil-works/pi-coding-agent": "pi",
    "@mariozechner/pi-coding-agent": "pi",
    "opencode-ai": "opencode",
    "@opencode/cli": "opencode",
    "@qwen-code/qwen-code": "qwen",
    "@github/copilot": "copilot",
    "cline": "cline",
    "aider-chat": "aider",
}
_OTHER_NAMES = {"opencode2": "opencode"}
LAUNCHERS = frozenset({"env", "node", "nodejs", "bun", "npx", "bunx", "pnpx", "npm", "pnpm", "yarn", "exec", "dlx"})
PYTHON_LAUNCHERS = frozenset({"python", "python3", "uvx"})


def profile_for(command: Sequence[str]) -> str | None:
    if found := find_agent(command):
        return found[0]
    if script := sdk_script(command):
        # A file's content has chosen it, and not the person's own words, so they are told.
        say(tr("{path} imports the Claude Agent SDK, so this run has the profile claude.", path=printable(script)))
        return "claude"
    return None


def find_agent(command: Sequence[str]) -> tuple[str, int] | None:
    """The agent that a command starts, and the position of the word that names it.

    It is known by its program or its npm package, also behind a plain launcher such as `npx -y`.
    """
    for position, word in enumerate(command):
        name = os.path.basename(word)
        if name in LAUNCHERS | PYTHON_LAUNCHERS or word.startswith("-") or "=" in word.partition("/")[0]:
            continue
        if not name.startswith("aider") and not PYTHON_LAUNCHERS.isdisjoint(map(os.path.basename, command[:position])):
            break  # the other agents are no Python programs, so `python -m pi` is something else
        if (name := _OTHER_NAMES.get(name, name)) in profile_names():
            return name, position
        for package, profile in _PACKAGES.items():
            if f"{word}@".startswith(f"{package}@") or f"/node_modules/{package}" in f"/{word}":
                return profile, position
        break
    return None
