"""Finds the tokens in a file's content: by the file's own syntax, by a variable's name and by format."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from guardfs.base.services import service_of_variable, starts_word, tokens_by_format

MIN_LENGTH = 8  # a shorter value would turn up in replies by chance
_MIN_WITHOUT_DIGITS = 20
# A value that a shell would expand is no token.
_VALUE = rb"""(?:"([^"\s$`\\{]++)"|'([^'\s]++)'|([^\s"'$`\\;,#(){}<>\[\]]++)(?![$`\\(\[]))"""
_JOINT = rb"""["']?[ \t]{0,40}[=:][ \t]{0,40}"""  # in a shell's, dotenv's, JSON's, TOML's or YAML's way
_SETTER = rb"(?<![\w-])(?:set(?:[ \t]++-[\w-]++)++|setenv)[ \t]++"  # fish and csh put only a space after the name
_NAME = rb"(?<![\w$.-])(?<!\$\{)[A-Za-z_][\w-]{0,100}+"
# Object stores keep a `-meta-` header with the object.
AUTHENTICATION_HEADER = (
    rb"(?i)(?!proxy-|.*-meta-)([\w-]*[-_])?(authorization|authentication|auth|secret|(api|auth|access)?token|art-api"
    rb"|(\w*api|auth|access|secret|subscription|app|application|license|functions|fastly)[-_]?key)"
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


def find_tokens(
    content: bytes, bound: Collection[str], entries: list[dict[str, Any]], more: Iterable[Token] = ()
) -> list[Token]:
    """In order, and without overlaps. `bound` are the names in `[[secret]]`, and `entries` describe the file."""
    by_format = (Token(*found) for found in tokens_by_format(content))
    candidates = [*_by_syntax(content, entries), *_by_name(content, bound), *by_format]
    candidates += [each for each in more if not overlaps(each, candidates)]
    tokens: list[Token] = []
    for token in sorted(candidates, key=lambda token: token.start):
        if not tokens or token.start >= tokens[-1].end:
            tokens.append(token)
        elif token.variable and token.start == tokens[-1].start:
            tokens[-1] = tokens[-1]._replace(variable=token.variable)
    return tokens


def overlaps(token: Token, others: list[Token]) -> bool:
    return any(other.start < token.end and token.start < other.end for other in others)


def assignments(content: bytes, is_wanted: Callable[[str], bool]) -> Iterator[Token]:
    """The value that is given to each wanted name, whatever it looks like."""
    for name in re.finditer(_NAME, content):
        if is_wanted(variable := name[0].decode()) and (found := _value_after(content, *name.span())):
            yield Token(*found.span(found.lastindex or 0), variable=variable)


def _value_after(content: bytes, start: int, end: int) -> re.Match[bytes] | None:
    if found := re.compile(_JOINT + _VALUE).match(content, end):
        return found
    before = content[max(start - 40, 0) : start]
    is_set = b"set" in before and re.search(_SETTER + rb"\Z", before)
    return re.compile(rb"[ \t]{1,40}" + _VALUE).match(content, end) if is_set else None


def _by_syntax(content: bytes, entries: list[dict[str, Any]]) -> Iterator[Token]:
    for entry in entries:
        url = None
        for found in re.finditer(entry["pattern"].encode(), content):
            groups = found.groupdict()
            if host := groups.get("host"):
                host = re.sub(rb"(?i)%3a", b":", host)  # as git stores a port
                url = (groups["scheme"] + b"://" + host if groups.get("scheme") else host).decode(errors="replace")
                url += ":*" if entry.get("any_port") else ""
            if len(groups.get("token") or b"") >= MIN_LENGTH:
                service = groups["service"].decode() if "service" in groups else entry.get("service")
                yield Token(*found.span("token"), service, None, url, entry.get("encoding"))


def _by_name(content: bytes, bound: Collection[str]) -> Iterator[Token]:
    known = service_of_variable()
    for name in dict.fromkeys((*bound, *known)):
        word, end = name.encode(), 0
        while (start := content.find(word, end)) >= 0:
            end = start + len(word)
            if not starts_word(content, start) or content.endswith((b"$", b"${"), 0, start):
                continue
            if found := _value_after(content, start, end):
                group, end = found.lastindex or 0, found.end()
                if len(found[group]) >= MIN_LENGTH if name in bound else not is_placeholder(found[group]):
                    yield Token(*found.span(group), known.get(name), name)
