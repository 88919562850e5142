"""Reads a process's identity, status and pending signals from /proc."""

import os
import signal
from typing import NamedTuple

TICK_NANOSECONDS = 10**9 // os.sysconf("SC_CLK_TCK")
RUNS, WAITS_FOR_DISK = "R", "D"


class Identity(NamedTuple):
    """Names one process. A pid alone could be reused."""

    pid: int
    start_ticks: int


class Stat(NamedTuple):
    identity: Identity
    parent: int
    image: tuple[bytes, ...]  # its name and where its code and stack lie, which differ once it has executed a program


def identify(pid: int) -> Stat | None:
    """Reads /proc/PID/stat. Each guarded write pays for this, so it does without psutil."""
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            name, _, rest = os.read(descriptor, 1024).rpartition(b")")
        finally:
            os.close(descriptor)
        fields = rest.split(None, 26)
        return Stat(Identity(pid, int(fields[19])), int(fields[1]), (name, *fields[23:26]))
    except (OSError, IndexError):
        return None


def is_alive(identity: Identity) -> bool:
    found = identify(identity.pid)
    return found is not None and found.identity == identity


def status_of(tid: int) -> dict[str, str]:
    try:
        with open(f"/proc/{tid}/status", encoding="latin-1", newline="\n") as file:
            return {key: value.strip() for key, _, value in (line.partition(":") for line in file)}
    except OSError:
        return {}


def thread_state(tid: int) -> str:
    """The letter that `ps` shows. Empty if the thread has gone."""
    return status_of(tid).get("State", "")[:1]


def _signal_mask(*names: str) -> int:
    return sum(1 << (signal.Signals[f"SIG{name}"] - 1) for name in names)


_ENDING = _signal_mask("INT", "TERM", "HUP", "QUIT", "KILL")
_HARMLESS = _signal_mask("CHLD", "WINCH", "URG", "CONT", "STOP", "TSTP", "TTIN", "TTOU")


def is_interrupted(tid: int) -> bool:
    """Whether a paused thread has a signal pending that should end its call."""
    status = status_of(tid)
    if not status or status["State"].startswith(("Z", "X")):
        return True
    own, shared, blocked, ignored, caught = (
        int(status[key], 16) for key in ("SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt")
    )
    pending = (own | shared) & ~blocked & ~ignored
    return bool(pending & _ENDING or pending & ~caught & ~_HARMLESS)
