"""The swap of tokens in HTTP, with no sandbox: pieces, encodings, ranges, and the order of messages."""

import gzip
import socket
from contextlib import asynccontextmanager
from functools import partial
from itertools import pairwise

import h11
import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from guardfs.core.network.authority import Certificates, load_authority
from guardfs.core.network.channel import Channel, TlsChannel
from guardfs.core.network.opening import Contexts, OpenedConnection, OpeningError
from guardfs.core.network.relay import receive
from guardfs.core.network.replacer import FrameReplacer, Replacer
from guardfs.core.network.rewriting import Exchange, UnreadableReplyError
from tests.network.websocket import frame

REAL, FAKE = b"sk-real0123456789", b"sk-fakeABCDEFGHIJ"
STAND_INS = {REAL: FAKE, b"0aa0aa1bb": b"ZYXWVUTSR"}  # the second shares no prefix, and restarts inside itself
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=80, suppress_health_check=list(HealthCheck)
)
texts = st.lists(
    st.sampled_from([real[:size] for real in STAND_INS for size in (1, 3, 5, 8, 99, 99)] + [b" ", b"\n"]), max_size=12
).map(b"".join)
cuts = st.lists(st.integers(0, 150), max_size=25)


def pieces(data, borders):
    return [data[start:end] for start, end in pairwise([0, *sorted(borders), None])]


def hidden(text):
    for real, stand_in in STAND_INS.items():
        text = text.replace(real, stand_in)
    return text


def exchange(*headers, method="GET"):
    request = h11.Request(method=method, target="/", headers=[("Host", "h"), *headers])
    return Exchange(request, {stand_in: real for real, stand_in in STAND_INS.items()}, {})


def body_of(made, parts):
    events = [*(event for part in parts for event in made.body(part)), *made.end(h11.EndOfMessage())]
    return b"".join(event.data for event in events[:-1])


@seeded
@given(texts, cuts)
def test_no_border_between_pieces_hides_a_value_or_holds_back_an_event(text, borders):
    replacer = Replacer(STAND_INS)
    assert b"".join(map(replacer.feed, pieces(text, borders))) + replacer.flush() == hidden(text)
    for end in (b"\n\n", b" sk-"):
        assert b"".join(map(replacer.feed, pieces(text + end, borders))) == hidden(text + end)
        assert replacer.flush() == b""


@seeded
@given(st.lists(st.tuples(texts, cuts), max_size=3), cuts, st.sampled_from([0, 200, 70000]))
def test_websocket_messages_arrive_whole_and_at_once_however_they_are_cut(messages, borders, padding):
    def stream(change):
        frames = []
        for text, inner in messages:
            *early, last = pieces(change(text) + b"." * padding, inner)
            frames += [frame(each, 0) + frame(change(REAL), 0x89) for each in early] + [frame(last, 0x80)]
        return b"".join(frames)

    replacer = FrameReplacer(STAND_INS)
    assert b"".join(map(replacer.feed, pieces(stream(bytes), borders))) == stream(hidden)


@seeded
@given(texts, cuts, st.integers(0, 50), st.sampled_from([0, 1 << 18, 1 << 20]))
def test_a_compressed_reply_is_read(text, borders, member, padding):
    text += bytes(max(0, padding - len(text)))
    made = exchange(("Accept-Encoding", "br, zstd, gzip"))
    head = made.head(h11.Response(status_code=200, headers=[("Content-Encoding", "gzip"), ("Content-Length", "9")]))

    assert (dict(made.request.headers)[b"accept-encoding"], list(head.headers)) == (b"gzip", [])
    assert body_of(made, pieces(gzip.compress(text[:member], 1) + gzip.compress(text[member:], 1), borders)) == hidden(
        text
    )


def test_an_archive_keeps_its_bytes_and_an_unreadable_encoding_is_refused():
    def head(made, encoding, kind, status=200):
        return made.head(
            h11.Response(status_code=status, headers=[("Content-Encoding", encoding), ("Content-Type", kind)])
        )

    head(made := exchange(("Accept-Encoding", "identity")), "gzip", "application/x-tar")
    assert body_of(made, [archive := gzip.compress(b"files")]) == archive
    for encoding, status in (("zstd", 200), ("gzip, gzip", 200), ("gzip", 206)):
        with pytest.raises(UnreadableReplyError):
            head(exchange(), encoding, "text/plain", status)


@seeded
@given(texts.filter(bool), st.integers(0, 60), st.integers(1, 30), st.sampled_from(["{0}-{1}", "{0}-", "-{2}"]))
def test_a_range_is_that_range_of_the_hidden_text(text, first, size, form):
    def span(header):
        low, high = header.removeprefix("bytes=").split("-")
        return range(len(text))[slice(int(low), int(high) + 1 if high else None) if low else slice(-int(high), None)]

    made = exchange(("Range", asked := "bytes=" + form.format(first, first + size - 1, size)))
    wanted, sent = span(asked), span(dict(made.request.headers)[b"range"].decode())
    if not sent:
        assert not wanted  # the server's own 416 is right
        return
    head = made.head(
        h11.Response(status_code=206, headers=[("Content-Range", f"bytes {sent[0]}-{sent[-1]}/{len(text)}")])
    )

    assert body_of(made, [text[sent.start : sent.stop]]) == hidden(text)[wanted.start : wanted.stop]
    shown = f"bytes {wanted[0]}-{wanted[-1]}/{len(text)}" if wanted else f"bytes */{len(text)}"
    assert (head.status_code, dict(head.headers)[b"content-range"].decode()) == (206 if wanted else 416, shown)


