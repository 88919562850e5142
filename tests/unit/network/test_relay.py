"""The end of a relayed connection, on the loopback and with a fake clock."""

import socket
from contextlib import ExitStack
from functools import partial

import pytest
import trio

from guardfs.core.network.relay import drain, pump, relay, send_all


@pytest.fixture
def pair():
    """Makes a connection. The first end is the relay's."""
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:

        def make():
            far = stack.enter_context(socket.create_connection(listener.getsockname(), timeout=10))
            return stack.enter_context(trio.socket.from_stdlib_socket(listener.accept()[0])), far

        yield make


@pytest.mark.trio
async def test_a_stream_that_is_cut_short_ends_in_an_error(pair, autojump_clock):
    (inner, _), (outer, server) = pair(), pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay, inner, outer, partial(send_all, outer, bytes(64 << 20)), partial(pump, outer, inner))
        await trio.sleep(1)
        assert not await drain()
        nursery.cancel_scope.cancel()
    outer.close()

    with pytest.raises(ConnectionResetError):
        while server.recv(1 << 20):
            pass


@pytest.mark.trio
async def test_a_connection_that_waits_for_a_question_does_not_hold_up_the_exit(pair, autojump_clock):
    (inner, _), (outer, _) = pair(), pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay, inner, outer, trio.sleep_forever, partial(pump, outer, inner))
        await trio.sleep(1)
        with trio.fail_after(1):
            assert await drain()
        nursery.cancel_scope.cancel()
