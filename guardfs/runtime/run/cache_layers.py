"""Lays a private cache over the host's with the kernel's overlayfs, so that what the host has fetched shows through."""

import fcntl
import os
from collections.abc import Sequence
from itertools import count

from guardfs.base import places
from guardfs.base.language import tr
from guardfs.core.sandbox.bubblewrap import flat_name
from guardfs.doctor.layering import layering_problem


def claim_layers(bwrap: str, notices: list[str], paths: Sequence[str]) -> dict[str, str]:
    """The upper folder for each path. Where layers do not work there are none, and a notice says why."""
    if not paths:
        return {}
    slot = _free_slot()
    uppers = {path: os.path.join(slot, flat_name(path)) for path in paths}
    if problem := layering_problem(bwrap, uppers):
        text = tr("The sandbox does not see the packages in {folders}, and fetches its own.", folders=", ".join(paths))
        notices.append(f"{text} {problem}")
        return {}
    return uppers


def _free_slot() -> str:
    """Locks a folder for the upper layers, since two mounts must not share one. The lock ends with this process."""
    for number in count(1):
        slot = places.make_private(os.path.join(places.make_private(places.cache_dir()), "layers", str(number)))
        lock = os.open(slot, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(lock)
    return slot
