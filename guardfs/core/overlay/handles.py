"""Open files and folders."""

import mmap
import os
from dataclasses import dataclass, field
from typing import Any

from guardfs.base import kernel
from guardfs.core.approval.requests import Effect
from guardfs.core.overlay.authorizer import Authorization
from guardfs.core.overlay.inodes import Node
from guardfs.core.overlay.token_view import TokenView

_CHANGING = os.O_ACCMODE | os.O_TRUNC


@dataclass(eq=False, slots=True)
class Handle:
    """Something that the sandbox has open. The descriptor is also the handle's number."""

    fd: int
    node: Node
    opener: int  # a thread


@dataclass(eq=False, slots=True)
class OpenFile(Handle):
    """A file that the sandbox has open."""

    flags: int
    authorizations: list[Authorization] = field(default_factory=list)  # they end when the file is closed
    judged_whole: bool = False  # a write passes only if it is the whole file, with harmless content
    owes_truncation: bool = False  # it is judged whole, and its program believes that it has been emptied
    has_written: bool = False
    command: str = ""  # of the program that opened it, if it is judged whole
    moved: bool = False  # another process gave the file a name that asks, so each write is judged
    remove_if_empty: bool = False
    view: TokenView | None = None  # of a file that may hold tokens

    @property
    def writable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def is_plain(self) -> bool:
        """Whether it was opened to read with no verdict, so that it has nothing to end and holds no lock."""
        return not (self.authorizations or self.view or self.remove_if_empty or self.flags & _CHANGING)

    @property
    def writes_freely(self) -> bool:
        return self.writable and not self.judged_whole and not self.moved

    @property
    def resizes_freely(self) -> bool:
        """Whether it may be resized with no new question. An approval to append does not cover truncating."""
        appends = (each.permit is not None and each.intent.effect is Effect.APPEND for each in self.authorizations)
        return self.writes_freely and not any(appends)

    def write(self, offset: int, data: bytes) -> int:
        # The kernel's idea of the end is stale if the host has appended since.
        appends, written = self._appends(offset), len(data)
        if self.view and self.view.takes_writes:
            self.view.write(None if appends else offset, data)
        else:
            written = kernel.append(self.fd, data) if appends else os.pwrite(self.fd, data, offset)
        self.node.size = max(self.node.size, offset + written)
        return written

    def resize(self, size: int) -> None:
        if self.view and self.view.takes_writes:
            self.view.resize(size)
        else:
            os.ftruncate(self.fd, size)

    def _appends(self, offset: int) -> bool:
        if not self.flags & os.O_APPEND:
            return False
        could_be_mapped_page = offset % mmap.PAGESIZE == 0 and offset < self.node.size
        return self.flags & os.O_ACCMODE == os.O_WRONLY or not could_be_mapped_page


@dataclass(eq=False, slots=True)
class OpenFolder(Handle):
    """A folder that the sandbox is listing."""

    names: list[Any] = field(default_factory=list)  # fixed at the start of a listing, so that offsets stay valid
