"""Tells systemd that a `Type=notify` service has started."""

import os
import socket
from contextlib import suppress


def announce_ready() -> None:
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
