"""Reads and writes files through commands, so that the sandbox's view, rules and records all apply."""

import errno
import os
from shlex import quote

from guardfs.api.command import Command, StrPath
from guardfs.api.errors import RefusedError
from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.base.wire import Message

MAX_FILE_BYTES = 256 << 20
_IS_A_FIFO = 99  # opening one would wait for its other end
_ENGLISH = {"LC_ALL": "C"}  # for the error messages


class FileCommand(Command):
    """Writes `content` to a file, and makes the folders above it. With no content, it reads the file."""

    def __init__(self, path: StrPath, content: bytes | None = None) -> None:
        self._path = os.path.expanduser(path)
        name = os.path.join(".", self._path)
        if content is None:
            line = f"head -c {MAX_FILE_BYTES + 1} {quote(name)}"
        else:
            folder = quote(os.path.dirname(name))
            line = f"{{ test -d {folder} || mkdir -p {folder}; }} && cat > {quote(name)}"
        line = f"test -p {quote(name)} && exit {_IS_A_FIFO}; {line}"
        super().__init__(line, content, env=_ENGLISH, max_output=MAX_FILE_BYTES)

    def content(self, reply: Message) -> bytes:
        """What was read. Raises the `OSError` that the operation met."""
        if reply["returncode"] and reply["refused"]:
            text = tr(
                "{path} was refused: {reason}. Only an approver or the policy can allow it.",
                path=printable(self._path),
                reason=reply["refused"][-1]["reason"].rstrip("."),
            )
            raise RefusedError(text)
        if reply["returncode"] or self.is_truncated:
            complaint = self.output["stderr"].decode(errors="replace").strip()
            codes = (code for code in errno.errorcode if complaint.endswith(f": {os.strerror(code)}"))
            code = errno.EFBIG if self.is_truncated else errno.ESPIPE if reply["returncode"] == _IS_A_FIFO else 0
            code = code or next(codes, 0)
            raise OSError(code or errno.EIO, os.strerror(code) if code else complaint, self._path)
        return bytes(self.output["stdout"])
