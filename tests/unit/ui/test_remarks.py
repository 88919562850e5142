"""A line of guardfs's own leaves a program's prompt alone, unless it is urgent."""

from types import SimpleNamespace

import pytest
import trio

from guardfs.frontends.terminal.console import Console
from guardfs.frontends.terminal.screen import Screen

PROMPT, LEAVE = b"\x1b[?2004h> ", b"\x1b[?2004l"


@pytest.mark.parametrize(
    ("output", "is_urgent", "is_shown"),
    [(b"text", False, True), (PROMPT, False, False), (PROMPT, True, True), (PROMPT + LEAVE, False, True)],
)
def test_progress_is_not_written_into_a_prompt(output, is_urgent, is_shown):
    written = []

    async def write(data):
        written.append(data)

    (screen := Screen()).feed(output)
    device, steering = SimpleNamespace(write=write), SimpleNamespace(reachable=True)
    console = SimpleNamespace(device=device, _screen=screen, _steering=steering, _writing=trio.Lock())

    trio.run(Console.remark, console, "line", is_urgent)

    assert written == [b"line\r\n"] * is_shown
