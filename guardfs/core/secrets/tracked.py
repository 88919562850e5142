"""Tells which of a workspace's files git tracks. Those keep their tokens, or git would take the stand-ins for edits."""

import os

from guardfs.base.files import HOST
from guardfs.base.long_paths import status
from guardfs.base.paths import is_within_any
from guardfs.core.policy.verdicts import Policy
from guardfs.git.index import Index
from guardfs.git.layout import Repository, find_repository

_MAX_INDEX_BYTES = 256 << 20


class TrackedFiles:
    """A `git add` in a sandbox stores stand-ins, and uncovers nothing."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._at_first: dict[str, tuple[Repository | None, bool]] = {}
        self._latest: dict[str, tuple[object, bool]] = {}

    def includes(self, path: str, content: bytes, shown: bytes) -> bool:
        """Whether git tracked the file when it was first seen, or has since stored its real content."""
        if not is_within_any(path, self._policy.workspaces):
            return False
        if path not in self._at_first:
            found = find_repository(os.path.dirname(path), self._policy.home)
            self._at_first[path] = found, bool(found and Index(found).tracks(path) and not _is_staged(found, shown))
            self._latest[path] = (found and _stamp(found), content), False
        repository, was_tracked = self._at_first[path]
        if repository is None or was_tracked:
            return was_tracked
        if self._latest[path][0] != (state := (_stamp(repository), content)):
            self._latest[path] = state, _is_staged(repository, content)
        return self._latest[path][1]


def _stamp(repository: Repository) -> object:
    found = status(f"{repository.git_dir}/index")
    return found and (found.st_ino, found.st_ctime_ns)


def _is_staged(repository: Repository, content: bytes) -> bool:
    import hashlib

    index = HOST.data(f"{repository.git_dir}/index", _MAX_INDEX_BYTES) or b""
    blob = b"blob %d\0%b" % (len(content), content)
    return any(hashlib.new(name, blob).digest() in index for name in ("sha1", "sha256"))
