"""Lays a private cache over the host's with the kernel's overlayfs, so that what the host has fetched shows through."""

import fcntl
import os
import subprocess
from collections.abc import Sequence
from itertools import count

from guardfs.base import places
from guardfs.base.errors import SetupError
from guardfs.base.programs import find_program

_PROBE_SECONDS = 10


def flat_name(path: str) -> str:
    return path.strip("/").replace("%", "%25").replace("/", "%2F")


def layer_arguments(path: str, upper: str) -> tuple[str, ...]:
    return "--overlay-src", path, "--overlay", upper, f"{upper}%work", path


def claim_layers(paths: Sequence[str], writable: Sequence[str]) -> dict[str, str]:
    """The upper folder for each path. None at all where bubblewrap (before 0.10) or the file system cannot layer."""
    if not paths:
        return {}
    slot = _free_slot()
    uppers = {path: os.path.join(slot, flat_name(path)) for path in paths}
    for upper in uppers.values():
        places.make_private(upper)
        places.make_private(f"{upper}%work")
    arguments = [word for path, upper in uppers.items() for word in layer_arguments(path, upper)]
    try:
        bwrap = find_program("bwrap", (*writable, places.cache_dir()))
        probe = [bwrap, "--unshare-user", "--ro-bind", "/", "/", *arguments, bwrap, "--version"]
        subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS, check=True)
    except (SetupError, subprocess.SubprocessError):
        return {}
    return uppers


def _free_slot() -> str:
    """Two mounts must not share an upper folder. The lock lasts as long as this process."""
    for number in count(1):
        slot = places.make_private(os.path.join(places.make_private(places.cache_dir()), "layers", str(number)))
        lock = os.open(slot, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(lock)
    return slot
