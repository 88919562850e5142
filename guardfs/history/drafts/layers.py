"""How the kernel's overlayfs records changes in an upper folder."""

import os
import stat
from typing import NamedTuple

OPAQUE = "user.overlay.opaque"


class Layer(NamedTuple):
    root: str  # the real folder that it lies over
    upper: str
    work: str

    def upper_path(self, path: str) -> str:
        return self.upper + path[len(self.root) :]

    def hides(self, path: str) -> bool:
        """Whether the sandbox no longer sees what the host has at a path."""
        place = self.upper
        for name in filter(None, path[len(self.root) :].split("/")):
            try:
                status = os.lstat(place := f"{place}/{name}")
            except FileNotFoundError:
                return False
            if not stat.S_ISDIR(status.st_mode) or is_opaque(place):
                return True
        return False


def is_opaque(folder: str | int) -> bool:
    """An opaque folder has replaced the real one, whose files no longer show through."""
    try:
        return os.getxattr(folder, OPAQUE) == b"y"
    except OSError:
        return False
