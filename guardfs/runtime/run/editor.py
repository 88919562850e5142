"""Connects an editor to the agent in the sandbox, through the proxy.

Threads do the reading and writing. The editor's streams may be pipes, sockets or files, and others may share them.

Once the editor has closed, the agent gets five seconds to end, then SIGTERM, and five seconds later SIGKILL.
"""

import math
import os
import signal
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import trio

from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.wire import LineSplitter, Message
from guardfs.core.sandbox.launcher_client import Sandbox
from guardfs.core.secrets.vault import Vault
from guardfs.frontends.acp.approver import EditorApprover
from guardfs.frontends.acp.mcp_servers import screen_servers
from guardfs.frontends.acp.messages import MAX_LINE_BYTES, encode
from guardfs.frontends.acp.proxy import Proxy
from guardfs.frontends.acp.streams import EditorStreams
from guardfs.runtime.guard import Guard

T = TypeVar("T")

_CHUNK_BYTES = 1 << 16
_MAX_UNSENT_BYTES = 1 << 20
_GRACE_SECONDS = 5.0  # for the agent to end by itself, and as long again after SIGTERM
_LAST_OUTPUT_SECONDS = 10.0


class _Outbox:
    """Takes messages at once, and writes them as fast as the other side reads."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue, self._queued = trio.open_memory_channel[bytes](math.inf)
        self._unsent = 0
        self._progress = trio.Event()

    def send(self, message: Message) -> None:
        with suppress(trio.ClosedResourceError):
            self._queue.send_nowait(line := encode(message))
            self._unsent += len(line)

    def close(self) -> None:
        self._queue.close()

    async def drain(self, down_to: int) -> None:
        while self._unsent > down_to:
            await self._progress.wait()

    async def run(self, on_broken: Callable[[], None]) -> None:
        async for line in self._queued:
            if not await _in_thread(_write, self._descriptor, line):
                on_broken()
            self._unsent -= len(line)
            self._progress.set()
            self._progress = trio.Event()
        os.close(self._descriptor)


def connect_editor(
    streams: EditorStreams, vault: Vault, passed: Collection[str], guard: Guard, sandbox: Sandbox
) -> None:
    """`passed` names the secrets that the agent may have, beside those of the policy."""
    passed = (*passed, *guard.policy.section("sandbox").get("pass_secrets", ()))
    guard.frontend = _attached_editor(guard, sandbox, streams, vault, passed)


@asynccontextmanager
async def _attached_editor(
    guard: Guard, sandbox: Sandbox, streams: EditorStreams, vault: Vault, passed: Collection[str]
) -> AsyncIterator[None]:
    """Relays the protocol while the block runs. With `--prompt auto`, questions are asked in the editor too."""
    to_editor, to_agent = _Outbox(streams.to_editor), _Outbox(streams.to_agent)
    proxy = Proxy(to_editor.send, to_agent.send, guard.policy.writable, partial(screen_servers, vault, passed))
    approver = EditorApprover(proxy, guard.broker)
    hung_up = trio.Event()
    sandbox.on("ready", lambda _: streams.close_agent_ends())

    async def lines(descriptor: int) -> AsyncIterator[bytes]:
        splitter = LineSplitter(MAX_LINE_BYTES)
        try:
            while chunk := await _in_thread(_read, descriptor):
                for line in splitter.feed(chunk):
                    yield line
        except ProtocolError:
            # Skipping it would leave its sender waiting for a reply.
            text = tr("A message was over {size} MiB, so the agent was stopped.", size=MAX_LINE_BYTES >> 20)
            guard.report_fault(text)
            sandbox.kill()

    async def read_editor() -> None:
        # This never waits for the agent to read, because the agent may be paused until an answer comes from here.
        async for line in lines(streams.from_editor):
            proxy.from_editor(line)
        hung_up.set()

    async def read_agent() -> None:
        async for line in lines(streams.from_agent):
            proxy.from_agent(line)
            await to_editor.drain(_MAX_UNSENT_BYTES)
            await to_agent.drain(2 * MAX_LINE_BYTES)  # or refusals that it never reads would fill the memory
            await trio.lowlevel.checkpoint()

    async def end_after_hang_up() -> None:
        await hung_up.wait()
        approver.leave()
        to_agent.close()
        await trio.sleep(_GRACE_SECONDS)
        sandbox.signal(signal.SIGTERM, "all")
        await trio.sleep(_GRACE_SECONDS)
        sandbox.kill()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(to_editor.run, hung_up.set)
        nursery.start_soon(to_agent.run, lambda: None)
        for task in (read_editor, approver.run, end_after_hang_up):
            nursery.start_soon(task)
        async with trio.open_nursery() as output:
            output.start_soon(read_agent)
            output.start_soon(_in_thread, _copy, streams.agent_log, streams.log)
            yield
            streams.close_agent_ends()
            nursery.cancel_scope.deadline = trio.current_time() + _LAST_OUTPUT_SECONDS
        await to_editor.drain(0)
        nursery.cancel_scope.cancel()


async def _in_thread(function: Callable[..., T], *arguments: object) -> T:
    """These threads block for long, so they do not count against the limit that the guard's other threads share."""
    limiter = trio.CapacityLimiter(1)
    return await trio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=limiter)


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except OSError:
        return b""


def _write(descriptor: int, data: bytes) -> bool:
    unwritten = memoryview(data)
    try:
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
    except OSError:
        return False
    return True


def _copy(source: int, target: int) -> None:
    while chunk := _read(source):
        _write(target, chunk)
