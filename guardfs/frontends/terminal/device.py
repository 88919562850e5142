"""The user's terminal: its modes, its size, and reads and writes that never block the event loop."""

import fcntl
import os
import select
import signal
import struct
import termios
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import trio

from guardfs.base import suspension

Modes = list[Any]
_INPUT, _OUTPUT, _LOCAL, _CHARACTERS = 0, 1, 3, 6
_LINE_EDITING = termios.ICANON | termios.ECHO | termios.ISIG | termios.IEXTEN
_NEWLINES = termios.OPOST | termios.ONLCR
_OWN_DESCRIPTION = os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY
_PTS_MAJOR = 136
WINDOW = struct.Struct("HHHH")


class HungUpError(Exception):
    """The terminal was closed."""


def find_terminal(streams: Sequence[int] = (0, 1, 2)) -> "Device | None":
    """The terminal behind the first of these streams that has one, or else the controlling terminal."""
    stream = next(filter(os.isatty, streams), None)
    # O_NONBLOCK on the inherited description would reach the shell, so open another.
    paths = [] if stream is None else [f"/proc/self/fd/{stream}"]
    if stream is None or _foreground_group(stream) is not None:
        paths.append("/dev/tty")  # after `su`, the only name that opens
    for path in paths:
        with suppress(OSError):
            return Device(os.open(path, _OWN_DESCRIPTION))
    return None if stream is None else Device(os.dup(stream))


def stop(number: int, whole_job: bool = False) -> None:
    """Returns once continued. Where no shell could continue us, the kernel drops the signal."""
    handler = signal.signal(number, signal.SIG_DFL)
    with suspension.permitted():
        os.kill(0 if whole_job else os.getpid(), number)
    signal.signal(number, handler)


def _foreground_group(descriptor: int) -> int | None:
    try:
        return os.tcgetpgrp(descriptor)
    except OSError:
        return None  # not our controlling terminal, so no job control applies


class Device:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._would_block = os.get_blocking(descriptor)
        self._saved: Modes | None = None
        self._raw: Modes | None = None

    @property
    def is_raw(self) -> bool:
        return self._saved is not None

    def controls_us(self) -> bool:
        return _foreground_group(self._descriptor) is not None

    def in_foreground(self) -> bool:
        return _foreground_group(self._descriptor) in (None, os.getpgrp())

    def modes(self) -> Modes:
        try:
            return termios.tcgetattr(self._descriptor)
        except termios.error as error:
            raise HungUpError from error

    def modes_for_a_new_terminal(self, alone: bool) -> Modes:
        """Unless the terminal is ours alone, its modes may be those of the shell's line editor, or of a pager."""
        modes = self.modes()
        if not (alone and self.in_foreground()) and not modes[_LOCAL] & termios.ICANON:
            modes[_INPUT] = (modes[_INPUT] | termios.ICRNL) & ~termios.INLCR
            modes[_OUTPUT] |= _NEWLINES
            modes[_LOCAL] |= _LINE_EDITING
        return modes

    def window(self) -> bytes:
        try:
            return fcntl.ioctl(self._descriptor, termios.TIOCGWINSZ, bytes(WINDOW.size))
        except OSError as error:
            raise HungUpError from error

    def size(self) -> tuple[int, int]:
        """Rows and columns."""
        rows, columns, _, _ = WINDOW.unpack(self.window())
        return rows or 24, columns or 80

    def has_unread_line(self) -> bool:
        editing = self.modes()[_LOCAL] & termios.ICANON
        return bool(editing) and self._has_input()

    def is_full_screen(self) -> bool:
        """Whether line editing was off before we came, as under a pager."""
        return not (self._saved or self.modes())[_LOCAL] & termios.ICANON

    def has_another_reader(self) -> bool:
        """Linux turns a second reader away, even one that asks for no bytes."""
        try:
            if not self._would_block:
                os.read(self._descriptor, 0)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def go_raw(self, keep_newlines: bool) -> bytes:
        """Returns the lines that were typed ahead. `keep_newlines` is for other programs that write here."""
        typed = b""
        if self._saved is None:
            self._saved = self.modes()
            typed = self._finished_lines(self._saved)
        raw: Modes = [*self._saved[:_CHARACTERS], list(self._saved[_CHARACTERS])]
        raw[_INPUT] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON | termios.ISTRIP)
        raw[_OUTPUT] &= ~(0 if keep_newlines else termios.OPOST)
        raw[_LOCAL] &= ~(_LINE_EDITING | termios.ECHONL)
        raw[_CHARACTERS][termios.VMIN], raw[_CHARACTERS][termios.VTIME] = 1, 0
        self._set(raw)
        self._raw = raw
        return typed

    def restore(self) -> None:
        saved, self._saved = self._saved, None
        # In the background the modes are the shell's, and a pager may have set its own since.
        with suppress(HungUpError):
            if saved and self._raw and self.in_foreground() and self.modes()[_LOCAL] == self._raw[_LOCAL]:
                self._set(saved)

    def undoing(self) -> dict[str, str]:
        """What another process needs to restore the modes, in the form of `stty -g`."""
        if self._saved is None or self._raw is None:
            return {"MODES": ""}
        return {"RAW": _for_stty(self._raw), "MODES": _for_stty(self._saved)}

    def path(self) -> str:
        """A name that also works in another session, as /dev/tty does not."""
        with suppress(OSError):
            if (name := os.ttyname(self._descriptor)) != "/dev/tty":
                return name
            with open("/proc/self/stat", "rb") as status:
                number = int(status.read().rpartition(b")")[2].split()[4])
            if os.major(number) == _PTS_MAJOR:
                return f"/dev/pts/{os.minor(number)}"
        return ""

    async def wait_for_input(self) -> None:
        await trio.lowlevel.wait_readable(self._descriptor)

    def input(self) -> bytes:
        try:
            if not self._has_input():
                self.modes()
                return b""
            return os.read(self._descriptor, 1 << 16)
        except BlockingIOError:
            return b""  # another reader came first
        except OSError as error:
            raise HungUpError from error

    async def write(self, data: bytes) -> None:
        if data and self.modes()[_OUTPUT] & _NEWLINES == _NEWLINES:
            data = data.replace(b"\r\n", b"\n")  # the terminal puts each CR back
        while data:
            try:
                if self._would_block:
                    written = await trio.to_thread.run_sync(os.write, self._descriptor, data, abandon_on_cancel=True)
                else:
                    written = os.write(self._descriptor, data)
                data = data[written:]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._descriptor)
            except OSError as error:
                raise HungUpError from error

    def close(self) -> None:
        os.close(self._descriptor)

    def _has_input(self) -> bool:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return any(events == select.POLLIN for _, events in poller.poll(0))

    def _finished_lines(self, modes: Modes) -> bytes:
        """Once the terminal is raw, a Ctrl-D that ended one of these would read as a NUL."""
        typed = b""
        while modes[_LOCAL] & termios.ICANON and self._has_input() and len(typed) < 1 << 16:
            try:
                line = os.read(self._descriptor, 1 << 16)
            except OSError:
                break
            typed += line if line.endswith(b"\n") else line + modes[_CHARACTERS][termios.VEOF]
        return typed

    def _set(self, modes: Modes) -> None:
        try:
            termios.tcsetattr(self._descriptor, termios.TCSANOW, modes)
        except termios.error as error:
            raise HungUpError from error


def _for_stty(modes: Modes) -> str:
    characters = (each if isinstance(each, int) else each[0] for each in modes[_CHARACTERS])
    return ":".join(f"{number:x}" for number in (*modes[: _LOCAL + 1], *characters))
