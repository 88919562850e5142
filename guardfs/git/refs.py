"""Looks up a repository's branches and tags, without running git."""

import os

from guardfs.base.files import Files
from guardfs.git.layout import Repository

_MAX_BYTES = 64 << 20


class Refs:
    def __init__(self, repository: Repository, files: Files) -> None:
        self._repository, self._files = repository, files

    @property
    def branch(self) -> str:
        return self._text(f"{self._repository.git_dir}/HEAD").strip().removeprefix("ref: refs/heads/")

    def has_branch(self, name: str) -> bool:
        return self._has_any([f"refs/heads/{name}"])

    def has_ref(self, name: str) -> bool:
        """Whether it is a branch, a tag or a remote's branch, which `checkout` also takes by its short name."""
        remotes = dict.fromkeys(["origin", *self._files.names_in(f"{self._repository.common_dir}/refs/remotes")])
        folders = ("heads", "tags", "remotes", *(f"remotes/{remote}" for remote in remotes))
        return self._has_any([f"refs/{folder}/{name}" for folder in folders])

    def _has_any(self, refs: list[str]) -> bool:
        paths = [f"{self._repository.common_dir}/{ref}" for ref in refs]
        if any(self._files.exists(path) and not self._files.is_folder(path) for path in paths):
            return True
        packed = self._text(f"{self._repository.common_dir}/packed-refs")
        return any(f" {ref}\n" in packed for ref in refs)

    def _text(self, path: str) -> str:
        return os.fsdecode(self._files.data(path, _MAX_BYTES) or b"")
