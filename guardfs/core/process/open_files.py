"""Which files are open for writing."""

import os
import stat
from contextlib import suppress


def open_for_writing(top: int | None = None) -> set[str]:
    """The paths that a process and its descendants have open for writing, or that any readable process has."""
    paths = set()
    for pid in _descendants(top) if top else filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                # The link's own mode tells how the file was opened.
                with suppress(OSError):
                    if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        paths.add(os.readlink(descriptor.path))
    return paths


def _descendants(top: int) -> list[str]:
    pids = [str(top)]
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as children:
                    pids += children.read().split()
    return pids
