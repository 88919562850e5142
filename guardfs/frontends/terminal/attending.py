"""The questions of all guards, in a terminal of their own."""

import math
import signal
import time
from contextlib import ExitStack

import trio

from guardfs.base import presence
from guardfs.base.language import language, tr
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.frontends import attaching
from guardfs.frontends.terminal.console import Console
from guardfs.frontends.terminal.device import Device
from guardfs.frontends.terminal.dialog import Choice

APPROVER = "prompt"


async def attend(device: Device) -> int:
    """Runs until a signal comes or the terminal is closed. Returns the exit status."""
    status = 128 + signal.SIGHUP
    lines, unprinted = trio.open_memory_channel[str](math.inf)
    attendance = ExitStack()

    def note_reach(reachable: bool) -> None:
        if reachable:
            attendance.enter_context(presence.attending())
        else:
            attendance.close()

    console = Console(device, _answer, note_reach)

    async def print_lines() -> None:
        async for line in unprinted:
            await console.print(printable(line))

    async def end_on_a_signal() -> None:
        nonlocal status
        status = 128 + await anext(signals)
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT) as signals:
        async with trio.open_nursery() as nursery:
            lines.send_nowait(tr("Waiting for questions from all guards. Ctrl-C ends this."))
            for task in (print_lines, end_on_a_signal, console.stop_when_told):
                nursery.start_soon(task)
            nursery.start_soon(_follow_guards, console, lines)
            await console.run()
            nursery.cancel_scope.cancel()
    return status


async def _answer(question_id: str, choice: Choice) -> None:
    if choice.scope is None:
        await attaching.deny(question_id, APPROVER, choice.reason)
    else:
        await attaching.approve(question_id, APPROVER, choice.scope, choice.folder)


async def _follow_guards(console: Console, lines: trio.MemorySendChannel[str]) -> None:
    workspaces: dict[str, str] = {}
    waiting: dict[str, Message] = {}

    def close(question_id: str, decision: str, scope: str | None = None) -> None:
        console.hear({"event": "closed", "id": question_id})
        if question := waiting.pop(question_id, None):
            lines.send_nowait(_history_line(question, decision, scope))

    async with attaching.attached() as events:
        async for session, event in events:
            match event.get("event"):
                case "attached":
                    workspaces[session] = ", ".join(event["status"].get("workspaces", ()))
                case "asked" | "updated":
                    language.cache_clear()  # `guardfs lang` tells only the guards
                    question = waiting[event["question"]["id"]] = event["question"] | {"workspace": workspaces[session]}
                    console.hear(event | {"question": question})
                case "closed":
                    close(event["id"], event["decision"], event["scope"])
                case "warning" | "progress" | "alert":
                    lines.send_nowait(f"guardfs: {event['text']}")
                case "detached":
                    del workspaces[session]
                    for left in [each["id"] for each in waiting.values() if each["session"] == session]:
                        close(left, "ended")


def _history_line(question: Message, decision: str, scope: str | None) -> str:
    outcome = {
        "allow": tr("allowed ({scope})", scope=scope) if scope else tr("allowed"),
        "deny": tr("denied"),
        "timeout": tr("timed out"),
        "withdrawn": tr("withdrawn"),
        "ended": tr("its guard ended"),
    }.get(decision, decision)
    subject = question.get("target") or question["path"] or question["raw_command"]
    return f"{time.strftime('%H:%M:%S')} {outcome}: {shortened(subject, 300)}"
