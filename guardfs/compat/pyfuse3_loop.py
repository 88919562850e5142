"""Lets pyfuse3 serve a burst of requests without a turn of Trio's scheduler between each two.

Those turns cost more than the requests do. pyfuse3 reaches its event loop through one module attribute, which its own
asyncio support replaces too. This stands in there, and changes only how a worker waits for the next request.
"""

import os
import select
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any, cast

import pyfuse3
import trio

_TESTED_SERIES = "3.5."
_BURST_SECONDS = 0.004  # the guard's other tasks get a turn after each
_LINGER_MILLISECONDS = 1
_SPIN_SECONDS = 0.0001  # a caller's next request mostly comes sooner than a sleeping guard could wake
_MAX_MISSES = 3
_RETRY_AFTER = 100


class _Pacer:
    def __init__(self, device: int) -> None:
        self._poller = select.poll()
        self._poller.register(device, select.POLLIN)
        self._lock = trio.Lock()
        self._burst_ends = 0.0
        self._misses = 0
        self._device_and_trio = _poller_with_trio(device)
        self._is_standing_by = False

    async def wait_readable(self, device: int) -> None:
        poll, now = self._poller.poll, time.monotonic()
        if now < self._burst_ends:
            if self._spins(now):
                return
            if poll(_LINGER_MILLISECONDS):
                return
        was_in_burst, self._burst_ends = self._burst_ends, 0
        if not (was_in_burst and await self._comes_after_turn(device)):
            async with self._lock:
                self._is_standing_by = True
                await trio.lowlevel.wait_readable(device)
                while not poll(0):
                    await trio.lowlevel.wait_readable(device)
                self._is_standing_by = False
        self._burst_ends = time.monotonic() + _BURST_SECONDS

    async def _comes_after_turn(self, device: int) -> bool:
        """Gives Trio its turn while no caller waits, and then waits for a request until Trio has other work.

        A program that loads modules asks every millisecond or two, and a wake-up through Trio doubles each wait.
        """
        waking_workers = self._lock.locked() and not self._is_standing_by  # the lock has just passed to one
        poller = self._device_and_trio
        if poller is None or poller.poll(0) or trio.lowlevel.current_statistics().tasks_runnable > waking_workers:
            return False
        await trio.lowlevel.checkpoint()
        others = trio.lowlevel.current_statistics()
        seconds = 0 if others.tasks_runnable else min(_BURST_SECONDS, others.seconds_to_next_deadline)
        return device in dict(poller.poll(max(0, seconds * 1000)))

    def _spins(self, now: float) -> bool:
        """Polls briefly for a request. On a busy machine the caller may need this core, so misses make that rarer."""
        poll = self._poller.poll
        if self._misses >= _MAX_MISSES:
            self._misses = (self._misses + 1) % _RETRY_AFTER
            return False
        while time.monotonic() < now + _SPIN_SECONDS:
            if poll(0):
                self._misses = 0
                return True
        self._misses += 1
        return False


def _poller_with_trio(device: int) -> "select.poll | None":
    """Wakes for a request, and for all that would wake Trio. None if this Trio keeps its epoll elsewhere."""
    poller = select.poll()
    poller.register(device, select.POLLIN)
    try:
        poller.register(cast(Any, trio.lowlevel.current_task())._runner.io_manager._epoll, select.POLLIN)
    except AttributeError:
        return None
    return poller


class _Workers:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start_soon(self, work: Callable[..., Awaitable[None]], *arguments: object, name: str) -> None:
        async def persist() -> None:
            while True:
                # A caller that is killed takes its request back, perhaps between our poll and our read.
                with suppress(BlockingIOError):
                    return await work(*arguments)

        self._nursery.start_soon(persist, name=name)


@asynccontextmanager
async def _open_workers() -> AsyncIterator[_Workers]:
    async with trio.open_nursery() as nursery:
        yield _Workers(nursery)


def can_patch() -> bool:
    """Whether this pyfuse3 is a version whose loop has been tested with the patch, and still reaches Trio as it did."""
    names = vars(pyfuse3)
    return pyfuse3.__version__.startswith(_TESTED_SERIES) and names.get("trio") is trio and "_session_loop" in names


def patch_loop(device: int) -> None:
    """Speeds up the loop that will serve `device`. With another pyfuse3, the stock loop stays."""
    if not can_patch():
        return
    os.set_blocking(device, False)
    lowlevel = SimpleNamespace(**{**vars(trio.lowlevel), "wait_readable": _Pacer(device).wait_readable})
    stand_in = {"lowlevel": lowlevel, "Lock": nullcontext, "open_nursery": _open_workers}
    vars(pyfuse3)["trio"] = SimpleNamespace(**{**vars(trio), **stand_in})
