"""Recognises a script that is built on the Claude Agent SDK, which starts Claude Code as a child."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from guardfs.base.files import read_regular_file

_MAX_SCRIPT_BYTES = 1 << 20
_RUNNERS = frozenset({"env", "uv", "poetry", "pdm", "run", "python", "node", "nodejs", "bun", "npx", "tsx"})
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts")
_IMPORT = (
    rb"(?m)^(\xef\xbb\xbf)?[ \t]*(from|import) +claude_agent_sdk\b"
    rb"""|\b(from |require\(|import\()["']@anthropic-ai/claude-agent-sdk["']"""
)


def sdk_script(command: Sequence[str]) -> str | None:
    """The script that a command runs, if that file itself imports the SDK."""
    for before, word in zip(("", *command), command, strict=False):
        if before == "-m" or word.endswith(_SCRIPT_SUFFIXES):
            module = word.replace(".", "/")
            paths = (f"{module}.py", f"{module}/__main__.py") if before == "-m" else (word,)
            return next(filter(_imports_sdk, paths), None)
        is_setting = word.startswith("-") or "=" in word.partition("/")[0]
        if not is_setting and os.path.basename(word).rstrip("0123456789.") not in _RUNNERS:
            break
    return None


def _imports_sdk(path: str) -> bool:
    with suppress(OSError):
        return bool(re.search(_IMPORT, read_regular_file(os.path.realpath(path), _MAX_SCRIPT_BYTES)))
    return False
