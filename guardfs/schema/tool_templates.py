"""Fills in a declared tool's argv for one call. docs/mcp.md describes the template."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from guardfs.base.errors import UsageError
from guardfs.base.language import tr

DEFAULT_TIMEOUT = 60
PARAMETER_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PLACEHOLDER = rf"\{{(\{{{PARAMETER_NAME}\}})\}}|\{{({PARAMETER_NAME})\}}"  # {{name}} is the literal text {name}


def placeholders(word: str) -> list[str]:
    return [match[2] for match in re.finditer(_PLACEHOLDER, word) if match[2]]


def fixed_words(tool: dict[str, Any]) -> tuple[str, ...]:
    """How every call of the tool starts."""
    return tuple(_filled(word, "") for word in takewhile(lambda word: not placeholders(word), tool["argv"]))


def is_required(parameter: dict[str, Any]) -> bool:
    return bool(parameter.get("required", "flag" not in parameter))


def command_for(tool: dict[str, Any], arguments: Mapping[str, Any]) -> list[str]:
    """`arguments` have the declared types. A word whose parameter is not among them is left out."""
    argv: list[str] = []
    options_ended = False
    for word in tool["argv"]:
        if names := placeholders(word):
            [name] = names
            if name in arguments:
                argv += _words(word, name, tool["parameters"][name], arguments[name], options_ended)
        else:
            argv.append(_filled(word, ""))
            options_ended = options_ended or word == "--"
    return argv


def _words(word: str, name: str, parameter: dict[str, Any], value: Any, options_ended: bool) -> list[str]:
    flag = [parameter["flag"]] if "flag" in parameter else []
    if parameter.get("type") == "boolean":
        return (flag if value else []) if flag else [_filled(word, str(value).lower())]
    if parameter.get("type") == "integer":
        value = int(value)  # JSON Schema takes 2.0 for an integer
    words = []
    for text in map(str, value if isinstance(value, list) else [value]):
        filled = _filled(word, text)
        if "\0" in text:
            raise UsageError(tr("`{name}` holds a NUL character, which no program can be given. Remove it.", name=name))
        if filled.startswith("-") and not (word.startswith("-") or options_ended or "choices" in parameter):
            raise UsageError(
                tr(
                    "`{name}` starts with a dash, so the program could take it for an option. "
                    "Reword it, or put ./ before a file's name.",
                    name=name,
                )
            )
        words += [*flag, filled]
    return words


def _filled(word: str, text: str) -> str:
    return re.sub(_PLACEHOLDER, lambda match: match[1] or text, word)
