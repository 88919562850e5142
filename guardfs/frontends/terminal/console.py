"""Shares one terminal between a program and the questions."""

import math
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.frontends.terminal.alert import alert, notification
from guardfs.frontends.terminal.device import WINDOW, Device, HungUpError, stop
from guardfs.frontends.terminal.dialog import Choice, Dialog
from guardfs.frontends.terminal.inner_terminal import InnerTerminal
from guardfs.frontends.terminal.keyboard import Keyboard, Routed, SharedKeyboard
from guardfs.frontends.terminal.screen import Screen
from guardfs.frontends.terminal.steering import POLL_SECONDS, Bell, Steering

_LAST_WRITE_SECONDS = 1.0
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
        answer: Callable[[str, Choice], Awaitable[None]],
        on_reach: Callable[[bool], None],
        on_change: Callable[[dict[str, str]], None] = lambda _: None,
        program: InnerTerminal | None = None,
        alone: bool = False,
    ) -> None:
        self.device = device
        self.questions: dict[str, Message] = {}
        self._answer = answer
        self._program, self._alone = program, alone
        self._screen = screen = Screen(device.size()[0])
        self._keyboard = (
            SharedKeyboard(program.reads_by_line, lambda: screen.brackets_pastes) if program else Keyboard()
        )
        self._alerted = ""  # the question that the bell last rang for
        self._writing = trio.Lock()
        self._changed = Bell()
        self._steering = Steering(device, self._screen, self._changed, on_reach, on_change, program, alone)
        self._away = False
        self._needs_tidying = Bell()
        self._repaint = Bell()

    def hear(self, event: Message) -> None:
        if event["event"] in ("asked", "updated"):
            self.questions[event["question"]["id"]] = event["question"]
        elif event["event"] == "closed":
            self.questions.pop(event["id"], None)
            if event["id"] == self._alerted:
                self._keyboard.aside_until = -math.inf
        self._changed.ring()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Returns if the terminal is closed."""
        try:
            with trio.open_signal_receiver(signal.SIGWINCH, signal.SIGCONT) as signals:
                async with trio.open_nursery() as nursery:
                    tasks = [self._steering.keep_steering, self._read_keys, self._show_questions, self._report_changes]
                    if self._program is not None:
                        tasks += [self._relay_output, self._program.deliver_input, self._make_program_repaint]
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

    async def remark(self, line: str, is_urgent: bool = False) -> None:
        """Like `print`, but a full-screen program's screen is left alone: there an urgent line is a notification.

        Only an urgent line may break into a program's own prompt, which bracketed paste gives away.
        """
        async with self._writing:
            with suppress(HungUpError):
                would_disturb = self._screen.alternate or (self._screen.brackets_pastes and not is_urgent)
                if self._steering.reachable and not would_disturb:
                    await self.device.write(f"{line}\r\n".encode())
                elif self._steering.reachable and is_urgent:
                    await self.device.write(notification(line.removeprefix("guardfs: "), os.environ))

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
        if self._keyboard.dialog is not None:
            self._keyboard.dialog.drawn = None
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
        """Writes the program's waiting output. It is bounded, because a running process may go on writing."""
        for _ in range(_MAX_BUFFERED_READS):
            if self._program is None or not (output := self._program.output()):
                return
            await self._write_output(output)

    async def _read_keys(self) -> None:
        while True:
            await self._steering.wait_for_keys()
            await self._take_input()

    async def _take_input(self) -> None:
        if data := self.device.input():
            await self._act_on(self._keyboard.feed(data, trio.current_time()))

    async def _act_on(self, routed: Routed) -> None:
        self._type(routed.to_program)
        if (dialog := self._keyboard.dialog) is not None and routed.choice is not None:
            question_id = dialog.question["id"]
            try:
                await self._answer(question_id, routed.choice)
                self.questions.pop(question_id, None)
            except GuardfsError as error:
                dialog.problem = str(error)
        if self.questions or dialog is not None:
            self._changed.ring()

    def _type(self, keys: bytes) -> None:
        if self._program is not None:
            self._program.type(keys)

    def _seconds_aside(self) -> float:
        return max(0, self._keyboard.aside_until - trio.current_time())

    def _can_ask(self) -> bool:
        return bool(self.questions) and self._steering.reachable and not self._away and not self._seconds_aside()

    async def _show_questions(self) -> None:
        while True:
            while not self._can_ask():
                # The key that brings a question back must be heard.
                self._steering.asking = bool(self._seconds_aside()) and not self._away
                await self._changed.wait(self._seconds_aside() or math.inf)
            async with self._writing:
                if self._can_ask():
                    await self._borrow_screen()

    async def _borrow_screen(self) -> None:
        # A pager's screen cannot be given back, because its output does not pass through here.
        under_a_pager = not self._alone and self.device.is_full_screen()
        plain = os.environ.get("TERM") in _WITHOUT_ALTERNATE_SCREEN
        scrolling = (under_a_pager or plain) and not self._screen.alternate
        keyboard, self._steering.asking = self._keyboard, True
        opening = b"" if scrolling else self._screen.borrow()
        try:
            self._steering.steer()
            self._steering.report()
            while self._can_ask():
                dialog = self._next_dialog(scrolling)
                if dialog.question["id"] != self._alerted:
                    self._alerted = dialog.question["id"]
                    opening += alert(dialog.question, os.environ, plain)
                if drawing := dialog.drawing(*self.device.size()):
                    drawing, opening = opening + drawing, b""
                    await self._draw(drawing)
                elif (held_for := keyboard.held_until - trio.current_time()) <= 0:
                    await self._take_input()  # a key that came in time counts, however late it is read
                    await self._act_on(keyboard.tick(trio.current_time()))
                else:
                    await self._changed.wait(min(held_for, dialog.seconds_to_next_drawing()) + 0.001)
        finally:
            self._type(keyboard.show(None))
            closing = b"\r\n" if scrolling else self._screen.give_back()
            await self._write_even_if_cancelled(opening + closing)
            self._steering.asking = bool(self._seconds_aside())
        self._steering.report()
        self._changed.ring()
        if self._screen.alternate and not self._screen.replay_is_whole:
            self._repaint.ring()

    def _next_dialog(self, scrolling: bool) -> Dialog:
        """The dialog that shows, brought up to date, or a new one once its question has closed."""
        dialog = self._keyboard.dialog
        if dialog is None or dialog.question["id"] not in self.questions:
            dialog = Dialog(next(iter(self.questions.values())), scrolling)
            self._type(self._keyboard.show(dialog))
        dialog.question, dialog.open_questions = self.questions[dialog.question["id"]], len(self.questions)
        if not self._alone and self.device.is_raw and self.device.has_another_reader():
            dialog.problem = tr("Another program gets this keyboard. Run `guardfs prompt` in a second terminal.")
        return dialog

    async def _draw(self, drawing: bytes) -> None:
        """Writes a page. What is typed before a question can be seen is read first, so that it cannot answer."""
        appears = not self._keyboard.is_visible and self.device.is_raw
        if appears:
            await self._take_input()
        began = trio.current_time()
        await self.device.write(drawing)
        if appears and self.device.is_raw:
            if trio.current_time() - began > POLL_SECONDS:  # the terminal was stalled
                await self._take_input()
            self._keyboard.became_visible(trio.current_time())

    async def _write_even_if_cancelled(self, data: bytes) -> None:
        ending = trio.current_effective_deadline() == -math.inf
        with trio.move_on_after(_LAST_WRITE_SECONDS if ending else math.inf, shield=ending):
            await self.device.write(data)

    async def _make_program_repaint(self) -> None:
        """Narrows the window for a moment, because many programs ignore SIGWINCH unless the size has changed."""
        assert self._program is not None
        while True:
            await self._repaint.wait()
            rows, columns = self.device.size()
            self._program.resize(WINDOW.pack(rows, columns - 1, 0, 0))
            await trio.sleep(2 * POLL_SECONDS)
            self._program.resize(self.device.window())
