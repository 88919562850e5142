"""A blocking client for guards' sockets."""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from guardfs.base import places, wire
from guardfs.base.errors import GuardGoneError, GuardSilentError, ProtocolError
from guardfs.base.language import tr
from guardfs.base.text import say
from guardfs.base.wire import Message

SOCKET_SUFFIX = ".sock"
REPLY_SECONDS = 5.0


def control_socket(session: str) -> str:
    return os.path.join(places.runtime_dir(), session + SOCKET_SUFFIX)


def session_of(identifier: str) -> str:
    """The guard that a question or an unsaved grant belongs to. Their ids start with the guard's."""
    return identifier.partition("-")[0]


def sessions() -> list[str]:
    """The guards that have a control socket. One that was just killed may be among them."""
    try:
        names = os.listdir(places.runtime_dir())
    except (FileNotFoundError, PermissionError):
        return []
    return sorted(name.removesuffix(SOCKET_SUFFIX) for name in names if name.endswith(SOCKET_SUFFIX))


def ask_socket() -> str | None:
    """The enclosing guard's ask socket, for a process inside a sandbox."""
    return os.environ.get(places.ASK_SOCKET_VARIABLE) or None


@contextmanager
def socket_address(path: str) -> Iterator[str]:
    """An address for `path` that fits sun_path's 108 bytes, however long its folder's name is."""
    folder = os.open(os.path.dirname(path) or ".", os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def request(path: str, message: Message, timeout: float | None = REPLY_SECONDS) -> Message:
    """Send one request and return its reply. A refusal raises `ProtocolError` with the guard's words."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            with socket_address(path) as address:
                connection.connect(address)
            if _is_suspended(connection):
                raise TimeoutError
            connection.sendall(wire.encode(message))
            with connection.makefile("rb") as replies:
                line = replies.readline()
    except (TimeoutError, BlockingIOError) as error:
        name = os.path.basename(path).removesuffix(SOCKET_SUFFIX)
        text = tr("The guard {id} is suspended or does not answer. Resume it, for example with `fg`.", id=name)
        raise GuardSilentError(text) from error
    except OSError as error:
        raise GuardGoneError(
            tr("No guard answers at {path}: {cause}.", path=path, cause=error.strerror or error)
        ) from error
    if not line:
        raise GuardGoneError(tr("The guard at {path} ended before it answered.", path=path))
    reply = wire.decode(line)
    if not reply.get("ok"):
        raise ProtocolError(str(reply.get("error")))
    return reply


def request_all(message: Message, on_silence: Callable[[str, str], None] | None = None) -> list[Message]:
    """The replies of all running guards. `on_silence` gets the session of each that gave none, and the cause."""
    replies = []
    for session in sessions():
        try:
            replies.append(request(control_socket(session), message))
        except GuardSilentError as error:
            if on_silence is not None:
                on_silence(session, str(error))
        except GuardGoneError:
            continue
    return replies


def say_silence(session: str, cause: str) -> None:
    say(cause)


def _is_suspended(connection: socket.socket) -> bool:
    """Whether the guard is stopped, so that no reply will come. False in a sandbox, which cannot see its process."""
    pid = int.from_bytes(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], sys.byteorder)
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b") ")[2].startswith(b"T")
    return False
