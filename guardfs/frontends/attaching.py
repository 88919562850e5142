"""An approver's side of the control sockets: it follows every guard, those that start later too."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from guardfs.base import client, places, wire
from guardfs.base.errors import GuardGoneError, ProtocolError
from guardfs.base.kernel import IN_MOVED_TO, inotify_or_timer
from guardfs.base.wire import Message

_POLL_SECONDS = 0.5

SessionEvent = tuple[str, Message]


@asynccontextmanager
async def attached() -> AsyncIterator[trio.MemoryReceiveChannel[SessionEvent]]:
    """Yields a channel of (session, event).

    A guard's first event is `attached`, with its `status`. Its waiting questions follow as `asked`, then its own
    events. The last is `detached`, and no `closed` comes for the questions that it leaves.
    Attaching does not make guards wait for an answer: hold `presence.attending()` for that.
    """
    folder = places.make_private(places.runtime_dir())
    arrivals = inotify_or_timer([folder], IN_MOVED_TO, _POLL_SECONDS)  # a socket is renamed into place once it listens
    events, received = trio.open_memory_channel[SessionEvent](64)
    async with trio.lowlevel.FdStream(arrivals) as stream, trio.open_nursery() as nursery:
        nursery.start_soon(_follow_all, stream, events)
        yield received
        nursery.cancel_scope.cancel()


async def approve(question_id: str, approver: str, scope: str = "once", folder: str | None = None) -> None:
    message = {"type": "approve", "id": question_id, "approver": approver, "scope": scope, "path": folder}
    await _answer(question_id, message)


async def deny(question_id: str, approver: str, reason: str = "") -> None:
    message = {"type": "deny", "id": question_id, "approver": approver, "reason": reason}
    await _answer(question_id, message)


async def _answer(question_id: str, message: Message) -> None:
    """Raises `ProtocolError` with the guard's words if it refuses, as when another answer came first."""
    path = client.control_socket(client.session_of(question_id))
    await trio.to_thread.run_sync(client.request, path, message, abandon_on_cancel=True)


async def _follow_all(arrivals: trio.abc.ReceiveStream, events: trio.MemorySendChannel[SessionEvent]) -> None:
    following: set[str] = set()

    async def follow(session: str) -> None:
        # A guard drops a client that falls behind, so only a failure to attach shows that it has gone.
        while await _follow(session, events):
            await events.send((session, {"event": "detached"}))
            await trio.sleep(0.1)
        following.remove(session)

    async with trio.open_nursery() as nursery:
        while True:
            for session in set(client.sessions()) - following:
                following.add(session)
                nursery.start_soon(follow, session)
            await arrivals.receive_some()


async def _follow(session: str, events: trio.MemorySendChannel[SessionEvent]) -> bool:
    """Passes on one guard's events until the connection ends. False if it never attached."""
    was_attached = False
    splitter = wire.LineSplitter()
    with suppress(OSError, trio.BrokenResourceError, ProtocolError), trio.socket.socket(socket.AF_UNIX) as connection:
        with client.socket_address(client.control_socket(session)) as address:
            await connection.connect(address)
        stream = trio.SocketStream(connection)
        await stream.send_all(wire.encode({"type": "watch"}))
        async for chunk in stream:
            for message in map(wire.decode, splitter.feed(bytes(chunk))):
                if message.get("ok") is False:
                    raise GuardGoneError(str(message.get("error")))
                if message.get("ok"):
                    was_attached = True
                    questions = message.pop("questions")
                    await events.send((session, {"event": "attached", "status": message}))
                    for question in questions:
                        await events.send((session, {"event": "asked", "question": question}))
                elif was_attached:
                    await events.send((session, message))
    return was_attached
