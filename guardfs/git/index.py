"""Reads which folders a repository's index names, without running git."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from guardfs.base import places
from guardfs.base.files import HOST, Files
from guardfs.git.layout import Repository, find_repository

_MAX_INDEX_BYTES = 256 << 20


class TrackedFolders:
    """Says whether git tracks anything in a folder, by the index of the nearest repository."""

    def __init__(self) -> None:
        self._by_parent: dict[str, Index | None] = {}
        self._by_top: dict[str, Index] = {}

    def __contains__(self, folder: str) -> bool:
        if (parent := os.path.dirname(folder)) not in self._by_parent:
            found = find_repository(parent, self._home)
            self._by_parent[parent] = found and self._by_top.setdefault(found.top, Index(found))
        index = self._by_parent[parent]
        return index is not None and index.tracks(folder)

    @cached_property
    def _home(self) -> str:
        return places.home()


class Index:
    def __init__(self, repository: Repository, files: Files = HOST) -> None:
        self._top, self._git_dir, self._files = repository.top, repository.git_dir, files
        self._mentions: dict[bytes, bool] = {}
        self._is_unreadable = False

    def tracks(self, folder: str) -> bool:
        relative = os.fsencode(folder.removeprefix(self._top).lstrip("/"))
        if (name := os.path.basename(relative)) not in self._mentions:
            # A search spares most starts the parsing. Version 4 abbreviates paths, so it must be parsed.
            self._mentions[name] = any(name in raw or raw[7:8] == b"\4" for raw in self._contents)
        return self._mentions[name] and relative in self._folders

    def may_track(self, folder: str) -> bool:
        """Like `tracks`, but also true if the index cannot be read."""
        return self.tracks(folder) or self._is_unreadable

    @cached_property
    def _contents(self) -> list[bytes]:
        shared = [name for name in self._files.names_in(self._git_dir) if name.startswith("sharedindex.")]
        paths = filter(self._files.exists, (f"{self._git_dir}/{name}" for name in ("index", *shared)))
        contents = [self._files.data(path, _MAX_INDEX_BYTES) or b"" for path in paths]
        self._is_unreadable |= not all(raw.startswith(b"DIRC") for raw in contents)
        return contents

    @cached_property
    def _folders(self) -> set[bytes]:
        folders: set[bytes] = set()
        for raw in self._contents:
            for id_bytes in (20, 32):  # only the repository's settings say which hash it uses
                with suppress(ValueError, IndexError):
                    folders |= set(_tracked_paths(raw, id_bytes))
                    break
            else:
                self._is_unreadable = True
        for path in list(folders):
            while (path := path.rpartition(b"/")[0]) and path not in folders:
                folders.add(path)
        return folders


def _tracked_paths(raw: bytes, id_bytes: int) -> Iterator[bytes]:
    """The paths in an index of version 2, 3 or 4, as gitformat-index(5) describes it."""
    position, path = 12, b""
    for _ in range(int.from_bytes(raw[8:12], "big")):
        start, position = position, position + 40 + id_bytes
        flags = raw[position] << 8 | raw[position + 1]
        position += 4 if flags & 0x4000 else 2
        if raw[7] == 4:
            dropped = raw[position] & 0x7F
            while raw[position] & 0x80 and dropped <= len(path):
                position += 1
                dropped = (dropped + 1) << 7 | raw[position] & 0x7F
            end = raw.index(0, position + 1)
            path, position = path[: len(path) - dropped] + raw[position + 1 : end], end + 1
        else:
            end = raw.index(0, position)
            path, position = raw[position:end], start + (end - start + 8) // 8 * 8
        if min(len(path), 0xFFF) != flags & 0xFFF:
            raise ValueError("not an index with ids of this length")
        yield path
