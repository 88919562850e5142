"""Finds the system's programs that a guard runs outside the sandbox."""

import os
from collections.abc import Sequence

from guardfs.base.errors import SetupError
from guardfs.base.paths import is_within_any

_PACKAGES = {"bwrap": "bubblewrap", "fusermount3": "fuse3"}


def trusted_path(writable: Sequence[str]) -> list[str]:
    """PATH without the folders in which the agent could have put a program."""
    return [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and not is_within_any(os.path.normpath(folder), writable)
        and not is_within_any(os.path.realpath(folder), writable)
    ]


def find_program(name: str, writable: Sequence[str] = ()) -> str:
    for folder in trusted_path(writable):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK) and not is_within_any(os.path.realpath(path), writable):
            return path
    package = _PACKAGES.get(name, name)
    raise SetupError(f"{name} is not on PATH. Install {package}, for example with: sudo apt-get install {package}")
