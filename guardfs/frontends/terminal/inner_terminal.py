"""The guard's end of the sandbox's own terminal. The sandbox never holds the user's."""

import fcntl
import os
import signal
import termios
from contextlib import suppress
from typing import Any

import trio

from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.frontends.terminal.clipboard import ReplyFilter

MAX_UNREAD_INPUT = 16 << 20
_LOCAL_MODES, _CHARACTERS = 3, 6


class InnerTerminal:
    """The terminal of the program behind the questions.

    It can be used before the launcher has opened it, and after `hang_up`.
    """

    def __init__(self, sandbox: Sandbox, modes: list[Any], window: bytes) -> None:
        sandbox.job["terminal"] = modes, window
        sandbox.on("terminal-probe", self._take_probe)
        sandbox.on("terminal", self._take_master)
        sandbox.on("command", lambda _: self._in_use.set())
        self._replies = ReplyFilter()
        self._first_modes: int = modes[_LOCAL_MODES]
        self._interrupt_key: bytes = modes[_CHARACTERS][termios.VINTR]
        self._master: int | None = None
        self._probe: int | None = None
        self._in_use = trio.Event()
        self._window = window
        self._input = bytearray()
        self._typed = trio.Event()

    def line_modes(self) -> int:
        return self._first_modes if self._master is None else termios.tcgetattr(self._master)[_LOCAL_MODES]

    def reads_by_line(self) -> bool:
        return bool(self.line_modes() & termios.ICANON)

    def is_reading(self) -> bool:
        """Linux lets one process read a terminal at a time, and turns the next away even if it asks for no bytes."""
        try:
            if self._probe is not None:
                os.read(self._probe, 0)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def resize(self, window: bytes) -> None:
        self._window = window
        if self._master is not None:
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, window)

    async def wait_for_output(self) -> None:
        await trio.lowlevel.wait_readable(await self._open_master())

    def output(self) -> bytes:
        with suppress(OSError):
            if self._master is not None:
                return os.read(self._master, 1 << 16)
        return b""

    def type(self, keys: bytes) -> None:
        """Never waits: a command that reads nothing must not keep the keyboard from a question."""
        keys = self._replies.feed(keys)
        if not self._in_use.is_set() and self._interrupt_key.strip(b"\0") and self._interrupt_key in keys:
            signal.raise_signal(signal.SIGINT)  # the terminal has nobody in its foreground yet
        elif keys and len(self._input) < MAX_UNREAD_INPUT:
            self._input += keys
            self._write_input()
            if self._input:
                self._typed.set()

    async def deliver_input(self) -> None:
        while True:
            await self._typed.wait()
            self._typed = trio.Event()
            while self._input:
                await trio.lowlevel.wait_writable(await self._open_master())
                self._write_input()

    def hang_up(self) -> None:
        """Call this when no task waits on it."""
        for descriptor in (self._master, self._probe):
            if descriptor is not None:
                os.close(descriptor)
        self._master = self._probe = None

    def _write_input(self) -> None:
        try:
            if self._master is not None and self._in_use.is_set():
                del self._input[: os.write(self._master, self._input[: 1 << 16])]
        except BlockingIOError:
            pass
        except OSError:
            self._input.clear()

    async def _open_master(self) -> int:
        if not self._in_use.is_set():
            await self._in_use.wait()
        assert self._master is not None
        return self._master

    def _take_probe(self, event: Event) -> None:
        self._probe = event.descriptor

    def _take_master(self, event: Event) -> None:
        assert event.descriptor is not None
        self._master = event.descriptor
        os.set_blocking(self._master, False)
        self.resize(self._window)
