"""A socket call in the sandbox, paused until its `respond` is called."""

from collections.abc import Callable
from typing import NamedTuple


class SocketCall(NamedTuple):
    name: str
    pid: int
    descriptor: int
    address: bytes  # a `sockaddr`. `listen` has none.
    respond: Callable[[int], None]  # with an errno, or 0 to let the call go on
