"""The shipped agent profiles, and which of them a command line starts."""

import os
from collections.abc import Sequence

from guardfs.base import places

_PACKAGES = {
    "@anthropic-ai/claude-code": "claude",
    "@openai/codex": "codex",
    "@google/gemini-cli": "gemini",
    "@earendil-works/pi-coding-agent": "pi",
    "@mariozechner/pi-coding-agent": "pi",
    "opencode-ai": "opencode",
}
_LAUNCHERS = frozenset({"env", "node", "nodejs", "bun", "npx", "bunx", "pnpx", "npm", "pnpm", "yarn", "exec", "dlx"})


def profile_file(name: str) -> str:
    return os.path.join(places.shipped("policy"), "profiles", f"{name}.toml")


def profile_names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(os.path.dirname(profile_file(""))))


def profile_for(command: Sequence[str]) -> str | None:
    """By the program's name or its npm package, also behind a plain launcher such as `npx -y`."""
    for word in command:
        name = os.path.basename(word)
        if name in _LAUNCHERS or word.startswith("-") or "=" in word.partition("/")[0]:
            continue
        if name in profile_names():
            return name
        for package, profile in _PACKAGES.items():
            if f"{word}@".startswith(f"{package}@") or f"/node_modules/{package}" in f"/{word}":
                return profile
        break
    return None
