"""One end of a connection whose bytes the guard reads, with or without TLS.

`trio.SSLStream` takes several turns of the loop for each record of 16 KB, and cannot close one direction alone.
"""

import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from guardfs.core.network.relay import Stream, send_all, send_eof

_RECORD = 1 << 14
# Once glibc has freed a block this large, it reuses the buffers of a stream, and no longer maps each anew.
bytes(8 << 20)


class Channel:
    """One task may receive while another sends. Each method raises `OSError`."""

    def __init__(self, stream: Stream, receive: Callable[[], Awaitable[bytes]]) -> None:
        self._stream, self._receive = stream, receive
        self.has_said_goodbye = False  # with TLS's `close_notify`

    async def receive(self) -> bytes:
        """Empty at the end."""
        return await self._receive()

    async def send(self, data: bytes) -> None:
        await send_all(self._stream, data)

    async def close(self, says_goodbye: bool) -> None:
        """Closes the sending side."""
        send_eof(self._stream)


class TlsChannel(Channel):
    """With a `host`, the guard is the client. Otherwise `greeting` is what the client has sent so far."""

    def __init__(self, plain: Channel, context: ssl.SSLContext, host: str | None = None, greeting: bytes = b"") -> None:
        super().__init__(plain._stream, plain._receive)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=host is None, server_hostname=host)
        self._incoming.write(greeting)

    async def shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                await super().send(self._outgoing.read())
            if not self._incoming.write(await self._receive()):
                raise ConnectionResetError
        await super().send(self._outgoing.read())

    async def receive(self) -> bytes:
        records: list[bytes] = []
        while not self.has_said_goodbye:
            try:
                while record := self._tls.read(_RECORD):
                    records.append(record)
                self.has_said_goodbye = True
            except ssl.SSLZeroReturnError:
                self.has_said_goodbye = True
            except ssl.SSLWantReadError:
                if records or not self._incoming.write(await self._receive()):
                    break
        return b"".join(records)

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await super().send(self._outgoing.read())

    async def close(self, says_goodbye: bool) -> None:
        if says_goodbye:
            with suppress(ssl.SSLError):  # it would wait for the peer's goodbye
                self._tls.unwrap()
            with suppress(OSError):
                await super().send(self._outgoing.read())
        await super().close(says_goodbye)
