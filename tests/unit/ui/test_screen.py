import pyte
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from guardfs.frontends.terminal.clipboard import without_requests
from guardfs.frontends.terminal.screen import MAX_HELD, MAX_REPLAY, Screen

ALTERNATE = b"\x1b[?1049h\x1b[H\x1b[2J"
PIECES = [
    *(b"text ", "中文".encode(), b"\r\n", b"\x1b[5;7H", b"\x1b[1;31m", b"\x1b[m", b"\x1b[K", b"\x1b[2L", b"\x1bM"),
    *(b"\x1b[3;8r", b"\x1b[r", b"\x1b[?25l", b"\x1b[?25h", b"\x1b[?7l", b"\x1b[4h", b"\x1b[4l", b"\x1b[H\x1b[2J"),
    *(b"\x1b]0;title\x1b\\", b"\x1b[?1002h", b"\x1b[?2004h", b"\x1b[?1002l"),
]


def seen(output):
    screen = pyte.Screen(40, 12)
    pyte.ByteStream(screen).feed(output)
    cursor, margins = screen.cursor, screen.margins or (0, 11)
    # What a blank cell remembers of its colour depends on pyte's storage, not on the output.
    text = {(y, x): cell for y, row in screen.buffer.items() for x, cell in row.items() if cell.data != " "}
    return text, cursor.x, cursor.y, cursor.hidden, cursor.attrs, tuple(margins), screen.mode


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25), st.data())
def test_a_question_at_any_byte_leaves_a_full_screen_program_as_it_was(pieces, data):
    output, screen = b"".join(pieces), Screen()
    cut = data.draw(st.integers(0, len(output)))
    relayed = screen.feed(ALTERNATE + output[:cut]) + screen.borrow() + b"\x1b[1mthe question\r\nis here"
    relayed += screen.give_back() + screen.feed(output[cut:])
    assert seen(relayed) == seen(ALTERNATE + output)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary(max_size=8) | st.sampled_from([*PIECES, b"\x1b", b"\x1b]", b"\x1b["])))
def test_output_passes_unchanged(chunks):
    assume(without_requests(b"".join(chunks)) == b"".join(chunks))
    screen = Screen()
    assert b"".join(map(screen.feed, chunks)) + screen.rest() == b"".join(chunks)


@pytest.mark.parametrize(
    "effect",
    [b"\x1b[6n", b"\x1b[c", b"\x1b[>q", b"\x1b[?u", b"\x1b[>1u", b"\x1b[?2026$p", b"\x1b]52;c;eA==\x07", b"\x07"],
)
def test_a_replay_only_draws(effect):
    screen = Screen()
    screen.feed(ALTERNATE + b"before" + effect + b"after")
    screen.borrow()
    assert b"beforeafter" in screen.give_back()


def test_a_replay_is_bounded_and_says_when_it_is_not_whole():
    screen = Screen()
    screen.feed(ALTERNATE)
    for _ in range(3 * MAX_REPLAY // 4000):
        screen.feed(b"\x1b[9;1H" + b"x" * 4000)
    assert len(screen.give_back()) < MAX_REPLAY + 100
    assert not screen.replay_is_whole
    screen.feed(b"\x1b[H\x1b[2J")
    assert screen.replay_is_whole


def test_an_endless_string_is_not_held_and_cannot_swallow_the_question():
    screen = Screen()
    assert len(screen.feed(b"\x1bP" + b"x" * MAX_HELD)) > MAX_HELD
    assert screen.borrow().startswith(b"\x1b\\")


def test_only_a_program_that_left_a_mess_is_tidied_after():
    screen = Screen()
    screen.feed(b"\x1b[>1u\x1b[?1049h\x1b[?25l\x1b[?1000;2004h\x1b[>4;2m")
    assert screen.undoing() == b"\x1b[?1000l\x1b[?2004l\x1b[?25h\x1b[>4m\x1b[?1049l\x1b[<1u"
    screen.feed(b"\x1b[?1049l\x1b[<u\x1b[?25h\x1b[?1000;2004l\x1b[>4;m\x1b[1;24r")
    assert screen.undoing() == b""
