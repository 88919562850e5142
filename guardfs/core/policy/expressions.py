"""Runs the regular expressions of a user's or a project's rules, within a limit of processor time.

`re` can take exponential time, holds the interpreter's lock meanwhile, and cannot be interrupted. So the search runs
in a child process, which the kernel ends when its timer runs out. The child starts at the first search and is reused.

A search is stopped after half a second, or sooner if many are slow.
"""

import atexit
import marshal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import AnyStr

from guardfs.base.programs import start_program

MAX_SECONDS = 0.5
_MIN_SECONDS = 0.05  # with less left, no search starts
_REFILL = 0.5  # the share of the time that searches may take, so that many slow rules cost little more than one
_CHILD = """
import marshal, re, signal, sys, time
signal.signal(signal.SIGPROF, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_SETMASK, ())
while True:
    expression, texts, seconds = marshal.load(sys.stdin.buffer)
    began = time.thread_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    found = any(map(re.compile(expression).search, texts))
    signal.setitimer(signal.ITIMER_PROF, 0)
    marshal.dump((found, time.thread_time() - began), sys.stdout.buffer)
    sys.stdout.flush()
"""


class Searcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: Popen[bytes] | None = None
        self._seconds_left, self._refilled_at = MAX_SECONDS, time.monotonic()

    def search(self, expression: AnyStr, texts: Sequence[AnyStr]) -> bool | None:
        """Whether the expression is found in any of the texts, or None if there was no time to find out."""
        if not texts:
            return False
        with self._lock:
            now = time.monotonic()
            seconds = min(MAX_SECONDS, self._seconds_left + _REFILL * (now - self._refilled_at))
            if seconds < _MIN_SECONDS:
                return None
            try:
                found, spent = self._ask_child(expression, list(texts), seconds)
            except (OSError, EOFError, ValueError):
                found, spent = None, seconds
                self.close()
            self._seconds_left, self._refilled_at = seconds - spent, time.monotonic()
            return found

    def _ask_child(self, expression: AnyStr, texts: list[AnyStr], seconds: float) -> tuple[bool | None, float]:
        if self._child is None:
            argv = [sys.executable, "-I", "-S", "-c", _CHILD]
            self._child = start_program(argv, stdin=PIPE, stdout=PIPE, start_new_session=True)
        assert self._child.stdin and self._child.stdout
        marshal.dump((expression, texts, seconds), self._child.stdin)
        self._child.stdin.flush()
        found, spent = marshal.load(self._child.stdout)
        return found, spent

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(OSError), child:
                child.kill()


_searcher = Searcher()
atexit.register(_searcher.close)
search = _searcher.search
