"""Puts text that was worded earlier, in a question or in the log, into the page's language.

It finds the template that the text was made from. The values in it stay as they are, and so does unknown text.
"""

import re
from functools import cache, lru_cache
from string import Formatter
from typing import NamedTuple

from guardfs.base.language import catalogue, language

_MAX_LENGTH = 2000
_WORDED_FIELDS = ("reason", "cause", "effect", "parts", "kind", "remedy")  # these hold guardfs's own words


class _Template(NamedTuple):
    literals: list[str]
    fields: list[str]
    translation: str


def retranslated(text: str) -> str:
    is_foreign = language() == "zh" or not text.isascii()
    return _retranslated(text, language()) if is_foreign and 0 < len(text) <= _MAX_LENGTH else text


@lru_cache(maxsize=4096)
def _retranslated(text: str, code: str) -> str:
    exact, templates = _tables(code)
    if text in exact:
        return exact[text]
    for separator in (r"(?<=\.) |(?<=。) ?(?=.)", "; "):
        if len(parts := re.split(separator, text)) > 1:
            whole = _filled(text, templates, code)
            apart = [_retranslated(part, code) for part in parts]
            if all(one != other for one, other in zip(apart, parts, strict=True)) or (not whole and apart != parts):
                return ("; " if separator == "; " else " ").join(apart)
    return _filled(text, templates, code) or text


def _filled(text: str, templates: list[_Template], code: str) -> str | None:
    """The template whose words begin first wins, so that words inside a path or a command cannot choose it."""
    matches = [(values, each) for each in templates if (values := _values(text, each.literals))]
    if not matches:
        return None
    values, best = min(
        matches, key=lambda pair: (0 if pair[1].literals[0] else len(pair[0][0]), -sum(map(len, pair[1].literals)))
    )
    named = zip(best.fields, values, strict=True)
    return best.translation.format_map(
        {name: _retranslated(value, code) if name in _WORDED_FIELDS else value for name, value in named}
    )


def _values(text: str, literals: list[str]) -> list[str]:
    """What stands between the literals, or nothing if the text does not fit."""
    first, *inner, last = literals
    if not text.startswith(first) or not text[len(first) :].endswith(last):
        return []
    values, rest = [], text[len(first) : len(text) - len(last)]
    for literal in inner:
        if not literal or literal not in rest:
            return []
        value, _, rest = rest.partition(literal)
        values.append(value)
    return [*values, rest]


@cache
def _tables(code: str) -> tuple[dict[str, str], list[_Template]]:
    exact, templates = {}, []
    for pair in catalogue().items():
        source, translation = pair if code == "zh" else pair[::-1]
        pieces = [*Formatter().parse(source)] if _fields(source) == _fields(translation) != set() else []
        if not pieces:
            exact[source] = translation
            continue
        fields = [name for _, name, _, _ in pieces if name]
        literals = [literal for literal, *_ in pieces] + [""] * bool(pieces[-1][1])
        is_recognisable = any(map(str.isalpha, "".join(literals))) or "effect" in fields
        if len(literals) == len(fields) + 1 and is_recognisable:
            templates.append(_Template(literals, fields, translation))
    return exact, templates


def _fields(template: str) -> set[str]:
    return set(re.findall(r"\{(\w+)\}", template))
