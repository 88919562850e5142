"""Connects the sandbox's terminal, and the prompt, to the user's terminal."""

import math
import os
import select
import signal
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import TYPE_CHECKING

import trio

from guardfs.base.terms import PromptMode
from guardfs.base.wire import Message
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.core.sandbox.streams import Inheritance
from guardfs.frontends.terminal.device import Device, find_terminal, stop
from guardfs.runtime.guard import Guard

if TYPE_CHECKING:
    from guardfs.frontends.terminal.console import Console
    from guardfs.frontends.terminal.dialog import Choice
    from guardfs.frontends.terminal.inner_terminal import InnerTerminal

APPROVER = "terminal"
_ENDED_ON_DEMAND = (128 + signal.SIGTERM, 128 + signal.SIGHUP)
_LAST_OUTPUT_SECONDS = 2.0


@asynccontextmanager
async def attached_terminal(guard: Guard, sandbox: Sandbox, inheritance: Inheritance) -> AsyncIterator[None]:
    """Relays the sandbox's terminal. With `--prompt auto`, questions are asked there too."""
    if guard.frontend is not None:  # an editor that runs in a terminal keeps that terminal to itself
        async with guard.frontend:
            yield
        return
    device = find_terminal()
    if device is None:
        guard.broker.listeners.append(_print_progress)
        async with _stopping_together(sandbox, inheritance, None):
            yield
        return
    from guardfs.frontends.terminal.inner_terminal import InnerTerminal

    # In a pipeline, another program may be the one that reads the keyboard.
    output = os.fstat(1).st_mode
    alone = inheritance.streams[0].is_terminal and not (stat.S_ISFIFO(output) or stat.S_ISSOCK(output))
    program = InnerTerminal(sandbox, device.modes_for_a_new_terminal(alone), device.window())
    async with _console(guard, device, program, alone) as console, trio.open_nursery() as nursery:
        async with _stopping_together(sandbox, inheritance, console):
            yield
        nursery.start_soon(_cancel_on_a_signal, nursery.cancel_scope)
        with trio.move_on_after(_LAST_OUTPUT_SECONDS if guard.exit_status in _ENDED_ON_DEMAND else math.inf):
            await console.finish()
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def prompting_on_terminal(guard: Guard) -> AsyncIterator[None]:
    """For a guard with no sandbox. It does nothing unless the mode is `auto` and there is a terminal."""
    device = find_terminal() if guard.broker.mode is PromptMode.AUTO else None
    if device is None:
        yield
        return
    async with _console(guard, device) as console, trio.open_nursery() as nursery:
        await nursery.start(console.stop_when_told)
        yield
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def _console(
    guard: Guard, device: Device, program: "InnerTerminal | None" = None, alone: bool = False
) -> AsyncIterator["Console"]:
    from guardfs.frontends.terminal.console import Console

    broker = guard.broker
    asks = broker.mode is PromptMode.AUTO

    async def answer(question_id: str, choice: "Choice") -> None:
        if choice.scope is None:
            broker.deny(question_id, APPROVER, choice.reason)
        else:
            broker.approve(question_id, APPROVER, choice.scope, choice.folder)

    def count(reachable: bool) -> None:
        if asks:
            broker.approvers += 1 if reachable else -1

    guard.footprint.tell_janitor(TERMINAL=device.path())
    console = Console(device, answer, count, lambda undoing: guard.footprint.tell_janitor(**undoing), program, alone)
    if asks:
        console.questions |= {each.id: broker.describe(each) for each in broker.pending.values()}
        broker.listeners.append(console.hear)
    report, progress = trio.open_memory_channel[tuple[str, bool]](4)

    def note_progress(event: Message) -> None:
        if event["event"] in ("progress", "alert"):
            with suppress(trio.WouldBlock):
                report.send_nowait((event["text"], event["event"] == "alert"))

    async def show_progress() -> None:
        async for text, is_urgent in progress:
            await console.remark(f"guardfs: {text}", is_urgent)

    broker.listeners.append(note_progress)
    with closing(device):
        async with trio.open_nursery() as nursery:
            await nursery.start(console.run)
            nursery.start_soon(show_progress)
            yield console
            nursery.cancel_scope.cancel()


def _print_progress(event: Message) -> None:
    """A reader that has stalled misses the line, and does not hold up the guard."""
    with suppress(OSError):
        if event["event"] in ("progress", "alert") and select.select([], [2], [], 0)[1]:
            os.write(2, f"guardfs: {event['text']}\n".encode())


@asynccontextmanager
async def _stopping_together(
    sandbox: Sandbox, inheritance: Inheritance, console: "Console | None"
) -> AsyncIterator[None]:
    """The shell sees only the guard. So the guard passes SIGTSTP on, and stops when the command has."""
    report, stops = trio.open_memory_channel[Event](math.inf)
    sandbox.on("stopped", report.send_nowait)
    told = False

    async def pass_on(signals: AsyncIterator[int]) -> None:
        nonlocal told
        async for number in signals:
            if number not in inheritance.ignored_signals:
                told = True
                sandbox.signal(number, "group")

    async def follow() -> None:
        nonlocal told
        async for _ in stops:
            if console is not None:
                await console.suspend(by_key=not told)
            elif told:
                stop(signal.SIGTSTP)
            else:
                continue  # with no terminal, whoever stopped the command will continue the command
            told = False
            sandbox.signal(signal.SIGCONT, "group")

    with trio.open_signal_receiver(signal.SIGTSTP) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_on, signals)
            nursery.start_soon(follow)
            yield
            nursery.cancel_scope.cancel()


async def _cancel_on_a_signal(scope: trio.CancelScope) -> None:
    """The last output waits for a stalled terminal, as it would with no guard, but not against the user's will."""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        await anext(signals)
    scope.cancel()
