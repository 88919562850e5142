"""The overlay's interfaces to conveniences. They act only on files that an operation has been admitted to."""

import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

from guardfs.core.overlay.inodes import Node
from guardfs.core.policy.settings_keys import Split


class Locks(Protocol):
    """Keeps the host's programs out of a file while the sandbox has it open to write."""

    def locks_readers(self, tid: int) -> bool: ...
    def take(self, node: Node, fd: int, flags: int) -> bool: ...
    async def wait(self, node: Node, fd: int, flags: int, tid: int) -> None: ...
    def close(self, node: Node, fd: int) -> None: ...


class SettingsCopies(Protocol):
    """Shows the sandbox the keys that it wrote to a settings file, and that did not land."""

    def copy_of(self, node: Node, found: os.stat_result) -> bytes | None: ...
    def size_of(self, node: Node, found: os.stat_result) -> int: ...
    def save(self, path: str, written: bytes, split: Split) -> None: ...
    def drop(self, path: str) -> bool: ...


class RescueCopy(Protocol):
    """Keeps a staged file's content where it outlives the guard."""

    path: str

    def mirror(self, offset: int, data: bytes) -> None: ...
    def discard(self) -> None: ...
    def leave(self) -> None: ...


class Extras(NamedTuple):
    locks: Locks
    own_keys: SettingsCopies
    rescue: Callable[[int, str], RescueCopy]  # given a staged file's descriptor and path
