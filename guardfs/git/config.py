"""Reads git's config format as git does, or refuses: a lenient reader could be shown one thing and git another."""

import re
from typing import NamedTuple

MAX_CONFIG_BYTES = 1 << 20

_SKIPPED = r"(?:[ \t\n]+|[#;][^\n]*)"
_HEADER = r'\[(?P<section>[A-Za-z0-9.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\[^\n])*+)")?\]'
_ESCAPE = r'\\[\ntbn\\"]'
_VALUE = rf'(?:[^"\\\n#;]|{_ESCAPE}|"(?:[^"\\\n]|{_ESCAPE})*+")*+'
_SETTING = rf"(?P<key>[A-Za-z][A-Za-z0-9-]*+)[ \t]*(?:=(?P<value>{_VALUE})(?=[#;\n]|\Z)|(?=\n|\Z))"
_ESCAPED = {"\n": "", "t": "\t", "b": "\b", "n": "\n", "\\": "\\", '"': '"'}


class GitConfigError(ValueError):
    pass


class Entry(NamedTuple):
    section: str
    subsection: str | None
    key: str
    value: str | None

    @property
    def name(self) -> str:
        """As in `core.bare`, or `remote.*.url` for a key under any subsection."""
        return f"{self.section}.{self.key}" if self.subsection is None else f"{self.section}.*.{self.key}"


def parse_git_config(raw: bytes) -> list[Entry]:
    text = raw.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    if len(raw) > MAX_CONFIG_BYTES or re.search(r"[\0\r\v\f]", text):
        raise GitConfigError("too long, or holds control characters")
    token = re.compile(f"{_SKIPPED}|{_HEADER}|{_SETTING}")
    entries = []
    section, subsection, position = "", None, 0
    while position < len(text):
        found = token.match(text, position)
        if found is None:
            raise GitConfigError(f"unreadable at character {position}")
        position = found.end()
        if found["section"]:
            section, dot, dotted = found["section"].lower().partition(".")
            if dot and found["subsection"] is not None:
                raise GitConfigError("a section has two subsections")
            subsection = dotted if dot else found["subsection"] and re.sub(r"\\(.)", r"\1", found["subsection"])
        elif found["key"]:
            value = found["value"] and _unquoted(found["value"])
            entries.append(Entry(section, subsection, found["key"].lower(), value))
    return entries


def _unquoted(value: str) -> str:
    bare = re.sub(r"\A(?:[ \t]|\\\n)+", "", value).rstrip(" \t")
    return re.sub(r'"|\\(.)', lambda found: _ESCAPED[found[1]] if found[1] else "", bare, flags=re.DOTALL)
