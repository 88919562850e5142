"""Tells whether a paused thread has a signal pending that should end its call."""

import signal

from guardfs.core.process.procfs import status_of


def _mask(*names: str) -> int:
    return sum(1 << (signal.Signals[f"SIG{name}"] - 1) for name in names)


_ENDING = _mask("INT", "TERM", "HUP", "QUIT", "KILL")
_HARMLESS = _mask("CHLD", "WINCH", "URG", "CONT", "STOP", "TSTP", "TTIN", "TTOU")


def is_interrupted(tid: int) -> bool:
    status = status_of(tid)
    if not status or status["State"].startswith(("Z", "X")):
        return True
    own, shared, blocked, ignored, caught = (
        int(status[key], 16) for key in ("SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt")
    )
    pending = (own | shared) & ~blocked & ~ignored
    return bool(pending & _ENDING or pending & ~caught & ~_HARMLESS)
