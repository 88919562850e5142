"""Git's `store` helper saves its whole file after each login that worked, with that login moved to the top."""

import os
from collections.abc import Callable

from guardfs.core.process.tree import Actor


def is_storing(actor: Actor) -> bool:
    argv = actor.process.argv if actor.process else ("",)
    return os.path.basename(argv[0]) == "git-credential-store" or argv[1:2] == ("credential-store",)


def only_reorders(actor: Actor, versions: Callable[[], tuple[bytes, bytes]]) -> bool:
    return is_storing(actor) and len(set(map(_logins, versions()))) == 1


def _logins(content: bytes) -> frozenset[bytes]:
    """Git writes a line that a person typed in its own spelling."""
    from urllib.parse import unquote_to_bytes

    return frozenset(unquote_to_bytes(line).rstrip(b"/") for line in content.split())
