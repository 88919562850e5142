"""The network's parsers, on seeded random input."""

import contextlib
import random
import re
import socket
import ssl
import struct
from collections import Counter
from ipaddress import ip_address

import dns.flags
import dns.message
import pytest

from guardfs.base.hosts import Destination, normal_host, parse_pattern
from guardfs.core.network.inspector import Inspector, MalformedError
from guardfs.core.network.names import Names
from guardfs.core.network.switchboard import parse_address

QUERY = b"ab\1\0\0\1\0\0\0\0\0\0\5files\7example\3org\0\0\1\0\1"
REQUESTS = b"POST / HTTP/1.1\r\nHost: a.example\r\nContent-Length: 9\r\n\r\nHost: c\r\n\r\n"
REQUESTS += b"GET / HTTP/1.1\r\nhost: B.example:1\r\n\r\n"
SOCKS5 = b"\5\2\0\2" + b"\1\4user\6secret" + b"\5\1\0\3\x09a.example\1\xbb"
SOCKS4 = b"\4\1\1\xbb\0\0\0\1user\0a.example\0"


def client_hello(name):
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_pieces(data, chance):
    cuts = sorted(chance.sample(range(1, len(data)), chance.randrange(12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def mutated(data, chance):
    changed = bytearray(data)
    for _ in range(chance.randrange(1, 5)):
        at = chance.randrange(len(changed))
        changed[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(1, 3))
    return bytes(changed)


def site_at(address, port):
    return Destination({"29.173.0.1": "a.example"}.get(str(address), str(address)), port)


def names_in(pieces):
    inspector = Inspector(80, site_at)
    return [site.host for piece in pieces for site in inspector.feed(piece)]


def test_the_names_are_found_however_the_bytes_are_cut():
    chance, hello = random.Random(1), client_hello("a.example")
    for _ in range(300):
        records = b"".join(hello[:3] + len(part).to_bytes(2) + part for part in in_pieces(hello[5:], chance))
        assert names_in(in_pieces(records, chance)) == ["a.example"]
        assert names_in(in_pieces(REQUESTS, chance)) == ["a.example", "b.example"]
        for request in (SOCKS5, SOCKS4):
            assert names_in(in_pieces(request + client_hello("b.example"), chance)) == ["a.example", "b.example"]


@pytest.mark.parametrize(
    ("sent", "passed_on"),
    [
        (SOCKS5[:17] + b"\5\1\0\1\x1d\xad\0\1\1\xbb", SOCKS5),
        (b"\4\1\1\xbb\x1d\xad\0\1user\0", SOCKS4),
    ],
)
def test_a_socks_proxy_gets_the_name_for_a_made_up_address(sent, passed_on):
    inspector = Inspector(1080, site_at)
    assert inspector.feed(sent) == [Destination("a.example", 443)]
    assert inspector.for_server(sent) == passed_on


def test_a_database_message_whose_length_looks_like_socks_names_nothing():
    for start in (b"\4\1\0\0", b"\4\1\0\1", b"\5\1\0\0", b"\5\0\0\0", b"\5\1\0\1"):
        inspector = Inspector(3306, site_at)
        assert (inspector.feed(start + bytes(300)), inspector.is_done, inspector.is_proxied) == ([], True, False)


def test_damaged_input_is_refused_or_gives_plain_names():
    chance = random.Random(2)
    for sample in [client_hello("a.example"), REQUESTS, SOCKS5, SOCKS4] * 1000:
        with contextlib.suppress(MalformedError):
            assert all(normal_host(name) == name for name in names_in(in_pieces(mutated(sample, chance), chance)))


def test_a_socket_address_is_read_whole_or_not_at_all():
    four = struct.pack("=H", socket.AF_INET) + b"\1\xbb" + bytes([192, 0, 2, 1])
    six = struct.pack("=H", socket.AF_INET6) + b"\1\xbb" + bytes(4) + ip_address("2001:db8::1").packed
    for raw, address in ((four, "192.0.2.1"), (six, "2001:db8::1")):
        assert parse_address(raw) == parse_address(raw + bytes(8)) == (ip_address(address), 443)
        assert [parse_address(raw[:length]) for length in range(len(raw))] == [None] * len(raw)
        assert parse_address(raw[:2] + bytes(2) + raw[4:]) is None
        assert parse_address(struct.pack("=H", socket.AF_UNIX) + raw[2:]) is None


@pytest.mark.trio
async def test_a_damaged_query_gets_no_answer_or_an_address_that_stands_for_its_name():
    chance, names = random.Random(3), Names(lambda name: False, lambda text: None)
    assert (await names.answer(QUERY))[-4:] == bytes([29, 173, 0, 1])
    outcomes = Counter()
    for query in (mutated(QUERY, chance) for _ in range(3000)):
        if (answer := await names.answer(query)) is None:
            outcomes["dropped"] += 1
            continue
        asked, response = dns.message.from_wire(query), dns.message.from_wire(answer)
        assert (response.id, response.question) == (asked.id, asked.question)
        assert response.flags & dns.flags.QR and not asked.flags & dns.flags.QR
        (question,) = asked.question
        name = question.name.to_text(omit_final_dot=True).lower()
        addresses = [ip_address(record.address) for records in response.answer for record in records]
        if question.rdtype in (1, 28) and re.fullmatch(r"[\w.-]+", name):
            assert [names.behind(address) for address in addresses] == [[name]]
            outcomes["same name" if name == "files.example.org" else "other name"] += 1
        else:
            assert not addresses
            outcomes["no address"] += 1
    assert len(outcomes) == 4 and min(outcomes.values()) >= 10, outcomes


@pytest.mark.parametrize(
    ("pattern", "host", "matches"),
    [
        ("*.example.org", "a.b.example.org", True),
        ("*.example.org", "badexample.org", False),
        ("Example.org.:443", "example.org", True),
        ("example.org:80", "example.org", False),
        ("127.0.0.1", "localhost", True),
        ("[::ffff:192.0.2.1]:443", "192.0.2.1", True),
        ("例子.example", "xn--fsqu00a.example", True),
    ],
)
def test_patterns(pattern, host, matches):
    assert parse_pattern(pattern).matches(Destination(host, 443)) is matches


@pytest.mark.parametrize("text", ["0x7f.1", "2130706433", "a\0.example", "a b", "", "a..b", "https://a.example"])
def test_what_could_be_read_in_two_ways_is_no_host(text):
    assert normal_host(text) is None
