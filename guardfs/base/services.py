"""Reads the table in policy/services.toml, and finds tokens by their formats."""

import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from guardfs.base import places
from guardfs.base.storage import cached

_USUAL_BODY = r"[\w-]{20,}"


@cache
def table() -> dict[str, Any]:
    with open(os.path.join(places.shipped("policy"), "services.toml"), "rb") as file:
        raw = file.read()

    def parse() -> dict[str, Any]:
        import tomllib

        return tomllib.loads(raw.decode())

    return cached("services", raw, parse)


def services() -> dict[str, dict[str, Any]]:
    return dict(table()["service"])


@cache
def service_of_variable() -> dict[str, str]:
    return {variable: name for name, service in services().items() for variable in service.get("variables", ())}


@cache
def _formats() -> list[tuple[bytes, bytes, str]]:
    """Each prefix with its body and its service, the longest prefix first."""
    found = [
        (prefix.encode(), service.get("body", _USUAL_BODY).encode(), name)
        for name, service in services().items()
        for prefix in service.get("prefixes", ())
    ]
    return sorted(found, key=lambda each: -len(each[0]))


def prefix_of(token: bytes) -> bytes:
    return next((prefix for prefix, _, _ in _formats() if token.startswith(prefix)), b"")


def tokens_by_format(content: bytes) -> Iterator[tuple[int, int, str]]:
    """The start, end and service of each token, in no order. A pattern is compiled only if its prefix is there."""
    starts = set[int]()
    for prefix, body, name in _formats():
        end = 0
        while (start := content.find(prefix, end)) >= 0:
            end = start + len(prefix)
            if start not in starts and starts_word(content, start) and (rest := re.compile(body).match(content, end)):
                starts.add(start)
                yield start, (end := rest.end()), name


def starts_word(content: bytes, offset: int) -> bool:
    """An escape, as in JSON's `\\n`, ends a word too."""
    before = content[max(offset - 2, 0) : offset]
    return not (before[-1:].isalnum() or before.endswith(b"_")) or before in (b"\\n", b"\\t")
