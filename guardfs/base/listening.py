"""Creates a guard's sockets, and tells systemd when a service is ready."""

import os
import socket
from contextlib import suppress

from guardfs.base.client import socket_address
from guardfs.base.errors import SetupError
from guardfs.base.language import tr


def listen(path: str, mode: int = 0o600) -> socket.socket:
    """Creates a listening socket. Its path appears only once it takes connections."""
    listener = socket.socket(socket.AF_UNIX)
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(4).hex()}")
    try:
        with socket_address(draft) as address:
            listener.bind(address)
        os.chmod(draft, mode)
        listener.listen(socket.SOMAXCONN)
        os.rename(draft, path)
    except OSError as error:
        listener.close()
        raise SetupError(
            tr("Cannot create the socket {path}: {cause}. Check its folder.", path=path, cause=error.strerror)
        ) from error
    return listener


def announce_ready() -> None:
    """Tells systemd that a `Type=notify` service is ready. Elsewhere it does nothing."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
