"""Host names, addresses and the patterns that match them. Nothing here touches the network."""

import ipaddress
import re
from functools import lru_cache
from typing import NamedTuple

from guardfs.base.language import tr

LOCALHOST = "localhost"
DNS_ADDRESS = "127.0.0.53"  # where the guard answers look-ups, in the sandbox's network
_NAME = r"(?=.{1,253}$)([a-z0-9_]([a-z0-9_-]{0,62})\.)*[a-z0-9_]([a-z0-9_-]{0,62})"
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Destination(NamedTuple):
    host: str  # as `normal_host` gives it
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class HostPattern(NamedTuple):
    host: str  # a host, `*.name` or `*`
    port: int | None = None

    def matches(self, destination: Destination) -> bool:
        if self.port not in (None, destination.port):
            return False
        is_beneath = self.host.startswith("*.") and destination.host.endswith(self.host[1:])
        return self.host in ("*", destination.host) or (is_beneath and as_address(destination.host) is None)


@lru_cache(maxsize=1024)
def as_address(text: str) -> Address | None:
    """An IPv4-mapped address is its IPv4 address."""
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_this_machine(address: Address) -> bool:
    return address.is_loopback or address.is_unspecified


@lru_cache(maxsize=1024)
def normal_host(text: str) -> str | None:
    """One spelling for each host. None for anything that is neither a plain name nor an address."""
    text = text.lower().removeprefix("[").removesuffix("]").removesuffix(".")
    if (address := as_address(text)) is not None:
        return LOCALHOST if is_this_machine(address) else str(address)
    # The C library would read a name that ends in a number, such as 0x7f.1, as an address.
    if not re.fullmatch(_NAME, text, re.ASCII) or re.fullmatch(r"0x[0-9a-f]*|[0-9]+", text.rpartition(".")[2]):
        return None
    return LOCALHOST if text.endswith(".localhost") else text


def split_port(text: str) -> tuple[str, int | None]:
    """Raises `ValueError` for a port that is out of range."""
    found = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,9})", text, re.DOTALL)
    if found and not 0 < int(found[2]) < 65536:
        raise ValueError(tr("{text}: a port is from 1 to 65535", text=text))
    return (found[1], int(found[2])) if found else (text, None)


def parse_pattern(text: str) -> HostPattern:
    """Raises `ValueError`, with the remedy."""
    host, port = split_port(text)
    wildcard = "*." if host.startswith("*.") else ""
    name = host.removeprefix(wildcard)
    normal = "*" if host == "*" else normal_host(name if name.isascii() else name.encode("idna").decode())
    if normal is None:
        raise ValueError(
            tr("{text} is not a host. Write a name, *.name or an address, with :PORT if you like", text=repr(text))
        )
    return HostPattern(wildcard + normal, port)


def destination_of_url(url: str) -> Destination | None:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host = normal_host(parts.hostname or "")
        return Destination(host, parts.port or (80 if parts.scheme in ("http", "ws") else 443)) if host else None
    except ValueError:
        return None
