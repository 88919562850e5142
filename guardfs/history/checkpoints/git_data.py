"""Tells apart the files that git writes at every turn, for which a run's history can do less."""

import re
from collections.abc import Sequence

_LOOSE = re.compile(r"objects/[0-9a-f]{2}(?:/(?:[0-9a-f]{38}|[0-9a-f]{62}))?")
_DRAFT = re.compile(r"objects/[0-9a-f]{2}/tmp_obj_\w{6}")

# By name, because a worktree with its own `Cargo.lock` can lie in a git folder.
_LOCK = re.compile(r"(?:worktrees/[^/]+/)?(?:index|[A-Z_]+|packed-refs|refs/.+|objects/maintenance)\.lock")


class GitData:
    def __init__(self, git_dirs: Sequence[str]) -> None:
        self._prefixes = tuple({f"{folder}/" for folder in git_dirs})

    def holds(self, path: str) -> bool:
        return path.startswith(self._prefixes)

    def is_lock(self, path: str) -> bool:
        """A rewind may remove one. It never brings one back, since that would stop git."""
        return path.endswith(".lock") and self._matches(_LOCK, path)

    def is_loose(self, path: str) -> bool:
        """Whether it is a loose object or its folder. An object's name settles its content."""
        return "/objects/" in path and self._matches(_LOOSE, path)

    def is_draft(self, path: str) -> bool:
        """Git writes an object under such a name first. One that is left over is rubbish, which `git gc` removes."""
        return "/tmp_obj_" in path and self._matches(_DRAFT, path)

    def _matches(self, pattern: re.Pattern[str], path: str) -> bool:
        for prefix in self._prefixes:  # noqa: SIM110 (each object comes here six times, and `any` is slower)
            if path.startswith(prefix) and pattern.fullmatch(path, len(prefix)):
                return True
        return False
