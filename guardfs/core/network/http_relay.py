"""Relays HTTP/1.1 between a program and a host that has a secret, and rewrites each exchange on the way.

Each direction has its own task, so an interim or early reply passes while the request's body is still being sent.
"""

import zlib
from collections.abc import Awaitable, Callable, Iterable, Mapping

import h11
import trio

from guardfs.core.network.channel import Channel
from guardfs.core.network.replacer import FrameReplacer, Replacer
from guardfs.core.network.rewriting import Exchange

_MAX_HEAD = 1 << 17


class NotHttpError(Exception):
    """The program speaks HTTP/2, or some other protocol."""


class HttpRelay:
    """`real_values` gives the stand-ins that a request may use. `stand_ins` maps the real values to hide in replies."""

    def __init__(
        self,
        client: Channel,
        server: Channel,
        real_values: Callable[[h11.Request], Awaitable[Mapping[bytes, bytes]]],
        stand_ins: dict[bytes, bytes],
    ) -> None:
        self._client, self._server, self._real_values, self._stand_ins = client, server, real_values, stand_ins
        self._inner, self._outer = h11.Connection(h11.SERVER, _MAX_HEAD), h11.Connection(h11.CLIENT, _MAX_HEAD)
        self._exchange: Exchange | None = None
        self._replied, self.server_has_ended = trio.Event(), False

    async def send_requests(self, first: bytes) -> None:
        """Starts with what the client has sent already. Raises `OSError` or `NotHttpError`."""
        inner, ready = self._inner, list[bytes]()
        if first:
            inner.receive_data(first)
        try:
            while not isinstance(event := inner.next_event(), h11.ConnectionClosed):
                if isinstance(event, h11.Event):
                    event = await self._for_server(event) if isinstance(event, h11.Request) else event
                    ready += self._outer.send_with_data_passthrough(event) or ()
                    self._start_next_cycle()
                    continue
                replied = self._replied
                await _flush(ready, self._server)
                if event is h11.NEED_DATA:
                    inner.receive_data(await self._client.receive())
                elif inner.their_state is h11.SWITCHED_PROTOCOL:
                    await _copy(inner.trailing_data[0], self._client, self._server, Replacer({}))
                    break
                elif self.server_has_ended:
                    break
                else:
                    await replied.wait()
        except h11.ProtocolError as error:
            if self._exchange is None and not inner.trailing_data[1]:
                raise NotHttpError from error
            if not (
                inner.trailing_data[1] or self.server_has_ended
            ):  # a client may give up half way, and await the reply
                raise ConnectionAbortedError from error
        await _flush(ready, self._server)
        await self._server.close(self._client.has_said_goodbye)

    async def _for_server(self, request: h11.Request) -> h11.Request:
        if not request.http_version.startswith(b"1."):
            raise NotHttpError
        self._exchange = Exchange(request, await self._real_values(request), self._stand_ins)
        return self._exchange.request

    async def send_replies(self) -> None:
        """Raises `OSError` or `UnreadableReplyError`."""
        outer, ready = self._outer, list[bytes]()
        try:
            while self._inner.our_state is not h11.MUST_CLOSE:
                if (event := outer.next_event()) is h11.NEED_DATA:
                    await _flush(ready, self._client)
                    outer.receive_data(await self._server.receive())
                elif outer.their_state is h11.SWITCHED_PROTOCOL and event is h11.PAUSED:
                    await _flush(ready, self._client)
                    await _copy(outer.trailing_data[0], self._server, self._client, self._upgraded_replacer())
                    break
                elif not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
                    break
                else:
                    for each in self._for_client(event):
                        if len(ready) > 8:
                            await _flush(ready, self._client)
                        ready += self._inner.send_with_data_passthrough(each) or ()
                    self._start_next_cycle()
                    self._wake_requests()
        except (h11.ProtocolError, zlib.error) as error:
            if not outer.trailing_data[1]:  # if the server has closed, the client sees that for itself
                raise ConnectionAbortedError from error
        self.server_has_ended = True
        self._wake_requests()
        await _flush(ready, self._client)
        await self._client.close(self._server.has_said_goodbye or self._inner.our_state is h11.MUST_CLOSE)

    def _for_client(self, event: h11.Event) -> Iterable[h11.Event]:
        if (exchange := self._exchange) is None:
            raise ConnectionAbortedError  # nothing was asked
        if isinstance(event, h11.Data):
            return (each for each in exchange.body(bytes(event.data)) if each.data)
        if isinstance(event, h11.EndOfMessage):
            return exchange.end(event)
        if isinstance(event, h11.InformationalResponse):
            return [exchange.interim(event)]
        assert isinstance(event, h11.Response)
        return [exchange.head(event)]

    def _upgraded_replacer(self) -> Replacer | FrameReplacer:
        assert self._exchange is not None
        if (request := self._exchange.request).method == b"CONNECT":
            return Replacer({})  # a tunnel through the person's proxy, which carries no real value
        is_websocket = any(name == b"sec-websocket-key" for name, _ in request.headers)
        return FrameReplacer(self._stand_ins) if is_websocket else Replacer(self._stand_ins)

    def _start_next_cycle(self) -> None:
        if all(state is h11.DONE for each in (self._inner, self._outer) for state in each.states.values()):
            self._inner.start_next_cycle()
            self._outer.start_next_cycle()

    def _wake_requests(self) -> None:
        """A pipelined request, or what follows an upgrade, waits for the reply before it."""
        self._replied.set()
        self._replied = trio.Event()


async def _flush(ready: list[bytes], target: Channel) -> None:
    if data := b"".join(ready):
        ready.clear()
        await target.send(data)


async def _copy(first: bytes, source: Channel, target: Channel, replacer: Replacer | FrameReplacer) -> None:
    await _flush([replacer.feed(first)], target)
    while data := await source.receive():
        await _flush([replacer.feed(data)], target)
    await _flush([replacer.flush()], target)
