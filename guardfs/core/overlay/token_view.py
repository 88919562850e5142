"""An open file that may hold tokens, as the sandbox sees it.

Each read and write goes by the whole file. So no offset, resize or partial write lays a part of a token bare.
"""

import errno
import os

from guardfs.base import kernel
from guardfs.core.overlay.inodes import changed_lately, proc_path
from guardfs.core.secrets.token_files import MAX_BYTES, TokenFiles, content_of, overwrite
from guardfs.core.secrets.token_paths import TokenFile


class TokenView:
    """With `is_real`, for an agent's own login, it shows the real tokens."""

    def __init__(self, tokens: TokenFiles, path: str, file: TokenFile, fd: int, is_real: bool = False) -> None:
        self.is_real = is_real
        self._tokens, self._path, self._file, self._fd = tokens, path, file, fd
        self._unsaved: bytes | None = None  # a login that is blank or incomplete, and so has not landed
        self._stamp: object = None
        self._real = self._shown = b""

    @property
    def takes_writes(self) -> bool:
        """False where a write can go straight to the file."""
        self._content()
        matters = bool(self._file.agents) or self._tokens.has_held_tokens(self._path)
        return matters and os.fstat(self._fd).st_size <= MAX_BYTES

    def read(self, offset: int, size: int) -> bytes:
        if os.fstat(self._fd).st_size > MAX_BYTES:
            return os.pread(self._fd, size, offset)
        return self._content()[offset : offset + size]

    def write(self, offset: int | None, data: bytes) -> None:
        """With no offset it appends."""
        content = self._content()
        start = _within_limit(len(content) if offset is None else offset)
        self.save(content[:start].ljust(start, b"\0") + data + content[start + len(data) :])

    def resize(self, size: int) -> None:
        self.save(self._content()[:size].ljust(_within_limit(size), b"\0"))

    def save(self, content: bytes) -> None:
        self._content()
        real = self._tokens.restored(self._path, content)
        self._unsaved = content if self._tokens.would_blank_login(self._path, real) else None
        if self._unsaved is not None:
            return
        self._stamp = None
        if real.startswith(self._real):  # the host may be appending too
            rest = real[len(self._real) :]
            while rest:
                rest = rest[kernel.append(self._fd, rest) :]
        else:
            overwrite(self._fd, real)

    def postpones_truncation(self) -> bool:
        """Call it before the file is emptied. A login keeps its content until a complete one takes its place."""
        self._content()
        if self._tokens.would_blank_login(self._path, b""):
            self._unsaved = b""
        return self._unsaved is not None

    def close(self) -> None:
        if self._unsaved is not None:
            self._tokens.keeps_login(self._path, self._unsaved)

    def _content(self) -> bytes:
        found = os.fstat(self._fd)
        if (stamp := (found.st_size, found.st_ctime_ns)) != self._stamp:
            self._stamp = None if changed_lately(found) else stamp
            self._real = content_of(proc_path(self._fd))
            self._shown = self._tokens.shown(self._path, self._real, self._file)
        if self._unsaved is not None:
            return self._unsaved
        return self._real if self.is_real else self._shown


def _within_limit(size: int) -> int:
    if size > MAX_BYTES:
        raise OSError(errno.EFBIG, "a file with tokens cannot be so large")
    return size
