"""Under `mount` the guard can see its own overlay, and its loop would wait for ever if it looked there.

A path or link that a consumer wrote can lead there, so such paths are resolved by `realpath` here.
"""

import os

from guardfs.base.paths import child, is_within_any, segments

_MAX_LINKS = 40  # as in the kernel
mountpoints: list[str] = []


def realpath(path: str) -> str:
    """`os.path.realpath` for an absolute path, except that no name in the guard's own mount is looked up."""
    resolved, rest, links = "/", segments(path)[::-1], 0
    while rest:
        name = rest.pop()
        if name in (".", ".."):
            resolved = resolved if name == "." else os.path.dirname(resolved)
            continue
        step = child(resolved, name)
        if is_within_any(step, mountpoints):
            return step
        if links < _MAX_LINKS and os.path.islink(step):
            target, links = os.readlink(step), links + 1
            rest += segments(target)[::-1]
            resolved = "/" if target.startswith("/") else resolved
        else:
            resolved = step
    return resolved


def leads_into_it(path: str) -> bool:
    return bool(mountpoints) and is_within_any(realpath(os.path.abspath(path)), mountpoints)
