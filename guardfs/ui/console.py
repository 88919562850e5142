"""Shares one terminal between a program and the questions."""

import math
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

import trio

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.ui.device import WINDOW, Device, HungUpError, stop
from guardfs.ui.keys import Keys, Source
from guardfs.ui.screen import Screen
from guardfs.ui.steering import POLL_SECONDS, Bell, Program, Steering

if TYPE_CHECKING:
    from guardfs.ui.dialog import Choice, Dialog

_LAST_WRITE_SECONDS = 1.0
_SHORT_RUN_SECONDS = 0.08
_MAX_BUFFERED_READS = 64
_WITHOUT_ALTERNATE_SCREEN = ("dumb", "linux", "vt100", "vt102", "vt220")


class Console:
    """Give `hear` a guard's events, and `run` it.

    `alone` says that no other program, such as a pager, can want the keyboard: it is then relayed all the time.
    Otherwise it is taken only while a question shows or the program asks for it.
    `on_reach` hears whether a person can be asked here. `on_change` hears how to restore the terminal after a crash.
    """

    def __init__(
        self,
        device: Device,
        answer: "Callable[[str, Choice], Awaitable[None]]",
        on_reach: Callable[[bool], None],
        on_change: Callable[[dict[str, str]], None] = lambda _: None,
        program: Program | None = None,
        alone: bool = False,
    ) -> None:
        self.device = device
        self.questions: dict[str, Message] = {}
        self._answer = answer
        self._program, self._alone = program, alone
        self._screen, self._keys = Screen(device.size()[0]), Keys()
        self._writing = trio.Lock()
        self._changed = Bell()
        self._dialog: Dialog | None = None
        self._steering = Steering(device, self._screen, self._changed, on_reach, on_change, program, alone)
        self._away = False
        self._last_key = -math.inf
        self._needs_tidying = Bell()
        self._repaint = Bell()

    def hear(self, event: Message) -> None:
        if event["event"] in ("asked", "updated"):
            self.questions[event["question"]["id"]] = event["question"]
        elif event["event"] == "closed":
            self.questions.pop(event["id"], None)
        self._changed.ring()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Returns if the terminal is closed."""
        try:
            with trio.open_signal_receiver(signal.SIGWINCH, signal.SIGCONT) as signals:
                async with trio.open_nursery() as nursery:
                    tasks = [self._steering.keep_steering, self._read_keys, self._show_questions, self._report_changes]
                    if self._program is not None:
                        tasks += [self._relay_output, self._program.deliver_input, self._have_it_repaint]
                    for task in tasks:
                        nursery.start_soon(task)
                    with suppress(HungUpError):
                        self._steering.steer()
                    task_status.started()
                    async for number in signals:
                        self._refresh(continued=number == signal.SIGCONT)
        except* HungUpError:
            pass
        finally:
            self._steering.leave()
            if self._program is not None:
                self._program.hang_up()

    async def print(self, line: str) -> None:
        """Waits until no question shows."""
        async with self._writing:
            with suppress(HungUpError):
                await self.device.write(f"{line}\r\n".encode())

    async def remark(self, line: str) -> None:
        """Like `print`, but never onto a full-screen program's screen."""
        async with self._writing:
            if self._steering.reachable and not self._screen.alternate:
                with suppress(HungUpError):
                    await self.device.write(f"{line}\r\n".encode())

    async def finish(self) -> None:
        """The program has ended: write all that it left, and undo what it did not."""
        self._away = True
        self._changed.ring()
        async with self._writing:
            with suppress(HungUpError):
                await self._drain()
                await self.device.write(self._screen.rest() + self._screen.undoing())

    async def suspend(self, by_key: bool = False) -> None:
        """Stop this process, with the terminal restored, and return once it is continued."""
        self._away = True
        self._changed.ring()
        async with self._writing:
            with suppress(HungUpError):
                await self._drain()
                # A raw terminal has not sent Ctrl-Z to a script that started us, or to the rest of a pipeline.
                whole_job = by_key and self.device.is_raw and self.device.controls_us()
                self._steering.step_back()
                stop(signal.SIGTSTP, whole_job)
                self._away = False
                self._refresh(continued=True)

    async def stop_when_told(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Job control, for a process with no program behind its questions."""
        with trio.open_signal_receiver(signal.SIGTSTP) as signals:
            task_status.started()
            async for _ in signals:
                await self.suspend()

    def _refresh(self, continued: bool) -> None:
        if continued:
            self._steering.continued()
        self._steering.steer()
        if self._program is not None:
            self._program.resize(self.device.window())
        if not continued:
            self._screen.resized(self.device.size()[0])
        if self._dialog is not None:
            self._dialog.drawn = None
        self._changed.ring()

    async def _report_changes(self) -> None:
        while True:
            await self._needs_tidying.wait()
            await trio.sleep(POLL_SECONDS)  # an editor hides and shows the cursor for every key
            self._steering.report()

    async def _relay_output(self) -> None:
        assert self._program is not None
        while True:
            await self._program.wait_for_output()
            async with self._writing:
                output = self._program.output()
                if not (self._alone and self._steering.reachable):
                    self._steering.steer()  # the reply to a query in this output must find the terminal raw
                await self._write_output(output)

    async def _write_output(self, output: bytes) -> None:
        whole = self._screen.feed(output)
        if b"\x1b" in whole:
            self._needs_tidying.ring()
        await self.device.write(whole)

    async def _drain(self) -> None:
        """Bounded, because a process that is still running may go on writing."""
        for _ in range(_MAX_BUFFERED_READS):
            if self._program is None or not (output := self._program.output()):
                return
            await self._write_output(output)

    async def _read_keys(self) -> None:
        while True:
            await self._steering.wait_for_keys()
            await self._take_input()

    async def _take_input(self) -> None:
        if not (data := self.device.input()):
            return
        dialog, choice = self._dialog, None
        now = trio.current_time()
        inputs, still_for = self._keys.feed(data, now), now - self._last_key
        if any(each.source in (Source.KEY, Source.PASTE) for each in inputs):
            self._last_key = now
        if dialog is not None:
            inputs, choice = dialog.take(inputs, now, still_for)
            self._changed.ring()
        if self._program is not None:
            # The question switched these marks on for itself.
            unasked = Source.BRACKET if dialog is not None and not self._screen.brackets_pastes else None
            self._program.type(b"".join(each.raw for each in inputs if each.source is not unasked))
            self._program.type(self._keys.hand_over() if dialog is None else b"")
        if dialog is not None and choice is not None:
            await self._choose(dialog, choice)

    async def _choose(self, dialog: "Dialog", choice: "Choice") -> None:
        question_id = dialog.question["id"]
        try:
            await self._answer(question_id, choice)
            self.questions.pop(question_id, None)
        except GuardfsError as error:
            dialog.problem = str(error)
        self._changed.ring()

    def _can_ask(self) -> bool:
        return bool(self.questions) and self._steering.reachable and not self._away

    async def _show_questions(self) -> None:
        with trio.move_on_after(_SHORT_RUN_SECONDS):
            while not self._can_ask():
                await self._changed.wait()
        import_module("guardfs.ui.dialog")  # not at the start, which would slow a short run, nor as a call waits
        while True:
            while not self._can_ask():
                await self._changed.wait()
            async with self._writing:
                if self._can_ask():
                    await self._borrow_screen()

    async def _borrow_screen(self) -> None:
        from guardfs.ui.dialog import Dialog

        # A pager's screen cannot be given back, because its output does not pass through here.
        under_a_pager = not self._alone and self.device.is_full_screen()
        scrolling = (
            under_a_pager or os.environ.get("TERM") in _WITHOUT_ALTERNATE_SCREEN
        ) and not self._screen.alternate
        self._dialog = dialog = Dialog(next(iter(self.questions.values())), scrolling)
        self._steering.asking = True
        opening = b"" if scrolling else self._screen.borrow()
        try:
            self._steering.steer()
            self._steering.report()
            while self._can_ask():
                shown = dialog.question["id"]
                dialog.show(self.questions.get(shown) or next(iter(self.questions.values())), len(self.questions))
                if not self._alone and self.device.is_raw and self.device.has_another_reader():
                    dialog.problem = tr(
                        "Another program gets this keyboard. Run `guardfs prompt` in a second terminal."
                    )
                if drawing := dialog.drawing(*self.device.size()):
                    drawing, opening = opening + drawing, b""
                    await self._draw(dialog, drawing)
                elif choice := dialog.held_choice(trio.current_time()):
                    self._last_key = -math.inf  # that key has had its pause
                    await self._choose(dialog, choice)
                else:
                    await self._changed.wait(dialog.seconds_to_wait(trio.current_time()))
        finally:
            dialog.hide()
            closing = b"\r\n" if scrolling else self._screen.give_back()
            await self._write_even_if_cancelled(opening + closing)
            self._dialog, self._steering.asking = None, False
        self._steering.report()
        self._changed.ring()
        if self._screen.alternate and not self._screen.replay_is_whole:
            self._repaint.ring()

    async def _draw(self, dialog: "Dialog", drawing: bytes) -> None:
        """What is typed before the question can be seen is read first, so that it cannot answer."""
        appears = not dialog.is_visible and self.device.is_raw
        if appears:
            await self._take_input()
        began = trio.current_time()
        await self.device.write(drawing)
        if appears and self.device.is_raw:
            if trio.current_time() - began > POLL_SECONDS:  # the terminal was stalled
                await self._take_input()
            dialog.became_visible(trio.current_time())

    async def _write_even_if_cancelled(self, data: bytes) -> None:
        ending = trio.current_effective_deadline() == -math.inf
        with trio.move_on_after(_LAST_WRITE_SECONDS if ending else math.inf, shield=ending):
            await self.device.write(data)

    async def _have_it_repaint(self) -> None:
        """Many programs ignore SIGWINCH unless the size has really changed."""
        assert self._program is not None
        while True:
            await self._repaint.wait()
            rows, columns = self.device.size()
            self._program.resize(WINDOW.pack(rows, columns - 1, 0, 0))
            await trio.sleep(2 * POLL_SECONDS)
            self._program.resize(self.device.window())
