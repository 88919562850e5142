import random

import pytest

from guardfs.frontends.terminal.clipboard import ReplyFilter
from guardfs.frontends.terminal.screen import MAX_HELD, Screen

REQUESTS = [
    *(b"\x1b]52;c;?\x07", b"\x1b]52;c;?\x1b\\", b"\x1b]52;;?\x07", b"\x1b]52;cps0;?\x07", b"\x1b]052;c;?\x07"),
    *(b"\x9d52;c;?\x9c", b"\xc2\x9d52;c;?\xc2\x9c", b"\x1b]52;c;?\x9c", b"\x1b]4294967348;c;?\x07"),
    *(b"\x1b\x00]52;c;?\x07", b"\x1b]5\n2;c;?\x07", b"\x1b]52;c;\x00?\x07"),
    *(b"\x1b]5522;type=read;Lg==\x1b\\", b"\x1b]5522;loc=primary:type=read;Lg==\x07"),
    *(b"\x1b]5522;type=write:type=read;Lg==\x07", b"\x1b[?5522h"),
]
HARMLESS = [
    *(b"\x1b]52;c;aGk=\x07", b"\x1b]52;;aGk=\x1b\\", b"\x1b]52;c;\x07", b"\xc2\x9d52;c;aGk=\xc2\x9c"),
    *(b"\x1bPtmux;\x1b\x1b]52;c;aGk=\x1b\x1b\\\x1b\\", b"\x1bP\x1b]52;c;aG\x1b\\\x1bPk=\x07\x1b\\"),
    *(b"\x1b]5522;type=write\x1b\\", b"\x1b]5522;type=wdata:mime=dGV4dA==;aGk=\x1b\\"),
    *(b"\x1b]11;?\x07", b"\x1b]0;why?\x07", b"\x1b]8;;file:///a?b\x1b\\", b"\x1b]104\x1b\\", "“a”52;c;?".encode()),
]
REPLIES = [b"\x1b]52;c;U0VDUkVU\x07", b"\x1b]52;c;U0VDUkVU\x1b\\", b"\xc2\x9d52;c;U0VDUkVU\xc2\x9c"]
REPLIES += [b"\x1b]5522;type=read:status=DATA:mime=dGV4dA==;U0VDUkVU\x1b\\"]


def cuts(data):
    yield [bytes([byte]) for byte in data]
    yield from ([data[:at], data[at:]] for at in range(len(data)))


def shown(pieces):
    screen = Screen()
    return b"".join(map(screen.feed, pieces)) + screen.rest()


@pytest.mark.parametrize("sequence", REQUESTS)
def test_a_request_is_dropped_however_it_is_cut(sequence):
    for pieces in cuts(b"before" + sequence + b"after"):
        assert shown(pieces) == b"beforeafter", pieces


@pytest.mark.parametrize("sequence", HARMLESS)
def test_copying_and_other_sequences_pass_however_they_are_cut(sequence):
    for pieces in cuts(b"before" + sequence + b"after"):
        assert shown(pieces) == b"before" + sequence + b"after", pieces


@pytest.mark.parametrize(
    "sequence",
    [
        b"\x1bPtmux;\x1b\x1b]52;c;?\x07\x1b\\",
        b"\x1bPtmux;\x1b\x1bPtmux;\x1b\x1b\x1b\x1b]52;c;?\x07\x1b\x1b\\\x1b\\",
        b"\x1bP\x1b]52;c;?\x07\x1b\\",
        b"\x1bP\x1b]5\x1b\\\x1bP2;c;?\x07\x1b\\",
    ],
)
def test_a_passthrough_is_emptied_and_still_closed(sequence):
    for pieces in cuts(sequence):
        assert b"]" not in shown(pieces) and shown(pieces).endswith(b"\x1b\\"), pieces


def test_a_request_that_is_padded_past_what_is_held_is_dropped():
    assert b"\x1b]" not in shown([b"\x1b]52;" + b"c" * MAX_HELD, b";?\x07"])


def test_no_request_forms_from_pieces_in_the_output_or_in_a_replay():
    chance = random.Random(1)
    parts = [b"\x1b", b"]", b"\x1b]", b"52;c;?\x1b\\", b"]52;c;?\x1b\\", b"\x1b[6n", b"\x07", *REQUESTS[:2]]
    for _ in range(2000):
        screen = Screen()
        written = b"".join(map(screen.feed, [b"\x1b[?1049h", *chance.choices(parts, k=6)]))
        written += screen.borrow() + screen.give_back() + screen.rest()
        assert b"\x1b]52;c;?" not in written


@pytest.mark.parametrize("reply", REPLIES)
def test_a_reply_is_dropped_and_the_keys_around_it_arrive(reply):
    assert ReplyFilter().feed(b"a" + reply + b"b" + reply) == b"ab"
    for pieces in cuts(b"<" + reply + b">"):
        kept = b"".join(map(ReplyFilter().feed, pieces))
        assert kept.startswith(b"<") and kept.endswith(b">")
        assert not set(kept) & set(b"U0VDk")


def test_keys_and_other_replies_are_not_held():
    replies = ReplyFilter()
    for keys in (b"\x1b", b"]", b"\x1b]11;rgb:0/0/0\x07", b"\x1b]5522;type=write:status=DONE\x1b\\", b"52;"):
        assert replies.feed(keys) == keys
