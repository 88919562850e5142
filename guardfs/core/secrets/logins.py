"""An agent's login file: where its tokens lie, which process gets them, and which saves would blank it.

Other programs ask before they read the file, the agent's file tools are refused, and no save may blank it.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from guardfs.base.tokens import Token
from guardfs.core.process.tree import Actor, Process

_SECRET_KEY = r"(?i:\w*(?:token|key|secret)|access|refresh)"
_MIN_LENGTH = 12
_INTERPRETERS = ("node", "nodejs", "bun", "deno")


def login_tokens(content: bytes) -> Iterator[Token]:
    """Refresh tokens have no known format, so the keys tell. In pi's file, a value with `!` is a command."""
    if re.fullmatch(rb"[0-9a-f:]{64,}", content):  # Gemini CLI encrypts it with a key that any program can derive
        yield Token(0, len(content))
    for found in re.finditer(rf'"{_SECRET_KEY}"\s*:\s*"([^"\s!\\][^"\s\\]{{{_MIN_LENGTH - 1},}})"'.encode(), content):
        yield Token(*found.span(1))


def is_blanked(old: bytes, new: bytes) -> bool:
    """Whether a save empties a token, only takes all of them out, or is not complete yet."""
    before, after = _values_in(old), _values_in(new)
    held = {key for key, is_set in before.items() if is_set and key and re.fullmatch(_SECRET_KEY, key[-1])}
    adds_nothing = not any(is_set and key not in before for key, is_set in after.items())
    is_emptied = any(not after.get(key, True) for key in held)
    return is_emptied or (bool(held) and held.isdisjoint(after) and adds_nothing)


def is_own_process(actor: Actor, programs: Collection[str], all_agents: Collection[str]) -> bool:
    """Whether the caller is one of these programs, and not a command that an agent ran under that name."""
    lineage = actor.lineage
    if not lineage or not _runs(lineage[0], programs):
        return False
    outermost = max(depth for depth, process in enumerate(lineage) if _runs(process, all_agents))
    is_orphan = lineage[-1].identity not in (actor.processes.first, *actor.processes.keepers.values())
    return not is_orphan and not any(map(actor.processes.began_as_shell, lineage[:outermost]))


def _runs(process: Process, programs: Collection[str]) -> bool:
    """By its name, or by the npm package that holds its script."""
    words = [word for word in (process.launch or process).argv if not word.startswith("-")]
    word = "".join(words[1:2] if words and os.path.basename(words[0]) in _INTERPRETERS else words[:1])
    stem = os.path.basename(word).lstrip(".").partition(".")[0]
    return stem in programs or any(f"/node_modules/{name}/" in word for name in programs)


def _values_in(content: bytes) -> dict[tuple[str, ...], bool]:
    """Each key of a JSON file, with whether its value is set."""

    def walk(path: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], bool]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from walk((*path, key), inner)
        else:
            yield path, bool(value)

    try:
        return dict(walk((), json.loads(content)))
    except (ValueError, RecursionError):
        return {}
