"""Checks objects and edits an index with git, in a temporary repository that has nobody's settings or hooks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from guardfs.git.sandboxed import ask_git

IndexEntries = dict[str, list[str]]  # by path, `MODE ID STAGE` for each of its stages
_SECONDS = 600


class GitError(Exception):
    pass


class ScratchRepository:
    """It borrows the objects of `common_dir`. `shown` are the other folders that git may read."""

    def __init__(self, folder: str, common_dir: str, shown: Sequence[str], id_length: int) -> None:
        self._folder, self._shown, self._id_length = folder, [f"{common_dir}/objects", *shown], id_length
        os.makedirs(f"{folder}/.git/refs")
        hashing = "sha1" if id_length == 40 else "sha256"
        self.write("HEAD", b"ref: refs/heads/main\n")
        self.write("config", f"[core]\nrepositoryformatversion=1\n[extensions]\nobjectformat={hashing}\n".encode())
        self.write("objects/info/alternates", os.fsencode(f"{common_dir}/objects\n"))

    def write(self, name: str, content: bytes) -> None:
        with open(self._place(name), "wb") as file:
            file.write(content)

    def link(self, name: str, source: str) -> None:
        if not os.path.lexists(place := self._place(name)):
            os.symlink(source, place)

    def is_pack_sound(self, name: str) -> bool:
        """Whether each object of a pack has the id that its index gives it."""
        return self._ask("verify-pack", f".git/{name}") is not None

    def is_ancestor(self, older: bytes, newer: bytes) -> bool:
        return self._ask("merge-base", "--is-ancestor", older.decode(), newer.decode()) is not None

    def has_all_objects(self, tips: Sequence[bytes], known: Sequence[bytes]) -> bool:
        """Whether nothing is missing between the commits that are `known` to be whole and `tips`."""
        listed = b"".join([*(tip + b"\n" for tip in tips), *(b"^%b\n" % tip for tip in known)])
        walk = "rev-list", "--objects", "--quiet", "--exclude-promisor-objects", "--stdin"
        return self._ask(*walk, given=listed) is not None

    def entries_of(self, index: bytes | None) -> IndexEntries:
        if index is None:
            return {}
        self.write("index", index)
        if (listed := self._ask("ls-files", "--stage", "-z")) is None:
            raise GitError
        entries: IndexEntries = {}
        for state, _, path in (line.partition("\t") for line in listed):
            entries.setdefault(path, []).append(state)
        return entries

    def edited(self, index: bytes, changed: Mapping[str, list[str]]) -> bytes:
        """An index in one file, with other entries for some paths."""
        self.write("index", index)
        removal = f"0 {'0' * self._id_length} 0"
        lines = (f"{state}\t{path}\0" for path, states in changed.items() for state in (removal, *states))
        update = "update-index", "--no-split-index", "-z", "--index-info"
        if self._ask(*update, given=os.fsencode("".join(lines))) is None:
            raise GitError
        with open(self._place("index"), "rb") as file:
            return file.read()

    def _place(self, name: str) -> str:
        os.makedirs(os.path.dirname(place := f"{self._folder}/.git/{name}"), exist_ok=True)
        return place

    def _ask(self, *arguments: str, given: bytes = b"") -> list[str] | None:
        self.write("input", given)
        with open(self._place("input"), "rb") as stdin:
            return ask_git(self._folder, self._shown, *arguments, is_scratch=True, stdin=stdin, seconds=_SECONDS)


@contextmanager
def scratch_repository(common_dir: str, shown: Sequence[str], id_length: int) -> Iterator[ScratchRepository]:
    with TemporaryDirectory(prefix="guardfs-git-") as folder:
        yield ScratchRepository(folder, common_dir, shown, id_length)
