"""Finds out who is at the other end of a loopback connection."""

import os
from collections.abc import Iterator
from contextlib import suppress

from guardfs.base import client
from guardfs.core.process.procfs import identify, status_of

_LOOPBACK = "0100007F"


def is_trusted_peer(peer_port: int, own_port: int) -> bool:
    """Whether it is this user's, outside any sandbox. A guard that relays for its sandbox counts as inside."""
    found = _socket_of(peer_port, own_port)
    if found is None or found[0] != os.getuid():
        return False
    own = [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if _owner(pid) in (0, os.getuid())]
    holders = [pid for pid in own if _holds(pid, f"socket:[{found[1]}]")]
    if not holders:  # sshd hides its descriptors, even from the user whose port it forwards
        return any(map(_is_own_sshd, own))
    guards = {each["pid"] for each in client.request_all({"type": "status"}, lambda *_: None) if each["kind"] == "run"}
    return all(guards.isdisjoint(_lineage(pid)) and _is_on_the_host(pid) for pid in holders)


def _socket_of(port: int, peer_port: int) -> tuple[int, str] | None:
    """Its owner and inode."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[1].endswith(f"{_LOOPBACK}:{port:04X}") and row[2].endswith(f"{_LOOPBACK}:{peer_port:04X}"):
                    return int(row[7]), row[9]
    return None


def _owner(pid: int) -> int | None:
    with suppress(OSError):
        return os.stat(f"/proc/{pid}").st_uid
    return None


def _holds(pid: int, link: str) -> bool:
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{name}") == link:
                    return True
    return False


def _lineage(pid: int) -> Iterator[int]:
    while pid > 1 and (found := identify(pid)):
        yield pid
        pid = found.parent


def _shares_our_pids(pid: int) -> bool:
    return len(status_of(pid).get("NSpid", "").split()) == len(status_of(os.getpid()).get("NSpid", "").split())


def _is_on_the_host(pid: int) -> bool:
    """A browser from Flatpak has a PID namespace of its own."""
    return _shares_our_pids(pid) or os.path.exists(f"/proc/{pid}/root/.flatpak-info")


def _is_own_sshd(pid: int) -> bool:
    status = status_of(pid)
    is_own = status.get("Uid", "").split()[:1] == [str(os.getuid())]
    return is_own and status.get("Name", "").startswith("sshd") and _shares_our_pids(pid)
