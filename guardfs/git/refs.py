"""Reads a repository's refs, without running git. They are loose files and `packed-refs`, or a stack of reftables."""

import os
import re
from functools import cached_property

from guardfs.base.files import Files
from guardfs.git.layout import Repository

OBJECT_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_MAX_BYTES = 64 << 20
_MAX_TABLES = 1000
_REFTABLE_HEAD = b"ref: refs/heads/.invalid"  # what the file HEAD holds where the real one is in a table


def packed_values(content: bytes) -> dict[str, bytes]:
    """The refs in a `packed-refs` file, by name."""
    lines = re.findall(rb"^(%b) (.+)$" % OBJECT_ID, content, re.MULTILINE)
    return {os.fsdecode(name): value for value, name in lines}


class Refs:
    """A ref's value is an id in hex, `ref: NAME`, or whatever a damaged file holds."""

    def __init__(self, repository: Repository, files: Files) -> None:
        self._git_dir, self._common_dir, self._files = repository.git_dir, repository.common_dir, files

    @property
    def branch(self) -> str:
        return os.fsdecode(self.head_in(self._git_dir)).removeprefix("ref: refs/heads/")

    @cached_property
    def uses_reftable(self) -> bool:
        is_marked = self._read(f"{self._common_dir}/HEAD").strip() == _REFTABLE_HEAD
        return is_marked or self._files.exists(f"{self._common_dir}/reftable/tables.list")

    def head_in(self, git_dir: str) -> bytes:
        """Each worktree has a HEAD of its own."""
        head = self._read(f"{git_dir}/HEAD").strip()
        if head != _REFTABLE_HEAD:
            return head
        return ((self._tables if git_dir == self._common_dir else self._stack(git_dir)) or {}).get("HEAD", b"")

    def has_branch(self, name: str) -> bool:
        return self._has_any([f"refs/heads/{name}"])

    def has_ref(self, name: str) -> bool:
        """Whether it is a branch, a tag or a remote's branch, which `checkout` also takes by its short name."""
        in_tables = (ref.split("/")[2] for ref in self._tables or () if ref.startswith("refs/remotes/"))
        remotes = dict.fromkeys(["origin", *self._files.names_in(f"{self._common_dir}/refs/remotes"), *in_tables])
        folders = ("heads", "tags", "remotes", *(f"remotes/{remote}" for remote in remotes))
        return self._has_any([f"refs/{folder}/{name}" for folder in folders])

    @cached_property
    def values(self) -> dict[str, bytes]:
        """By name, with this worktree's `HEAD`. Of loose refs, it has as many as `files` lists."""
        head = {"HEAD": self.head_in(self._git_dir)}
        if self.uses_reftable:
            return (self._tables or {}) | head
        refs, names = packed_values(self._packed), ["refs"]
        for name in names:
            if self._files.is_folder(path := f"{self._common_dir}/{name}"):
                names += [f"{name}/{each}" for each in self._files.names_in(path) if not each.endswith(".lock")]
            elif (value := self._files.data(path, _MAX_BYTES)) is not None:
                refs[name] = value.strip()
        return refs | head

    def faults(self) -> set[str]:
        """The refs, and the files or folders of refs, that git cannot read."""
        faults = {
            name for name, value in self.values.items() if not re.fullmatch(rb"%b|ref: refs/.+" % OBJECT_ID, value)
        }
        line = rb"#.*|\^%b|%b .+" % (OBJECT_ID, OBJECT_ID)
        if not all(re.fullmatch(line, each) for each in self._packed.splitlines()):
            faults.add("packed-refs")
        return faults | {"reftable"} if self.uses_reftable and self._tables is None else faults

    def _has_any(self, refs: list[str]) -> bool:
        if self.uses_reftable:
            return any(ref in (self._tables or ()) for ref in refs)
        paths = [f"{self._common_dir}/{ref}" for ref in refs]
        if any(self._files.exists(path) and not self._files.is_folder(path) for path in paths):
            return True
        return any(os.fsencode(f" {ref}\n") in self._packed for ref in refs)

    @cached_property
    def _packed(self) -> bytes:
        return self._read(f"{self._common_dir}/packed-refs")

    @cached_property
    def _tables(self) -> dict[str, bytes] | None:
        return self._stack(self._common_dir)

    def _stack(self, git_dir: str) -> dict[str, bytes] | None:
        """What a folder's tables say, the later overriding the earlier. None if one of them cannot be read."""
        if (listed := self._files.data(f"{git_dir}/reftable/tables.list", _MAX_BYTES)) is None:
            return None
        from guardfs.git.reftable import parse_table

        names, room = os.fsdecode(listed).split(), _MAX_BYTES
        if len(names) > _MAX_TABLES or any("/" in name for name in names):
            return None
        refs: dict[str, bytes | None] = {}
        for name in names:
            room -= len(raw := self._files.data(f"{git_dir}/reftable/{name}", room) or b"")
            try:
                refs |= parse_table(raw)
            except ValueError:
                return None
        return {name: value for name, value in refs.items() if value is not None}

    def _read(self, path: str) -> bytes:
        return self._files.data(path, _MAX_BYTES) or b""
