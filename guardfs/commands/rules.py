"""The rule table: merges the policy's `[[command]]` tables, and matches a program against them."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from guardfs.base.errors import PolicyError
from guardfs.base.language import tr
from guardfs.base.terms import RiskType, Verdict
from guardfs.commands.invocation import Invocation
from guardfs.commands.programs import program_name
from guardfs.core.policy.rules import Document, Layer


class Rule:
    def __init__(self, table: dict[str, Any], origin: str, is_edited: bool = False) -> None:
        self.table = table
        self._is_shipped = origin == "shipped" and not is_edited
        self.origin = origin
        self.id: str = table["id"]

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.table.get("verdict", "ask"))

    @property
    def risk_type(self) -> RiskType:
        return RiskType(self.table.get("risk_type", "project_rule"))

    def listed(self, key: str) -> list[str]:
        values: list[str] = self.table.get(key, [])
        return values

    def subcommand_in(self, invocation: Invocation, stdin: str) -> list[str] | None:
        """The words of the subcommand, if the rule matches. `except_form` and `when` are the caller's to check."""
        table = self.table
        for pattern in table.get("subcommand") or ["**"]:
            if (subcommand := _leading(pattern, invocation.words)) is not None:
                break
        if subcommand is not None and table.get("verb"):
            from guardfs.commands.verbs import through_verb

            subcommand = through_verb(invocation, table["verb"])
        if subcommand is None or invocation.has(self.listed("no_flag")):
            return None
        if not all(invocation.has(flags) for flags in (table.get("any_flag"), *table.get("all_flags", ())) if flags):
            return None
        operands = invocation.words[len(subcommand) :]
        # Where a search runs out of time, a rule that asks or denies applies, and one that allows does not.
        is_strict = self.verdict is not Verdict.ALLOW
        if "any_operand" in table and not self._finds("any_operand", operands, in_doubt=is_strict):
            return None
        if "no_operand" in table and self._finds("no_operand", operands, in_doubt=not is_strict):
            return None
        if "text" in table:
            values = [value for _, value in invocation.globals.options if value]
            if not self._finds("text", (*invocation.argv[1:], *values, stdin), in_doubt=is_strict):
                return None
        is_idle = invocation.asks_for_help or (invocation.is_dry_run and table.get("discards") != "operands")
        return None if self.origin == "shipped" and is_idle else subcommand

    def _finds(self, key: str, texts: Sequence[str], in_doubt: bool) -> bool:
        """Whether the regular expression under `key` is found in any of the texts."""
        if self._is_shipped:
            return any(re.search(self.table[key], text) for text in texts)
        from guardfs.core.policy.expressions import search

        found = search(self.table[key], [str(text) for text in texts])
        return in_doubt if found is None else found

    def excepts(self, argv: Sequence[str], cwd: str, roots: Sequence[str], real_path: Callable[[str], str]) -> bool:
        """Whether `argv` starts with a permitted form, whose paths start at a workspace."""
        if not self.listed("except_form"):
            return False
        import shlex

        def place(word: str, folder: str) -> str:
            # The last name stays: every venv's python is a link to the same system one.
            parent, name = posixpath.split(posixpath.join(folder, word))
            return posixpath.join(real_path(parent), name)

        def same(position: int, expected: str, given: str, root: str) -> bool:
            if position == 0 and "/" not in expected:
                return given.rpartition("/")[2] == expected
            if position == 0 and "/" not in given:
                return False
            is_path = not expected.startswith("-") and ("/" in expected or "." in expected)
            return place(expected, root) == place(given, cwd) if is_path else expected == given

        forms = [shlex.split(form.removesuffix(" ...")) for form in self.listed("except_form")]
        return any(
            len(argv) >= len(form) and all(same(number, word, argv[number], root) for number, word in enumerate(form))
            for form in forms
            for root in roots
        )


@cache
def _choices(pattern: str) -> list[tuple[set[str], list[str]]]:
    """For each word of a pattern: its plain spellings, and those with a wildcard."""
    words = [word.split("|") for word in pattern.split()]
    return [(set(options), [option for option in options if "*" in option]) for options in words]


def _leading(pattern: str, words: list[str]) -> list[str] | None:
    """`tool install|upgrade` fits the first two words. A leading `**` skips up to eight. `` fits no words at all."""
    if not pattern:
        return None if words else []
    expected = _choices(pattern.removeprefix("**"))
    if expected and words and pattern[0] != "*" and words[0] not in expected[0][0] and not expected[0][1]:
        return None  # as for most of git's many rules
    for end in range(len(expected), min(len(words), len(expected) + 8 * pattern.startswith("**")) + 1):
        for word, (plain, wild) in zip(words[end - len(expected) : end], expected, strict=True):
            if word not in plain and not (wild and any(fnmatchcase(word, option) for option in wild)):
                break
        else:
            return words[:end]
    return None


CommandTables = tuple[str, str, list[dict[str, Any]]]  # a file's origin, its path, and its `[[command]]` tables


def command_tables(document: Document) -> CommandTables:
    origin = "project" if document.layer is Layer.PROJECT else "shipped" if document.shipped else "user"
    return origin, document.source, document.content.get("command", [])


class RuleTable:
    def __init__(self, layers: Iterable[CommandTables]) -> None:
        self._by_id: dict[str, Rule] = {}
        added: list[Rule] = []
        for origin, source, tables in layers:
            for number, table in enumerate(tables, 1):
                if "id" not in table:
                    table = table | {"id": f"{posixpath.basename(source)}#{number}"}
                if origin == "project":
                    # It may only tighten: it never replaces a rule, lets a command pass or opens a folder.
                    if table.get("verdict") != "allow":
                        added.append(Rule(table | {"opens": [], "discards": None}, origin))
                elif earlier := self._by_id.get(table["id"]):
                    self._by_id[earlier.id] = Rule(earlier.table | table, earlier.origin, origin != "shipped")
                elif origin == "shipped" or table.get("program"):
                    self._by_id[table["id"]] = Rule(table, origin)
                else:
                    raise PolicyError(
                        tr(
                            "{source}: no command rule has the id {id}. "
                            "Correct the id (`guardfs check` shows it), or add"
                            " `program` to make a new rule.",
                            source=source,
                            id=repr(table["id"]),
                        )
                    )
        self.rules = [rule for rule in (*self._by_id.values(), *added) if rule.table.get("enabled", True)]
        self._by_program: dict[str, list[Rule]] = {}
        self._by_wildcard: list[tuple[str, Rule]] = []
        for rule in self.rules:
            for name in rule.table.get("program", ()):
                if "*" in name:
                    self._by_wildcard.append((name, rule))
                else:
                    self._by_program.setdefault(program_name(name), []).append(rule)

    def describes(self, program: str) -> bool:
        """Whether a shipped rule names the program. Others do not count, or adding one would switch off a guess."""
        return any(rule.origin == "shipped" for rule in self._by_program.get(program, ()))

    def for_program(self, program: str) -> list[Rule]:
        wild = [rule for pattern, rule in self._by_wildcard if fnmatchcase(program, pattern)]
        return self._by_program.get(program, []) + wild

    def built_in(self, rule_id: str) -> Rule | None:
        """A rule with no program, whose test is code. None where the user switched it off."""
        rule = self._by_id.get(rule_id)
        return rule if rule and rule.table.get("enabled", True) and rule.verdict is not Verdict.ALLOW else None
