"""Threads for the calls that must wait, so that the listener's own thread never does."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

import trio

Result = TypeVar("Result")


class Worker:
    """One thread that does its jobs in order. A job must raise nothing."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._unfinished: deque[None] = deque()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    def submit(self, job: Callable[[], None]) -> None:
        self._unfinished.append(None)
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._unfinished.pop()


def in_own_thread(job: Callable[[], None]) -> None:
    """Starts a job that raises nothing, on an idle thread or a new one."""
    trio.lowlevel.start_thread_soon(job, lambda outcome: None, "parked call")


class Loop:
    """Lets other threads run a task in the guard's nursery. Make it on the loop."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()

    def call_soon(self, function: Callable[[], None]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    def run(self, function: Callable[[], Awaitable[Result]]) -> Result:
        """Waits for the result. Raises `GuardEndedError` if the guard ends first."""
        future: Future[Result] = Future()

        async def call() -> None:
            try:
                future.set_result(await function())
            except Exception as error:
                future.set_exception(error)
            finally:
                if not future.done():
                    future.set_exception(GuardEndedError())

        def start() -> None:
            try:
                self._nursery.start_soon(call)
            except RuntimeError:  # the nursery has closed
                future.set_exception(GuardEndedError())

        try:
            self._token.run_sync_soon(start)
        except trio.RunFinishedError:
            raise GuardEndedError from None
        return future.result()


class GuardEndedError(Exception):
    pass
