"""What the caller and its guard pass to each other as descriptors."""

import os
import socket
from array import array
from typing import BinaryIO

from guardfs.base.kernel import memfd_create

REQUEST_DESCRIPTORS = 7


def memory_file(content: bytes = b"") -> BinaryIO:
    """A file with no name, positioned at its start. Unlike a packet, it holds any amount."""
    file = open(memfd_create("guardfs"), "r+b")  # noqa: SIM115
    file.write(content)
    file.seek(0)
    file.flush()
    return file


def content_of(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def rights(*descriptors: int) -> list[tuple[int, int, bytes]]:
    """The ancillary data with which `sendmsg` passes these."""
    return [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors).tobytes())]
