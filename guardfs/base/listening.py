"""Creates a guard's sockets."""

import os
import socket

from guardfs.base.client import socket_address
from guardfs.base.errors import SetupError


def listen(path: str, mode: int = 0o600) -> socket.socket:
    """The path appears only once the socket takes connections."""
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
        raise SetupError(f"Cannot create the socket {path}: {error.strerror}. Check its folder.") from error
    return listener
