"""Decides when guardfs holds the terminal's keyboard, and keeps the janitor told how to give it back."""

import math
import os
import signal
from collections.abc import Callable

import trio

from guardfs.frontends.terminal.device import Device, stop
from guardfs.frontends.terminal.inner_terminal import InnerTerminal
from guardfs.frontends.terminal.screen import Screen

# Nothing announces `fg` to a running job, or a change of a terminal's modes to its master.
POLL_SECONDS = 0.05


class Bell:
    """Wakes every task that waits for the console's state to change."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()

    def ring(self) -> None:
        self._lot.unpark_all()

    async def wait(self, seconds: float = math.inf) -> None:
        with trio.move_on_after(seconds):
            await self._lot.park()


class Steering:
    """`changed` rings when the keyboard changes hands. `Console` explains the other arguments."""

    def __init__(
        self,
        device: Device,
        screen: Screen,
        changed: Bell,
        on_reach: Callable[[bool], None],
        on_change: Callable[[dict[str, str]], None],
        program: InnerTerminal | None,
        alone: bool,
    ) -> None:
        self.asking = self.reachable = False
        self._device, self._screen, self._changed = device, screen, changed
        self._on_reach, self._on_change = on_reach, on_change
        self._program, self._alone = program, alone
        self._reading = trio.CancelScope()
        self._line_was_unread = False
        self._first_modes = self._modes_in_front = program.line_modes() if program else 0
        self._undoing: dict[str, str] = {}

    async def wait_for_keys(self) -> None:
        """Returns once there may be input that is ours to read."""
        while True:
            while not self._device.is_raw:
                await self._changed.wait()
            with trio.CancelScope() as self._reading:
                await self._device.wait_for_input()
            if self._device.is_raw and self._device.in_foreground():
                return
            self.steer()

    def continued(self) -> None:
        if self._device.is_raw and self._device.in_foreground():
            self._go_raw()  # after SIGSTOP, the shell has put its own modes back

    def leave(self) -> None:
        self.step_back()
        self._on_change({"MODES": "", "RESET": ""})

    def step_back(self) -> None:
        if self.reachable and self._program is not None:
            self._modes_in_front = self._program.line_modes()
        self._set_reachable(False)
        self._release_keyboard()

    def _release_keyboard(self) -> None:
        self._reading.cancel()
        self._device.restore()
        self.report()

    def _set_reachable(self, reachable: bool) -> None:
        if reachable != self.reachable:
            self.reachable = reachable
            self._on_reach(reachable)
            self._changed.ring()

    async def keep_steering(self) -> None:
        while True:
            self.steer()
            steady = self.reachable and (self._alone or self._program is None)
            await self._changed.wait(math.inf if steady else POLL_SECONDS)

    def steer(self) -> None:
        """Takes or releases the keyboard, according to who needs it now."""
        self._device.modes()  # notices a closed terminal
        if not self._device.in_foreground():
            self.step_back()
            if self._program_wants_keys(self._modes_in_front):
                stop(signal.SIGTTIN)  # as the kernel would stop the program itself
            return
        self._set_reachable(True)
        wanted = self._alone or self.asking or self._program_wants_keys(self._first_modes)
        if wanted and not self._device.is_raw:
            self._go_raw()
        elif not wanted and self._device.is_raw:
            self._release_keyboard()
        elif not wanted and self._program is not None and os.isatty(0):
            self._pass_on_unclaimed_line()

    def _program_wants_keys(self, usual_modes: int) -> bool:
        return self._program is not None and (self._program.line_modes() != usual_modes or self._program.is_reading())

    def _pass_on_unclaimed_line(self) -> None:
        """Gives the program a line that nobody else reads. If it waits in poll(), there is no other sign of that."""
        unread, was_unread = self._device.has_unread_line(), self._line_was_unread
        self._line_was_unread = unread
        if unread and was_unread:
            self._go_raw()

    def _go_raw(self) -> None:
        typed = self._device.go_raw(keep_newlines=self._program is None or not os.isatty(1))
        if self._program is not None:
            self._program.type(typed)
        self.report()
        self._changed.ring()

    def report(self) -> None:
        undoing = self._device.undoing() | {"RESET": self._screen.undoing().decode() if self.reachable else ""}
        if changes := {name: value for name, value in undoing.items() if self._undoing.get(name, "") != value}:
            self._undoing |= changes
            self._on_change(changes)
