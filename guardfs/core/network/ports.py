"""This machine's addresses, and what listens on its ports."""

import errno
import os
import socket
import time
from contextlib import suppress
from functools import lru_cache

from guardfs.base.hosts import Address, as_address, is_this_machine

_LISTENING = b"0A"


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def is_own(address: Address) -> bool:
    """Whether it is a loopback address, or one that this machine has on a network."""
    return is_this_machine(address) or address in _interface_addresses(int(time.monotonic()))


@lru_cache(maxsize=1)
def _interface_addresses(second: int) -> set[Address | None]:
    """Read anew each second, because a laptop changes networks."""
    import psutil

    return {as_address(each.address) for name, found in psutil.net_if_addrs().items() if name != "lo" for each in found}


def host_listens(address: Address, port: int) -> bool:
    """Found by a bind, so that the service hears nothing."""
    try:
        with socket.socket(family_of(address)) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((str(address), port))
    except OSError as error:
        return error.errno == errno.EADDRINUSE or (error.errno == errno.EACCES and port in listening_ports(os.getpid()))
    return False


def listening_ports(pid: int) -> set[int]:
    """In the network namespace of a process."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{pid}/net/{table}", "rb") as rows:
            ports |= {int(row[1][-4:], 16) for row in map(bytes.split, rows) if row[3] == _LISTENING}
    return ports


def service_on(port: int) -> str | None:
    """The name of the host's program on a port, or else of the service that usually has it."""
    import psutil

    with suppress(psutil.Error, OSError):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                return psutil.Process(each.pid).name()
    with suppress(OSError):
        return socket.getservbyport(port, "tcp")
    return None
