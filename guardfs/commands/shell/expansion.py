"""Turns words into values: braces, tilde, parameters, substitutions, splitting and wildcards."""

import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from guardfs.commands.shell.syntax import (
    MAX_CHARACTERS,
    MAX_VARIABLES,
    Assignment,
    LimitError,
    Node,
    Opaque,
    Parameter,
    Substitution,
    Text,
    Word,
)
from guardfs.commands.shell.values import UNKNOWN, is_known

_MAX_BRACE_RESULTS = 4096
_MAX_SEQUENCE = 3
_STAND_IN = "\ud810"


class Detour(NamedTuple):
    """A move into a temporary folder, which may have failed."""

    origin: str = ""  # the folder that the shell left, once it has moved
    name_unchecked: bool = False  # mktemp may have given no name, and `cd ""` stays where it is
    move_unchecked: bool = False
    in_chain: bool = False  # a failure so far skips only the rest of this `&&` chain

    @property
    def folder_after_failure(self) -> str:
        return self.origin if self.name_unchecked or self.move_unchecked else ""


class Shell:
    """What one shell process remembers. Every variable is a list, and `@` holds the arguments."""

    def __init__(self, cwd: str, variables: dict[str, list[str]], remote: bool = False) -> None:
        self.cwd = cwd
        self.variables = variables
        self.remote = remote
        self.functions: dict[str, Node] = {}
        self.aliases: dict[str, str] = {}
        self.folder_stack: list[str] = []
        self.stops_on_error = False
        self.detour: Detour | None = None

    def fork(self) -> "Shell":
        if len(self.variables) + len(self.functions) + len(self.aliases) > MAX_VARIABLES:
            raise LimitError  # Each fork copies them all.
        child = Shell(self.cwd, dict(self.variables), self.remote)
        child.functions, child.folder_stack = dict(self.functions), list(self.folder_stack)
        child.aliases = dict(self.aliases)
        child.stops_on_error, child.detour = self.stops_on_error, self.detour
        return child

    def value(self, name: str) -> str:
        return self.cwd if name == "PWD" else " ".join(self.variables.get(name, [UNKNOWN])[:1])


def absolute(path: str, cwd: str) -> str:
    """Joined, but with `..` kept: a symlink before it changes its meaning."""
    return path if path.startswith(("/", UNKNOWN)) else posixpath.join(cwd, path)


def normalised(path: str, cwd: str) -> str:
    joined = absolute(path, cwd)
    if UNKNOWN in joined and ".." in joined.partition(UNKNOWN)[2]:
        return UNKNOWN
    return posixpath.normpath(joined).replace("//", "/")


