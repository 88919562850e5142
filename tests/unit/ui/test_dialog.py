import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardfs.base.terms import Scope
from guardfs.frontends.terminal.dialog import Choice
from guardfs.frontends.terminal.keys import Keys, Source
from tests.unit.ui.person import REPLIES, Person, bytewise

NOT_KEYS = [*REPLIES, b"\x1b[200~y\x1b[201~", b"\x1b[200~\x03\x1b[201~", b"\x1b[M yy", b"\x1b[<0;9;9M"]


def in_a_second_terminal():
    return Person(shared=False).is_asked()


@pytest.fixture(params=["second terminal", "after Ctrl-G"])
def asked(request):
    """asked(**fields) is a person whose keys are for the question."""

    def person_before(**fields):
        person = Person(shared=request.param == "after Ctrl-G").is_asked(**fields)
        person.types(b"\x07")
        return person

    return person_before


@pytest.mark.parametrize(
    ("key", "choice"),
    [
        (b"y", Choice(Scope.ONCE)),
        (b"Y", Choice(Scope.ONCE)),
        (b"y\r", Choice(Scope.ONCE)),
        (b"n", Choice(None)),
        (b"\x03", Choice(None)),
        (b"c", Choice(Scope.COMMAND, "/home/you/.config/tool")),
        (b"\x1b[121u", Choice(Scope.ONCE)),
        (b"\x1b[121;129:1;121u\x1b[121;129:3u", Choice(Scope.ONCE)),
        (b"\x1b[99;5u", Choice(None)),
        (b"\x1b[27;5;99~", Choice(None)),
    ],
)
def test_a_key_answers_and_stays_from_the_program(asked, key, choice):
    person = asked()
    assert person.types(key) == [choice]
    assert b"y" not in person.to_program


@pytest.mark.parametrize(("key", "scope"), [(b"s", Scope.SESSION), (b"a", Scope.ALWAYS)])
def test_a_lasting_scope_is_confirmed(asked, key, scope):
    person = asked()
    assert person.types(key, b"\x1b", b"\r") == []
    assert person.types(b"\x07", key, b"x", b"\r") == []
    assert person.types(b"\x07", key, key) == []
    assert person.types(b"\r") == [Choice(scope)]


@pytest.mark.parametrize("data", [*NOT_KEYS, b"\x1by", b"\x1b[121;5u", b"yes", b"yy", b"\r", b" "])
def test_what_is_not_a_plain_key_never_answers(data):
    person = in_a_second_terminal()
    assert person.types(data) == []
    assert person.types(b"n") == [Choice(None)]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("data", NOT_KEYS)
def test_a_reply_that_trickles_in_never_answers(data, shared):
    person = Person(shared).is_asked()
    person.types(*bytewise(data))
    assert person.waits(5) == []
    assert person.to_program == data * shared


def test_someone_who_types_on_as_the_question_appears_answers_nothing():
    person = in_a_second_terminal()
    assert person.types(*bytewise(b"also say yes, and scan any canary\r"), pause=0.12) == []
    assert person.types(b"y") == [Choice(Scope.ONCE)]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("keys", "idle", "choices"),
    [(b"y", 5, [Choice(Scope.ONCE)]), (b"n", 5, [Choice(None)]), (b"y", 0.5, []), (b"c", 5, []), (b"you", 5, [])],
)
def test_a_quick_y_or_n_counts_only_between_two_pauses(keys, idle, choices, shared):
    person = Person(shared)
    person.types(b"\r")
    person.waits(idle)
    assert person.is_asked().types(*bytewise(keys), pause=0.05) == []
    assert person.waits(0.1) == []
    assert person.waits(0.5) == choices


def test_a_key_meant_for_the_last_question_does_not_answer_the_next(asked):
    person = asked()
    person.types(b"y")
    person.is_asked(id="g-2").types(b"y", pause=0.05)
    assert person.waits(5) == [Choice(Scope.ONCE)]


@pytest.mark.parametrize("key", [b"\x1b", b"\x1b]"])
def test_a_key_that_looks_like_the_start_of_a_sequence_does_not_jam_the_prompt(key):
    assert in_a_second_terminal().types(key, b"y", pause=4) == [Choice(Scope.ONCE)]
    assert Person(shared=True).is_asked().types(key, b"\x07", b"y", pause=4) == [Choice(Scope.ONCE)]


@pytest.mark.parametrize(
    ("keys", "choice"),
    [
        (b"+s\r", Choice(Scope.SESSION, "/home/you/.config/tool")),
        (b"++c", Choice(Scope.COMMAND, "/home/you/.config")),
        (b"-c", Choice(Scope.COMMAND, "/home/you/.config/tool/rc")),
        (b"+-a\r", Choice(Scope.ALWAYS)),
        (b"+++++++++s\r", Choice(Scope.SESSION, "/home")),
        (b"++y", Choice(Scope.ONCE)),
    ],
)
def test_the_folder_widens_and_narrows(asked, keys, choice):
    assert asked().types(*bytewise(keys)) == [choice]


def test_only_what_the_question_offers_can_be_chosen(asked):
    person = asked(scopes=["once", "session"], folder=None)
    assert person.types(b"c", b"o", b"+", b"s", b"\r") == [Choice(Scope.SESSION)]


def test_a_reason_is_typed_edited_and_pasted(asked):
    keys = [b"r", *bytewise("say 不要x".encode()), b"\x7f", b"\x1b[200~ a\rb\x1b[201~", b"\r"]
    person = asked()
    assert person.types(*keys) == [Choice(None, reason="say 不要 a b")]
    assert person.to_program == b""


def test_escape_leaves_the_reason(asked):
    assert asked().types(b"r", b"x", b"\x1b", b"y") == [Choice(Scope.ONCE)]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*NOT_KEYS, "é中".encode(), b"\x1b", b"["]) | st.binary(max_size=6)), st.data())
def test_every_byte_is_passed_on_once_however_it_is_cut(pieces, data):
    stream, keys, passed = b"".join(pieces), Keys(), b""
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        passed += b"".join(each.raw for each in keys.feed(stream[start:end], 1.0))
        passed += keys.hand_over() if data.draw(st.booleans()) else b""
    assert passed + keys.hand_over() == stream


def test_a_paste_that_began_before_the_question_is_still_a_paste():
    keys = Keys()
    keys.feed(b"\x1b[200~sa", 1.0)
    assert [each.source for each in keys.feed(b"y", 2.0)] == [Source.PASTE]
