"""Knows the files in which people leave tokens, by the names in policy/services.toml."""

import glob
import os
import re
import time
from contextlib import suppress
from fnmatch import translate
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from guardfs.base.files import HOST
from guardfs.base.services import table
from guardfs.core.known_hosts.registries import expanded
from guardfs.core.policy.anchoring import Resolver
from guardfs.core.policy.globs import ANY_DEPTH, Glob, GlobTree, is_literal, parse_glob, plain_start
from guardfs.core.policy.rules import Table
from guardfs.core.policy.verdicts import originals_of
from guardfs.core.secrets.finding import entries_by_ending

_MAX_SCRIPT_BYTES = 1 << 20
_INODES_SECONDS = 1
_MAX_REMEMBERED = 1024
_SOURCED = rb"""(?:source|\.)[ \t]+["']?(?:~|\$HOME|\$\{HOME\})["']?(/[^\s"';&|)]+)"""
_IN_PACKAGE = ("/node_modules/", "/site-packages/")


class TokenFile(NamedTuple):
    name: str  # the path by which its tool knows it, which differs for a backup or a link's target
    agents: tuple[str, ...] = ()  # the programs whose login it is
    is_listed: bool = True  # False for the target of a link that the sandbox may have made
    is_script: bool = False  # it sets a shell's variables


_SCRIPT = TokenFile("", is_script=True)


@cache
def _project_names() -> tuple[frozenset[str], re.Pattern[str]]:
    """The plain names, which need no compiling, and an expression for the rest."""
    names = table()["places"]["anywhere"]
    wild = "|".join(translate(name) for name in names if not is_literal(name))
    return frozenset(filter(is_literal, names)), re.compile(wild)


def is_project_file(name: str) -> bool:
    """Whether a file of this name holds tokens in any folder, as `.env` and its backups do."""
    plain, wild = _project_names()
    return name in plain or wild.match(name) is not None


class TokenPaths:
    """Reads nothing until it is asked."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._by_name = lru_cache(_MAX_REMEMBERED)(self._judge_name)
        self._found: dict[str, TokenFile] = {}  # the targets of links, and files that count by their content
        self._inodes: dict[tuple[int, int], TokenFile] = {}
        self._inodes_expire = 0.0

    def _judge_name(self, path: str) -> tuple[TokenFile | None, list[Table]]:
        """What the name alone makes of a file, or else the entries by which its content may count."""
        for each in (path, *originals_of(path)):
            listed = [file for state in self._tree.states_at(each) for file in state.values]
            if listed:
                file = max(listed, key=lambda file: (len(file.agents), file.is_script))
                return file if file.name else file._replace(name=each), []
            if is_project_file(each.rpartition("/")[2]) and not any(part in each for part in _IN_PACKAGE):
                return TokenFile(each), []
        return None, entries_by_ending(path)

    def at(self, path: str) -> TokenFile | None:
        """What lies at a real path, if it may hold tokens."""
        file, entries = self._by_name(path)
        if file:
            return file
        if entries and path not in self._found:
            content = HOST.data(path, _MAX_SCRIPT_BYTES) or b""
            has_login = re.search(rb"://[^\s/]*@", content)
            if has_login and any(re.search(each["pattern"].encode(), content) for each in entries):
                self._found[path] = TokenFile(path)
        return self._found.get(path)

    def was_found(self, path: str) -> bool:
        """Whether a link or its content has made it such a file. Nothing else changes what `at` says of a file."""
        return path in self._found

    def with_inode(self, found: os.stat_result) -> TokenFile | None:
        """The home's file of which this one is a hard link."""
        if found.st_nlink < 2:
            return None
        if time.monotonic() > self._inodes_expire:
            self._inodes, self._inodes_expire = {}, time.monotonic() + _INODES_SECONDS
            for path, file in self._existing.items():
                with suppress(OSError):
                    self._inodes[(status := os.stat(path)).st_dev, status.st_ino] = file
        return self._inodes.get((found.st_dev, found.st_ino))

    def note_link(self, path: str) -> None:
        """A symlink with such a name makes its target such a file."""
        if file := self.at(path):
            self._found.setdefault(os.path.realpath(path), file._replace(is_listed=False))

    def beneath(self, folder: str) -> list[str]:
        """The home's files in a folder, which would lose their names if it moved."""
        return [path for path in self._existing if path.startswith(f"{folder.rstrip('/')}/")]

    @cached_property
    def all_agents(self) -> list[str]:
        return [program for login in table()["login"] for program in login["programs"]]

    @cached_property
    def _globs(self) -> dict[str, TokenFile]:
        """Each pattern's kind of file, which has no name yet."""
        places = table()["places"]
        texts = [*places["home"], *(text for file in table()["file"] for text in file["paths"])]
        kinds = dict.fromkeys(texts, TokenFile("")) | dict.fromkeys([*places["shell"], *places["exports"]], _SCRIPT)
        for login in table()["login"]:
            kinds |= dict.fromkeys(login["paths"], TokenFile("", tuple(login["programs"])))
        return {pattern: kind for text, kind in kinds.items() for pattern in expanded(text, self._home)}

    @cached_property
    def _existing(self) -> dict[str, TokenFile]:
        """By real path. It includes the files that a shell's start-up files source."""
        found = {path: kind for pattern, kind in self._globs.items() for path in _files_matching(pattern)}
        for pattern in (each for text in table()["places"]["shell"] for each in expanded(text, self._home)):
            for script in _files_matching(pattern):
                for rest in re.findall(_SOURCED, HOST.data(script, _MAX_SCRIPT_BYTES) or b""):
                    found.setdefault(self._home + os.fsdecode(rest).replace("\0", ""), _SCRIPT)
        return {os.path.realpath(path): kind._replace(name=path) for path, kind in found.items()}

    @cached_property
    def _tree(self) -> GlobTree[TokenFile]:
        tree, resolve = GlobTree[TokenFile](), Resolver().resolve
        for pattern, kind in self._globs.items():
            folder, rest = parse_glob("/", pattern.lstrip("/"))
            rest = rest[:-1] if rest[-1] == ANY_DEPTH else rest
            tree.add(Glob(resolve(folder), rest), kind._replace(name="" if rest else folder))
        for path, file in self._existing.items():
            tree.add(Glob(path, ()), file)
        return tree


def _files_matching(pattern: str) -> list[str]:
    start = pattern if is_literal(pattern) else os.path.dirname(plain_start(pattern))
    # Most are absent, and `access` says so far sooner than `glob`.
    return glob.glob(pattern, include_hidden=True) if os.access(start, os.F_OK, follow_symlinks=False) else []
