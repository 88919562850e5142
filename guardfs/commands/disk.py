"""All that the classifier reads from the machine. A test or another caller can hand it a different one."""

import os
from collections.abc import Mapping
from itertools import islice

from guardfs.base.files import Files, read_regular_file
from guardfs.commands.shell.values import is_known

_MAX_MATCHES = 512
_MAX_WILDCARD_LEVELS = 2
_MAX_FILE_BYTES = 1 << 20
_MAX_PATH = 4096


def _is_usable(path: str) -> bool:
    return len(path) < _MAX_PATH and is_known(path) and "\0" not in path


class Disk(Files):
    _variables: Mapping[str, str] = {}

    def real_path(self, path: str) -> str:
        # Links under /proc and /dev would lead to this process's files, not to the command's.
        plain = os.path.normpath(path).replace("//", "/")
        return os.path.realpath(path) if _is_usable(path) and not plain.startswith(("/proc/", "/dev/")) else plain

    def real_name(self, path: str) -> str:
        """Like `real_path`, but a symlink at the end is the thing named."""
        folder, name = os.path.split(path)
        return self.real_path(path) if name in ("", ".", "..") else os.path.join(self.real_path(folder), name)

    def is_folder(self, path: str) -> bool:
        return _is_usable(path) and os.path.isdir(path)

    def exists(self, path: str) -> bool:
        return _is_usable(path) and os.path.lexists(path)

    def matches(self, pattern: str, cwd: str) -> list[str]:
        """What a wildcard expands to. Empty where that is nothing, or too much to list."""
        levels = sum(any(wildcard in level for wildcard in "*?[") for level in pattern.split("/"))
        if pattern == "[" or levels > _MAX_WILDCARD_LEVELS or not _is_usable(pattern) or not _is_usable(cwd):
            return []
        import glob

        found = list(islice(glob.iglob(pattern, root_dir=cwd), _MAX_MATCHES + 1))
        return sorted(found) if len(found) <= _MAX_MATCHES else []

    def text(self, path: str) -> str | None:
        try:
            return read_regular_file(path, _MAX_FILE_BYTES).decode("utf-8-sig", "replace")
        except (OSError, ValueError):
            return None

    def predates_run(self, path: str) -> bool:
        """Whether a file is as it was before the agent started. Outside a run, every file counts as such."""
        return self.exists(path)

    def variable(self, name: str) -> str:
        return self._variables.get(name, os.environ.get(name, ""))

    def with_variables(self, variables: Mapping[str, str]) -> "Disk":
        """The same files, for a command that has these variables set."""
        if not variables:
            return self
        from copy import copy

        changed = copy(self)
        changed._variables = variables
        return changed
