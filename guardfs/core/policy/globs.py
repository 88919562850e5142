"""Matches a path against many globs at once, at a cost that follows the path's length, not their number.

`*`, `?` and `[...]` stay within one segment and match a leading dot. `**` is any number of segments, even none.
"""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from guardfs.base.paths import child, segments

Value = TypeVar("Value")
ANY_DEPTH = "**"
_MAX_REMEMBERED = 4096


class Glob(NamedTuple):
    """`folder` is literal, so a workspace named `[a]*` means itself."""

    folder: str
    pattern: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join((self.folder.rstrip("/"), *self.pattern)) or "/"


def is_literal(segment: str) -> bool:
    return not ("*" in segment or "?" in segment or "[" in segment)


def parse_glob(base: str, text: str) -> Glob:
    """A glob that ends in a plain name also covers all that lies beneath that name."""
    padded = f"/{text}/"
    if is_literal(text) and "//" not in padded and "./" not in padded:  # most are, and every hook pays for each
        return Glob(child(base, text), (ANY_DEPTH,))
    parts = [part for part in text.split("/") if part not in ("", ".")]
    folder = segments(base)
    while parts and is_literal(parts[0]):
        part = parts.pop(0)
        folder = folder[:-1] if part == ".." else [*folder, part]
    if not parts or is_literal(parts[-1]) or (text.endswith("/") and parts[-1] != ANY_DEPTH):
        parts.append(ANY_DEPTH)
    return Glob("/" + "/".join(folder), tuple(parts))


class State(Generic[Value]):
    """A place in the tree of globs."""

    __slots__ = ("deep", "literal", "repeats", "values", "wild")

    def __init__(self, repeats: bool = False) -> None:
        self.literal: dict[str, State[Value]] = {}
        self.wild: dict[str, State[Value]] = {}
        self.deep: State[Value] | None = None
        self.repeats = repeats
        self.values: list[Value] = []

    def reachable(self) -> Iterator[Value]:
        """The values of all globs that end here or go on from here."""
        states = [self]
        for state in states:
            yield from state.values
            states += (*state.literal.values(), *state.wild.values(), *([state.deep] if state.deep else ()))


class GlobTree(Generic[Value]):
    def __init__(self) -> None:
        self._root: State[Value] = State()
        self._by_folder = {"": self._root, "/": self._root}
        self._states: dict[str, set[State[Value]]] = {}

    def _at(self, folder: str) -> State[Value]:
        names = []
        while folder not in self._by_folder:
            folder, _, name = folder.rpartition("/")
            names.append(name)
        state = self._by_folder[folder]
        for name in reversed(names):
            folder = f"{folder.rstrip('/')}/{name}"
            state = self._by_folder[folder] = state.literal.setdefault(name, State())
        return state

    def add(self, glob: Glob, value: Value) -> None:
        self._states.clear()
        state = self._at(glob.folder)
        for part in glob.pattern:
            if part == ANY_DEPTH:
                state.deep = state = state.deep or State(repeats=True)
            else:
                edges = state.literal if is_literal(part) else state.wild
                state = edges.get(part) or edges.setdefault(part, State())
        state.values.append(value)

    def states_at(self, path: str) -> set[State[Value]]:
        """Do not change the result: it is remembered, because the same few folders come up again and again."""
        if len(self._states) > _MAX_REMEMBERED:
            self._states.clear()
        names, known = [], path.rstrip("/")
        while (states := self._states.get(known)) is None and known:
            known, _, name = known.rpartition("/")
            names.append(name)
        if states is None:
            states = _closed([self._root])
        for name in reversed(names):
            known = f"{known}/{name}"
            states = self._states[known] = step(states, name) if name else states
        return states


def step(states: Iterable[State[Value]], name: str) -> set[State[Value]]:
    following = []
    for state in states:
        if state.repeats:
            following.append(state)
        if name in state.literal:
            following.append(state.literal[name])
        if state.wild:
            following += [after for pattern, after in state.wild.items() if _fits(name, pattern)]
    return _closed(following)


def _fits(name: str, pattern: str) -> bool:
    # fnmatch compiles a pattern at its first use. The plain ends rule out most names before that.
    return name.startswith(plain_start(pattern)) and name.endswith(_plain_end(pattern)) and fnmatchcase(name, pattern)


@cache
def _plain_end(pattern: str) -> str:
    return pattern.rpartition("*")[2].rpartition("?")[2].rpartition("]")[2]


@cache
def plain_start(pattern: str) -> str:
    if pattern[0] == "[" and pattern[2:3] == "]" and pattern[1] != "!":
        return pattern[1] + plain_start(pattern[3:] or "*")
    return pattern.partition("*")[0].partition("?")[0].partition("[")[0]


def _closed(states: list[State[Value]]) -> set[State[Value]]:
    for state in states:
        if state.deep is not None:
            states.append(state.deep)
    return set(states)