def test_only_authentication_headers_get_the_real_value():
    swapped = (
        "Authorization X-Api-Key x-goog-api-key PRIVATE-TOKEN api-key apikey X-Auth-Token X-NuGet-ApiKey DD-API-KEY"
    )
    kept = "User-Agent Cookie Referer X-Note Idempotency-Key x-goog-meta-token Proxy-Authorization X-Token-Name"
    request = exchange(*((name, FAKE) for name in f"{swapped} {kept}".split())).request

    assert [name.decode() for name, value in request.headers.raw_items() if value == REAL] == swapped.split()


def test_a_body_whose_end_a_server_might_misread_cannot_swallow_the_next_request():
    both = exchange(("Content-Length", "99"), ("Transfer-Encoding", "chunked"), method="POST").request
    assert b"content-length" not in dict(both.headers)
    made = exchange(("Content-Length", "99"))
    reply = made.head(h11.Response(status_code=204, headers=[]))
    assert [dict(each.headers)[b"connection"] for each in (made.request, reply)] == [b"close"] * 2


class Peer:
    def __init__(self, channel):
        self.channel, self.send, self._unread = channel, channel.send, b""

    async def until(self, end):
        while end not in self._unread:
            more = await self.channel.receive()
            assert more, self._unread
            self._unread += more
        found, _, self._unread = self._unread.partition(end)
        return found + end


@asynccontextmanager
async def opened():
    """A client and a server, each with TLS to the relay between them."""
    authority = load_authority()
    contexts = Contexts(Certificates(authority, b"", (b"damaged", authority.certificate)))
    ends = [trio.socket.from_stdlib_socket(each) for _ in range(2) for each in socket.socketpair()]
    client, inner, outer, server = (Channel(each, partial(receive, each)) for each in ends)
    client, server = TlsChannel(client, contexts.for_server, "h"), TlsChannel(server, contexts.for_client("h"))

    async def real_values(site):
        return {FAKE: REAL} if site == ("h", 443) else {}

    connection = OpenedConnection(inner, outer, 443, real_values)
    with ends[0], ends[1], ends[2], ends[3]:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.shake_hands)
            nursery.start_soon(server.shake_hands)
            await connection.start_tls(contexts, "h", b"")
        connection.start_http({FAKE: REAL})
        async with trio.open_nursery() as nursery:
            nursery.start_soon(connection.send_requests, b"")
            nursery.start_soon(connection.send_replies)
            yield Peer(client), Peer(server)
            nursery.cancel_scope.cancel()


def request(more=b"", start=b"GET /", host=b"h"):
    return b"%s HTTP/1.1\r\nHost: %s\r\nAuthorization: %s\r\n%s\r\n" % (start, host, FAKE, more)


REPLY = b"HTTP/1.1 200 %s\r\nContent-Length: %d\r\n\r\n%s" % (REAL, len(REAL), REAL)


@pytest.mark.parametrize("says_goodbye", [True, False])
async def test_pipelined_requests_are_answered_after_the_client_has_closed_its_side(home, says_goodbye):
    others = [request(host=b"other"), request(host=b"h:444"), request(start=b"GET https://other/")]
    async with opened() as (client, server):
        await client.send(b"".join([request(), *others, request(start=b"GET https://h/")]))
        await client.channel.close(says_goodbye)
        for expected in (REAL, FAKE, FAKE, FAKE, REAL):
            assert expected in await server.until(b"\r\n\r\n")
            await server.send(REPLY)
            assert await client.until(b"\r\n\r\n" + FAKE) == REPLY.replace(REAL, FAKE)
        assert (await server.channel.receive(), server.channel.has_said_goodbye) == (b"", says_goodbye)
        await server.channel.close(True)
        assert await client.channel.receive() == b""


async def test_interim_and_early_replies_pass_while_the_body_is_due(home):
    async with opened() as (client, server):
        await client.send(request(b"Expect: 100-continue\r\nContent-Length: 4\r\n", b"PUT /"))
        await server.until(b"\r\n\r\n")
        await server.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        assert b" 100 " in await client.until(b"\r\n\r\n")
        await client.send(b"bo")
        await server.send(REPLY)
        await client.until(b"\r\n\r\n" + FAKE)
        await client.send(b"dy" + request())
        assert await server.until(b"\r\n\r\n") == b"body" + request().replace(FAKE, REAL)


async def test_a_reply_that_is_cut_short_does_not_look_whole(home):
    async with opened() as (client, server):
        await client.send(request())
        await server.until(b"\r\n\r\n")
        await server.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\nx " + REAL[:7])
        await server.channel.close(False)
        await client.until(b"x sk-\r\n")
        assert await client.channel.receive() == b""


async def test_http_2_is_refused_with_the_way_out(home):
    with pytest.RaisesGroup(pytest.RaisesExc(OpeningError, match="HTTP/2.*--pass-secret")):
        async with opened() as (client, _):
            await client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            await trio.sleep_forever()