class Expander:
    def __init__(
        self,
        shell: Shell,
        substitute: Callable[[Substitution], str],
        matches: Callable[[str, str], list[str]],
    ) -> None:
        self._shell = shell
        self._substitute = substitute
        self._matches = matches

    def fields(self, words: list[Word], wildcards: bool = True) -> list[str]:
        fields: list[str] = []
        size = 0
        for word in words:
            for alternative in _braces(word):
                for field, is_pattern in self._split(self._tilde(alternative)):
                    found = (
                        is_pattern and wildcards and not self._shell.remote and self._matches(field, self._shell.cwd)
                    )
                    fields += found or [field]
                    size += len(field) + 1
                if size > MAX_CHARACTERS:
                    raise LimitError
        return fields

    def text(self, word: Word) -> str:
        """One value, as for an assignment or a heredoc."""
        pieces, size = [], 0
        for part in self._tilde(word):
            pieces.append(" ".join(self._values(part)))
            size += len(pieces[-1])
            if size > MAX_CHARACTERS:
                raise LimitError
        return "".join(pieces)

    def assigned(self, assignment: Assignment) -> list[str]:
        earlier = self._shell.variables.get(assignment.name, []) if assignment.appends else []
        if assignment.is_array:
            return earlier + self.fields(assignment.values, wildcards=False)
        return ["".join(earlier[:1]) + self.text(assignment.values[0])]

    def _tilde(self, word: Word) -> Word:
        first = word[0] if word else None
        if not isinstance(first, Text) or first.quoted or "~" not in first.value:
            return word
        # bash also expands it after `name=`, which dd relies on.
        found = re.fullmatch(r"(\w+=)?~([\w.+-]*)(/.*)?", first.value)
        if not found or (not found[3] and len(word) > 1):
            return word
        before, user, after = found.groups("")
        named = {"": "HOME", self._shell.value("USER"): "HOME", "+": "PWD", "-": "OLDPWD"}
        folder = self._shell.value(named[user]) if user in named else "/root" if user == "root" else f"/home/{user}"
        return [Text(before + folder, True), Text(after, False), *word[1:]]

    def _split(self, word: Word) -> list[tuple[str, bool]]:
        """Each field, and whether it has a wildcard outside quotes."""
        fields: list[list[str]] = [[]]
        patterns = set()
        size = 0
        for part in word:
            values = self._values(part)
            size += sum(map(len, values)) + len(values)
            if size > MAX_CHARACTERS:
                raise LimitError
            quoted = isinstance(part, Opaque) or part.quoted
            if not quoted and not isinstance(part, Text):
                values = re.split(r"[ \t\n]+", " ".join(values))
            for number, value in enumerate(values):
                if number:
                    fields.append([])
                if value or quoted:
                    fields[-1].append(value)
                if not quoted and ("*" in value or "?" in value or "[" in value):
                    patterns.add(len(fields) - 1)
        return [("".join(pieces), number in patterns) for number, pieces in enumerate(fields) if pieces]

    def _values(self, part: Text | Parameter | Substitution | Opaque) -> list[str]:
        if isinstance(part, Text):
            return [part.value]
        if isinstance(part, Substitution):
            return [self._substitute(part)]
        if isinstance(part, Opaque):
            self.text(part.inside)
            return [UNKNOWN]
        values, argument = self._parameter(part), self.text(part.argument)
        operator = part.operator.lstrip(":")
        is_unset = "".join(values) in ("", UNKNOWN)
        if operator in ("-", "=") and is_unset:
            if operator == "=":
                self._shell.variables[part.name] = [argument]
            return [argument]
        if operator in ("", "-", "=", "?"):
            return values
        if operator == "+":
            return [UNKNOWN if values == [UNKNOWN] else "" if is_unset else argument]
        return [_edited(value, operator, argument) for value in values]

    def _parameter(self, part: Parameter) -> list[str]:
        variables = self._shell.variables
        if part.name in ("@", "*") or part.index in ("@", "*"):
            values = variables.get("@" if part.name == "*" else part.name, [UNKNOWN])
            return [" ".join(values)] if "*" in (part.name, part.index) else values
        if part.name.isdecimal() and part.name != "0":
            return _element(variables.get("@"), part.name, first=1)
        return _element(variables.get(part.name), part.index, first=0) if part.index else [self._shell.value(part.name)]


def _element(values: list[str] | None, index: str, first: int) -> list[str]:
    if values is None or not index.isdecimal() or len(index) > 6:
        return [UNKNOWN]
    return values[int(index) - first :][:1] or [UNKNOWN if UNKNOWN in values else ""]


def _edited(value: str, operator: str, pattern: str) -> str:
    """`${name%pattern}` and its kin, for plain text and for one `*` at the far end."""
    old, _, new = pattern.partition("/") if operator[0] == "/" else (pattern, "", "")
    text = old.removesuffix("*") if operator[0] == "%" else old.removeprefix("*") if operator[0] == "#" else old
    if not text or not is_known(value + pattern) or any(character in text for character in "*?[#%"):
        return UNKNOWN
    if operator[0] == "/":
        if len(value) * len(new) > MAX_CHARACTERS:
            return UNKNOWN
        return value.replace(text, new, -1 if operator == "//" else 1)
    if text == old:
        return value.removesuffix(text) if operator[0] == "%" else value.removeprefix(text)
    pieces = value.split(text, 1) if operator in ("#", "%%") else value.rsplit(text, 1)
    return pieces[0] if operator[0] == "%" else pieces[-1]


def _braces(word: Word) -> list[Word]:
    if len(word) < 3 or not any(isinstance(part, Text) and part.value == "{" and not part.quoted for part in word):
        return [word]
    # bracex sees the bare text, with a numbered stand-in for each other part.
    pattern = "".join(
        part.value if isinstance(part, Text) and not part.quoted else f"{_STAND_IN}{number}{_STAND_IN}"
        for number, part in enumerate(word)
    )
    if "," not in pattern and ".." not in pattern:
        return [word]
    if pattern.count("{") > 64:
        raise LimitError
    import bracex

    try:
        results = bracex.expand(
            re.sub(r"\{(-?\d{1,18})\.\.(-?\d{1,18})[-.\d]*\}", _ends, pattern), limit=_MAX_BRACE_RESULTS
        )
    except (bracex.ExpansionLimitException, ValueError, OverflowError) as error:
        raise LimitError from error
    return [
        [word[int(piece)] if number % 2 else Text(piece, False) for number, piece in enumerate(pieces) if piece]
        for pieces in (result.split(_STAND_IN) for result in results)
    ]


def _ends(sequence: re.Match[str]) -> str:
    """The two ends of `{1..100000}` tell as much as all of it."""
    is_short = abs(int(sequence[1]) - int(sequence[2])) <= _MAX_SEQUENCE
    return sequence[0] if is_short else f"{{{sequence[1]},{sequence[2]}}}"
