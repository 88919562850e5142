"""Passes the signals that the guard gets on to the command. A second INT, TERM or HUP also ends the run.

These are plain handlers, not Trio's, because they must act while the event loop is stuck.

A guard that is still busy five seconds after that second signal skips its last checkpoint.
"""

import math
import os
import signal
import termios
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from guardfs.core.sandbox.launcher_client import Sandbox, Whom
    from guardfs.runtime.guard import Guard

# A terminal sends the first three to a whole job.
_FORWARDED: dict[int, "Whom"] = {
    **dict.fromkeys((signal.SIGINT, signal.SIGQUIT, signal.SIGHUP), "group"),
    **dict.fromkeys((signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM), "command"),
}
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REPEAT_SECONDS = 0.1  # `timeout` and a closing terminal each send their signal twice
# In seconds after the signal that ends the run: kill the sandbox, interrupt a stuck loop, and stop waiting for threads.
_KILL_AT, _INTERRUPT_AT, _EXIT_AT = 1, 2, 5
_LAST_ROW_SECONDS = 2.0
_LOCAL_MODES = 3  # in termios's list


class Interrupted(BaseException):
    """Raised in a task that holds up the event loop, so that the guard's clean-up can run."""

    def __init__(self, status: int) -> None:
        self.status = status


class Signals:
    """Make it inside the event loop. Set `guard` and call `forward_to` once there is a guard and a sandbox."""

    def __init__(self, ignored: Collection[int]) -> None:
        self.guard: Guard | None = None
        self.forced_status: int | None = None  # set if the run did not end by itself
        self._sandbox: Sandbox | None = None
        self._after_each: Callable[[], None] = lambda: None
        self._token = trio.lowlevel.current_trio_token()
        self._undelivered: list[int] = []
        self._has_command = self._loop_is_stuck = False
        self._first: tuple[int, float] = (0, -math.inf)
        self._ending_by = self._seconds_ending = 0
        for number in _FORWARDED:
            if number == signal.SIGTERM or number not in ignored:
                signal.signal(number, self._receive)

    def forward_to(self, sandbox: "Sandbox", after_each: Callable[[], None]) -> None:
        self._sandbox, self._after_each = sandbox, after_each
        sandbox.on("command", lambda _: setattr(self, "_has_command", True))
        self._deliver()

    def _receive(self, number: int, _: object) -> None:
        if number in _ENDING and not self._ending_by and self._ends_the_run(number):
            self._ending_by, self._loop_is_stuck = number, True
            signal.signal(signal.SIGALRM, self._tick)
            signal.setitimer(signal.ITIMER_REAL, 1, 1)
        self._undelivered.append(number)
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._deliver)

    def _ends_the_run(self, number: int) -> bool:
        if not self._has_command:
            return True
        if number == signal.SIGINT and _ctrl_c_sends_a_signal():
            # Ctrl-C is the command's, however often it is typed, unless the guard fails to pass it on.
            return number in self._undelivered
        first, moment = self._first
        if not first:
            self._first = number, time.monotonic()
            return False
        return number != first or time.monotonic() - moment > _REPEAT_SECONDS

    def _deliver(self) -> None:
        self._loop_is_stuck = False
        while self._sandbox is not None and self._undelivered:
            number = self._undelivered.pop(0)
            self._sandbox.signal(number, _FORWARDED[number])
            self._after_each()

    def _tick(self, *_: object) -> None:
        self._seconds_ending += 1
        status = 128 + self._ending_by
        if self.guard is not None and self.guard.exit_status is None:
            self.guard.exit_status = self.forced_status = status
        if self._seconds_ending == _KILL_AT and self._sandbox is not None:
            with suppress(OSError):
                self._sandbox.kill()
        if self._seconds_ending == _EXIT_AT:
            self._exit(status)
        if self._seconds_ending >= _INTERRUPT_AT and self._loop_is_stuck and not trio.lowlevel.currently_ki_protected():
            self._loop_is_stuck = False
            raise Interrupted(status)
        self._loop_is_stuck = True
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._deliver)

    def _exit(self, status: int) -> None:
        """The stores are written in transactions, and the janitor clears up, so only the log's last row is missing."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        if self.guard is not None:
            # In a thread, because the code that this handler has interrupted may hold the log's lock.
            writer = threading.Thread(target=self.guard.records.log_end, daemon=True)
            writer.start()
            writer.join(_LAST_ROW_SECONDS)
            status = status if self.guard.exit_status is None else self.guard.exit_status
            self.guard.footprint.clear_up_in_haste()
        os._exit(status)


def _ctrl_c_sends_a_signal() -> bool:
    """True in a pipeline. Where the command has the keyboard alone, the terminal is raw and Ctrl-C is a key."""
    for stream in range(3):
        with suppress(OSError, termios.error):
            return os.tcgetpgrp(stream) == os.getpgrp() and bool(termios.tcgetattr(stream)[_LOCAL_MODES] & termios.ISIG)
    return False
