"""Sorts the changes to a JSON or TOML settings file by key: those that pass, those that ask, and unknown ones."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from guardfs.core.policy.rules import Table
from guardfs.core.policy.verdicts import Policy

Key = tuple[str, ...]
UNREADABLE = (ValueError, TypeError, LookupError, RecursionError)
_ABSENT: Any = object()
# Printable ASCII only: readers disagree on which other characters end a comment.
_LEADING_COMMENTS = re.compile(r"(?://[ -~]*\r?\n)*")


class Edit(NamedTuple):
    """The change of one key. Each side is a list of its one value, or empty where the key is absent."""

    key: Key
    before: list[Any]
    after: list[Any]


class Split(NamedTuple):
    asking: list[Key]
    unknown: list[Edit]
    for_host: bytes  # the new content, with the unknown edits taken back


class KeyRules:
    """One `[keys.NAME]` table, added up over all policy files. Its methods raise `UNREADABLE` for bad content."""

    def __init__(self, tables: list[Table], shipped: Sequence[Table] = ()) -> None:
        """`shipped` are those of the tables whose regular expressions need no time limit."""

        def patterns(name: str) -> list[list[str]]:
            return [pattern.split(".") for table in tables for pattern in table.get(name, ())]

        self._is_toml = any(table.get("format") == "toml" for table in tables)
        self._has_comments = any(table.get("format") == "commented-json" for table in tables)
        self._allow, self._ask, self._ask_unless_empty = map(patterns, ("allow", "ask", "ask_unless_empty"))
        self._ask_matching = [
            (pattern.split("."), expression, table in shipped)
            for table in tables
            for pattern, expression in table.get("ask_matching", {}).items()
        ]

    def split(self, old: bytes, new: bytes) -> Split:
        asking: list[Key] = []
        unknown = list(self._unknown_edits((), self._parse(old), self._parse(new), asking))
        taken_back = (Edit(key, after, before) for key, before, after in unknown)
        return Split(list(dict.fromkeys(asking)), unknown, self.edited(new, taken_back))

    def edited(self, content: bytes, edits: Iterable[Edit]) -> bytes:
        """`content` with each edit whose key still has its earlier value."""
        settings = self._parse(content)
        if not (applied := [edit for edit in edits if _apply(settings, edit)]):
            return content
        if not self._is_toml:  # a lone surrogate becomes JSON's own escape for it
            text = self._comments(content.decode("utf-8-sig")) + json.dumps(settings, indent=2, ensure_ascii=False)
            return text.encode(errors="backslashreplace")
        import tomlkit  # keeps the comments

        document = tomlkit.parse(content.decode("utf-8-sig"))
        for edit in applied:
            _apply(document, edit)
        result = tomlkit.dumps(document).encode()
        return result if self._parse(result) == settings else tomlkit.dumps(settings).encode()

    def _unknown_edits(self, parent: Key, old: Table, new: Table, asking: list[Key]) -> Iterator[Edit]:
        """Adds the changed keys that ask to `asking` on its way."""
        for name in old | new:
            key, before, after = (*parent, name), old.get(name, _ABSENT), new.get(name, _ABSENT)
            if before == after:
                continue
            values = [value for value in (before, after) if value is not _ABSENT]
            if self._asks(key, values):
                asking.append(key)
            if _matches(key, self._allow + self._ask + self._ask_unless_empty):
                continue
            if self._has_rules_beneath(key) and all(isinstance(value, dict) for value in values):
                inner = list(self._unknown_edits(key, old.get(name, {}), new.get(name, {}), asking))
                # A login or a project that is removed goes whole: its remains would be no valid entry.
                yield from inner if name in new else ()
            elif asking[-1:] != [key]:
                yield Edit(key, [before] if name in old else [], [after] if name in new else [])

    def _asks(self, key: Key, values: list[Any]) -> bool:
        return (
            _matches(key, self._ask)
            or (_matches(key, self._ask_unless_empty) and any(values))
            or any(
                _may_match(expression, values, is_shipped)
                for pattern, expression, is_shipped in self._ask_matching
                if _matches(key, [pattern])
            )
        )

    def _has_rules_beneath(self, key: Key) -> bool:
        patterns = (*self._allow, *self._ask, *self._ask_unless_empty, *(each for each, *_ in self._ask_matching))
        return _matches(key, [pattern[: len(key)] for pattern in patterns if len(pattern) > len(key)])

    def _comments(self, text: str) -> str:
        """The lines of comment at the start, in a format that has them."""
        found = _LEADING_COMMENTS.match(text) if self._has_comments else None
        return found[0] if found else ""

    def _parse(self, content: bytes) -> Table:
        text = content.decode("utf-8-sig")
        if self._is_toml:
            import tomllib

            return tomllib.loads(text)
        text = text.removeprefix(self._comments(text))
        settings = json.loads(text or "{}", parse_constant=int)  # `int` refuses NaN, as the agents do
        if not isinstance(settings, dict):
            raise TypeError("the settings are not an object")
        return settings


def key_rules(policy: Policy, check: str | None) -> KeyRules | None:
    """None for a check that does not go by keys."""
    found = [(table, each.shipped) for each in policy.documents if (table := each.content.get("keys", {}).get(check))]
    return KeyRules([table for table, _ in found], [table for table, shipped in found if shipped]) if found else None


def _may_match(expression: str, values: list[Any], is_shipped: bool) -> bool:
    """A search that runs out of time counts as a match, so that the change asks."""
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    if is_shipped:
        return any(re.search(expression, text) for text in texts)
    from guardfs.core.policy.expressions import search

    return search(expression, texts) is not False


def _matches(key: Key, patterns: Iterable[list[str]]) -> bool:
    return any(len(pattern) == len(key) and all(map(fnmatchcase, key, pattern)) for pattern in patterns)


def _apply(settings: Any, edit: Edit) -> bool:
    *parents, name = edit.key
    for parent in parents:
        if not isinstance(settings := settings.get(parent), dict):
            return False
    if ([settings[name]] if name in settings else []) != edit.before:
        return False
    if edit.after:
        settings[name] = edit.after[0]
    else:
        del settings[name]
    return True
