"""Finds the tokens in a file's content: by the file's own syntax, by a variable's name and by format."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from guardfs.base.services import service_of_variable, starts_word, tokens_by_format

MIN_LENGTH = 8  # a shorter value would turn up in replies by chance
_MIN_WITHOUT_DIGITS = 20
# After a name, in a shell's, dotenv's, JSON's, TOML's or YAML's way. A value that a shell would expand is no token.
_VALUE = (
    rb"""["']?[ \t]{0,40}[=:][ \t]{0,40}"""
    rb"""(?:"([^"\s$`\\{]++)"|'([^'\s]++)'|([^\s"'$`\\;,#(){}<>\[\]]++)(?![$`\\(\[]))"""
)


class Token(NamedTuple):
    start: int
    end: int
    service: str | None = None
    variable: str | None = None  # the known or bound name that it is assigned to
    url: str | None = None  # whom the file says it is for, with or without a scheme
    encoding: str | None = None  # as in the table


def is_placeholder(value: bytes) -> bool:
    """Whether a variable holds a word such as `not-needed`. Swapping that would garble the replies that use it."""
    return len(value) < MIN_LENGTH or (len(value) < _MIN_WITHOUT_DIGITS and not re.search(rb"\d", value))


def find_tokens(content: bytes, bound: Collection[str], entries: list[dict[str, Any]]) -> list[Token]:
    """In order, and without overlaps. `bound` are the names in `[[secret]]`, and `entries` describe the file."""
    by_format = (Token(*found) for found in tokens_by_format(content))
    candidates = [*_by_syntax(content, entries), *_by_name(content, bound), *by_format]
    tokens: list[Token] = []
    for token in sorted(candidates, key=lambda token: token.start):
        if not tokens or token.start >= tokens[-1].end:
            tokens.append(token)
        elif token.variable and token.start == tokens[-1].start:
            tokens[-1] = tokens[-1]._replace(variable=token.variable)
    return tokens


def _by_syntax(content: bytes, entries: list[dict[str, Any]]) -> Iterator[Token]:
    for entry in entries:
        url = None
        for found in re.finditer(entry["pattern"].encode(), content):
            groups = found.groupdict()
            if host := groups.get("host"):
                host = re.sub(rb"(?i)%3a", b":", host)  # as git stores a port
                url = (groups["scheme"] + b"://" + host if groups.get("scheme") else host).decode(errors="replace")
            if len(groups.get("token") or b"") >= MIN_LENGTH:
                yield Token(*found.span("token"), entry.get("service"), None, url, entry.get("encoding"))


def _by_name(content: bytes, bound: Collection[str]) -> Iterator[Token]:
    known = service_of_variable()
    for name in dict.fromkeys((*bound, *known)):
        word, end = name.encode(), 0
        while (start := content.find(word, end)) >= 0:
            end = start + len(word)
            if not starts_word(content, start) or content.endswith((b"$", b"${"), 0, start):
                continue
            if found := re.compile(_VALUE).match(content, end):
                group, end = found.lastindex or 0, found.end()
                if len(found[group]) >= MIN_LENGTH if name in bound else not is_placeholder(found[group]):
                    yield Token(*found.span(group), known.get(name), name)
