"""`guardfs.AsyncSandbox`: a `Sandbox` whose calls wait in worker threads."""

import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self, TypeVar, Unpack

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread

from guardfs.api.command import Command, CommandLine, Environment, OnOutput, Stream, StrPath, as_bytes
from guardfs.api.files import FileCommand
from guardfs.api.sandbox import Options, Paths, Sandbox
from guardfs.api.values import Answer, Change, Question, Result
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.wire import Message

AsyncApprover = Callable[[Question], bool | Answer | Awaitable[bool | Answer]]
Value = TypeVar("Value")


class AsyncSandbox:
    """`Sandbox` for asyncio and Trio. It starts when `async with` enters it. Cancelling a call kills its command."""

    def __init__(
        self, workspace: Paths = ".", *, approver: AsyncApprover | None = None, **options: Unpack[Options]
    ) -> None:
        self._approver = approver
        self._open = partial(Sandbox, workspace, approver=None if approver is None else self._ask, **options)
        self._opened: Sandbox | None = None
        self._callbacks: set[anyio.CancelScope] = set()  # of the approver's calls that are under way

    async def __aenter__(self) -> Self:
        self._token = anyio.lowlevel.current_token()
        self._opened = await _in_thread(self._open)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _box(self) -> Sandbox:
        if self._opened is None:
            raise UsageError(tr("The sandbox has not started. Enter it with `async with`."))
        return self._opened

    @property
    def session(self) -> str:
        return self._box.session

    @property
    def workspace(self) -> str:
        return self._box.workspace

    async def run(
        self,
        command: CommandLine,
        *,
        input: str | bytes | None = None,
        cwd: StrPath | None = None,
        env: Environment | None = None,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """As `Sandbox.run`. `on_output` is called on the event loop, and may be async."""
        running = Command(command, input, cwd, env, timeout, self._box._fails_on_refusal)
        return running.result(await self._run(running, on_output))

    async def read_file(self, path: StrPath) -> bytes:
        reading = FileCommand(path)
        return reading.content(await self._run(reading))

    async def write_file(self, path: StrPath, content: str | bytes) -> None:
        writing = FileCommand(path, as_bytes(content))
        writing.content(await self._run(writing))

    async def changes(self) -> list[Change]:
        return await _in_thread(self._box.changes)

    async def rewind(self, *paths: StrPath) -> None:
        await _in_thread(partial(self._box.rewind, *paths))

    async def accept(self, *paths: StrPath) -> None:
        await _in_thread(partial(self._box.accept, *paths))

    async def discard(self) -> None:
        await _in_thread(self._box.discard)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await _in_thread(self._box.close)
        for scope in self._callbacks:
            scope.cancel()

    async def _run(self, command: Command, on_output: OnOutput | None = None) -> Message:
        box, ended = self._box, threading.Event()
        has_begun = threading.Lock()  # taken by the thread, or by a cancellation that comes before it
        hearing: set[anyio.CancelScope] = set()
        is_cancelled = False

        async def hear(stream: Stream, text: str) -> None:
            if on_output and not is_cancelled and inspect.isawaitable(heard := on_output(stream, text)):
                await _cancellably(heard, hearing)

        def run() -> Message:
            if not has_begun.acquire(blocking=False):
                return {}
            try:
                guard = box._running_guard()
                return command.run(
                    guard, on_output and (lambda *it: anyio.from_thread.run(hear, *it, token=self._token))
                )
            finally:
                ended.set()

        try:
            return await _in_thread(run, abandon_on_cancel=True)
        except anyio.get_cancelled_exc_class():
            is_cancelled = True
            command.cancel()
            for scope in hearing:
                scope.cancel()
            if not has_begun.acquire(blocking=False):
                with anyio.CancelScope(shield=True):
                    await _in_thread(ended.wait)
            raise

    def _ask(self, question: Question) -> bool | Answer:
        """Runs in the question's thread, where a plain approver may block. An async one is awaited on the loop."""
        assert self._approver is not None
        if not inspect.isawaitable(answer := self._approver(question)):
            return answer
        seconds = (question.expires_at or math.inf) - time.time()
        given = anyio.from_thread.run(_cancellably, answer, self._callbacks, seconds, token=self._token)
        return False if given is None else given


async def _in_thread(function: Callable[[], Value], abandon_on_cancel: bool = False) -> Value:
    """With a limiter of its own, so that long commands do not use up the loop's shared threads."""
    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=abandon_on_cancel, limiter=limiter)


async def _cancellably(
    call: Awaitable[Value], scopes: set[anyio.CancelScope], seconds: float = math.inf
) -> Value | None:
    """Awaits a callback, with its cancel scope in `scopes` meanwhile. None if it was cancelled."""
    with anyio.move_on_after(seconds) as scope:
        scopes.add(scope)
        try:
            return await call
        finally:
            scopes.discard(scope)
    return None
