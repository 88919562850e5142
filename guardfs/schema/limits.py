"""Limits on a policy file, which may come with a cloned project. The error for each one names it."""

import fnmatch
import re
import time
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from glob import has_magic
from itertools import chain
from typing import Any

import bracex

from guardfs.base.errors import PolicyError
from guardfs.base.language import tr
from guardfs.schema.policy_file import MAX_EXPANSIONS

MAX_NESTING = 16  # brackets around a value, and parts of a key
MAX_WORD = 200  # a number, or a key without quotes
MAX_TEXT = 10_000
MAX_TABLES = 2000
MAX_VALUES = 30_000
MAX_BRACES = 32
MAX_NAME = 255
MAX_GLOBS = 10_000
MAX_GLOB_CHARACTERS = 1 << 20
MAX_EXPRESSION = 1000
MAX_CHECK_SECONDS = 2

# A string that is never closed runs to the end of its line or of the file, so the scan never goes back.
_TOKEN = re.compile(
    r'''(?P<text>"""(?:[^"\\]|\\[\s\S]?|"(?!""))*"{0,5}|"(?:[^"\\\n]|\\.?)*"?'''
    r"""|'''(?:[^']|'(?!''))*'{0,5}|'[^'\n]*'?)"""
    r"""|#.*|(?P<word>[^\s"'#.=,\[\]{}]+)|[\n.=,\[\]{}]"""
)


def first_excess(toml: str) -> tuple[int, str] | None:
    """The first line that is past a limit, and the cause. tomllib would take quadratic time or crash on it."""
    depth = dots = tables = values = 0
    for token in _TOKEN.finditer(toml):
        text, cause = token[0], None
        if token["text"] and len(text) > MAX_TEXT:
            cause = tr("a text is over {limit} characters long", limit=MAX_TEXT)
        elif token["word"] and len(text) > MAX_WORD:
            cause = tr("a number or name is over {limit} characters long", limit=MAX_WORD)
        elif text == "." and (dots := dots + 1) >= MAX_NESTING:
            cause = tr("a key or table name has over {limit} dotted parts", limit=MAX_NESTING)
        elif text in ("[", "{"):
            tables += text == "{" or toml.startswith("[[", token.start())
            if (depth := depth + 1) > MAX_NESTING:
                cause = tr("brackets are nested over {limit} deep", limit=MAX_NESTING)
            elif tables > MAX_TABLES:
                cause = tr("the file has over {limit} rules", limit=MAX_TABLES)
        elif text in ("]", "}"):
            depth -= 1
        elif text in ("\n", "=", ","):
            dots = 0
            if (values := values + (text != "\n")) > MAX_VALUES:
                cause = tr("the file has over {limit} values", limit=MAX_VALUES)
        if cause:
            return toml.count("\n", 0, token.start()) + 1, cause
    return None


def check_limits(source: str, raw: bytes) -> None:
    """Raises `PolicyError` for a file that would be slow to validate or to use. Other faults are left to validation."""
    text = raw.decode("utf-8-sig", errors="replace")
    if excess := first_excess(text):
        line, cause = excess
        raise PolicyError(tr("{source}: line {line}: {cause}. Shorten it.", source=source, line=line, cause=cause))
    try:
        _check_patterns(tomllib.loads(text))
    except tomllib.TOMLDecodeError:
        return
    except ValueError as error:
        raise PolicyError(tr("{source}: {cause}. Use fewer or simpler ones.", source=source, cause=error)) from error


def _check_patterns(document: dict[str, Any]) -> None:
    deadline = time.thread_time() + MAX_CHECK_SECONDS
    for expression in chain(_rule_expressions(document), _glob_expressions(document)):
        try:
            with suppress(re.error):
                re.compile(expression)
        except (OverflowError, RecursionError) as error:
            raise ValueError(tr("a regular expression repeats or nests too much")) from error
        if time.thread_time() > deadline:
            cause = tr("its globs and regular expressions take over {limit} s to read", limit=MAX_CHECK_SECONDS)
            raise ValueError(cause)


def _rule_expressions(document: dict[str, Any]) -> Iterator[str]:
    by_key = (_values(table.get("ask_matching")) for table in _values(document.get("keys")) if isinstance(table, dict))
    for_keys = (text for texts in by_key for text in texts if isinstance(text, str))
    for text in (*_texts(document, "contains", "text", "any_operand", "no_operand"), *for_keys):
        if len(text) > MAX_EXPRESSION:
            raise ValueError(tr("a regular expression is over {limit} characters long", limit=MAX_EXPRESSION))
        yield text


def _glob_expressions(document: dict[str, Any]) -> Iterator[str]:
    """The regular expressions that matching would compile for the globs' wildcards."""
    count = characters = 0
    for text in _texts(document, "glob"):
        if text.count("{") > MAX_BRACES:
            raise ValueError(tr("a glob has over {limit} pairs of braces", limit=MAX_BRACES))
        try:
            globs = bracex.expand(text, limit=MAX_EXPANSIONS)
        except bracex.ExpansionLimitException as error:
            raise ValueError(tr("a glob's braces stand for over {limit} globs", limit=MAX_EXPANSIONS)) from error
        count, characters = count + len(globs), characters + sum(map(len, globs))
        if count > MAX_GLOBS or characters > MAX_GLOB_CHARACTERS:
            raise ValueError(tr("with braces written out, it has over {limit} globs or 1 MiB of them", limit=MAX_GLOBS))
        yield from map(_wildcard_expression, {segment for glob in globs for segment in glob.split("/")})
    yield from map(_wildcard_expression, _texts(document, "program"))
    for text in _texts(document, "subcommand"):
        yield from map(_wildcard_expression, re.split(r"[\s|]", text))


def _wildcard_expression(name: str) -> str:
    if len(name) > MAX_NAME:
        raise ValueError(tr("a name in a rule is over {limit} characters long", limit=MAX_NAME))
    return fnmatch.translate(name) if has_magic(name) else ""


def _texts(document: dict[str, Any], *keys: str) -> Iterator[str]:
    """The texts under these keys in the `[[path]]` and `[[command]]` tables, which are not validated yet."""
    for table in (*_listed(document.get("path")), *_listed(document.get("command"))):
        values = (value for key in keys if isinstance(table, dict) for value in _listed(table.get(key)))
        yield from (value for value in values if isinstance(value, str))


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _values(table: object) -> list[object]:
    return list(table.values()) if isinstance(table, dict) else []
