"""Typing a message for the program behind a question never answers it, and loses nothing."""

import random

import pytest

from guardfs.base.terms import Scope
from guardfs.frontends.terminal.dialog import Choice
from guardfs.frontends.terminal.keyboard import ASIDE_SECONDS, HOLD_SECONDS
from tests.unit.ui.person import REPLIES, Person, bytewise

ALLOW = Choice(Scope.ONCE)
LETTERS = "yyynnnYNascro+-= eltP]O[\\@é中🙂"
EDITS = {"backspace": b"\x7f", "left": b"\x1b[D", "right": b"\x1bOC", "home": b"\x01", "escape": b"\x1b"}
EDITS |= {"tab": b"\t", "new line": b"\n", "shift-enter": b"\x1b[13;2u", "alt-enter": b"\x1b\r"}
PAUSES = [0.01, 0.05, 0.12, 0.2, 0.3, 0.5, 1.5, 4, 30]


class InputBox:
    """An agent's input box, which knows what the guard can only infer."""

    def __init__(self):
        self.text, self.cursor = "", 0

    def insert(self, text):
        self.text = self.text[: self.cursor] + text + self.text[self.cursor :]
        self.cursor += len(text)

    def press(self, key):
        if key == "enter" and not self.text.endswith("\\"):
            self.text, self.cursor = "", 0
        elif key == "backspace" and self.cursor:
            self.cursor -= 1
            self.text = self.text[: self.cursor] + self.text[self.cursor + 1 :]
        elif key in ("left", "right", "home"):
            self.cursor = min(max(0, {"left": self.cursor - 1, "right": self.cursor + 1}.get(key, 0)), len(self.text))
        elif key in ("enter", "new line", "shift-enter", "alt-enter"):
            self.insert("\n")


def strokes(chance):
    """Yields the bytes of each stroke of a few messages, and whether it is a `y` or `n` in an empty box."""
    box, kitty = InputBox(), chance.random() < 0.3
    for _ in range(chance.randint(1, 3)):
        for _ in range(chance.randint(1, 8)):
            kind = chance.random()
            if kind < 0.7:
                letter = chance.choice(LETTERS)
                code = f"\x1b[{ord(letter.lower())};{1 + letter.isupper()}"
                yield (f"{code}u" if kitty else letter).encode(), letter in "ynYN" and not box.text
                box.insert(letter)
                if kitty:
                    yield f"{code}:3u".encode(), None
            elif kind < 0.9:
                box.press(key := chance.choice([*EDITS, "backspace", "backspace"]))
                yield EDITS[key], False
            elif kind < 0.95:
                box.insert(pasted := "".join(chance.choices("yn\r\x03\x07a中", k=chance.randint(1, 4))))
                yield f"\x1b[200~{pasted}\x1b[201~".encode(), False
            else:
                yield chance.choice([each for each in REPLIES if b"\x07" not in each]), None
        box.press("enter")
        yield b"\x1b[13u" if kitty else b"\r", False


@pytest.mark.parametrize("seed", range(8))
def test_random_typing_never_answers_and_arrives_whole(seed):
    chance, exceptions = random.Random(seed), 0
    for _ in range(400):
        person, typed = Person(shared=True), list(strokes(chance))
        # A reply or a release is no key, and comes promptly.
        pauses = [0.001 if lone is None else chance.choice(PAUSES) for _, lone in typed]
        moments = {chance.randrange(len(typed)): event for event in ("hidden", "closed", "asked", "asked")}
        sent = b""
        for position, ((data, lone), pause) in enumerate(zip(typed, pauses, strict=True)):
            before = pause * chance.random()
            person.waits(before)
            if moments.get(position) == "closed":
                person.is_left_alone()
            elif position in moments:
                person.is_asked(visible=moments[position] == "asked")
            if person.waits(pause - before):
                break
            cut = chance.randrange(len(data)) if chance.random() < 0.2 else 0
            person.types(*filter(None, (data[:cut], data[cut:])), pause=0.0001)
            sent += data
            if lone is not None:
                start, end, was_lone, pressed_at = len(sent) - len(data), len(sent), lone, person.now
            assert not person.choices, typed
        if person.choices:
            assert was_lone and person.now - pressed_at >= HOLD_SECONDS, typed
            assert person.to_program == sent[:start] + sent[end:], typed
            exceptions += 1
        else:
            assert person.waits(60) == [], typed
            assert person.to_program == sent, typed
    assert 0 < exceptions < 100


@pytest.mark.parametrize(
    "message", ["when done run tests and lint\r", "a\r", "s\r", "c\r", "run it\r", "say yes\r", "+1\r", "不 n\r"]
)
def test_a_message_with_a_pause_after_every_key_is_only_a_message(message):
    person = Person(shared=True).is_asked()
    person.types(*(letter.encode() for letter in message), pause=5)
    assert (person.waits(5), person.to_program) == ([], message.encode())


@pytest.mark.parametrize("message", [b"yes\r", b"no\r", b"y\r", b"n \r", b"yy"])
def test_a_message_may_start_with_y_or_n(message):
    person = Person(shared=True).is_asked()
    person.waits(5)
    person.types(*bytewise(message), pause=0.3)
    assert (person.waits(5), person.to_program) == ([], message)


@pytest.mark.parametrize(
    ("before", "by_line", "answers"),
    [
        ([], False, True),
        ([b"go on\r"], False, True),
        (["中a".encode(), b"\x7f", b"\x7f"], False, True),
        ([b"abc", b"\x15"], False, True),
        ([b"\x1b", b"\x1b[Z", b"\x1b[D", b"\x1b[<35;9;9M", *REPLIES], False, True),
        ([b"line\n"], True, True),
        ([b"line\n"], False, False),
        ([b"ab", b"\x7f"], False, False),
        ([b"a", b"\x1b[D", b"\x7f"], False, False),
        ([b"\x1b[A"], False, False),
        ([b"a\\\r"], False, False),
        ([b"see @src/ma\r"], False, False),
        ([b"a\x1b[13;2u"], False, False),
        ([b"\x1b[57400u"], False, False),
        ([b"\x1b[200~a\r\x1b[201~"], False, False),
        ([b"\x1b", b"P", b"ut"], False, False),
    ],
)
def test_a_lone_y_answers_only_with_no_unsent_text(before, by_line, answers):
    person = Person(shared=True, by_line=by_line)
    person.types(*before)
    person.is_asked().types(b"y", pause=5)
    assert person.waits(1) == [ALLOW] * answers
    assert person.to_program == b"".join(before) + b"y" * (not answers)


@pytest.mark.parametrize("take", [b"\x07", b"\x1d", b"\x1b[103;5u", b"\x1b[27;5;103~"])
def test_a_deliberate_key_answers_in_the_middle_of_a_message(take):
    person = Person(shared=True).is_asked()
    assert person.types(b"ab", take, b"y", pause=0.01) == [ALLOW]
    person.is_asked(id="g-2").types(b"y")
    assert (person.waits(5), person.to_program) == ([ALLOW], b"aby")


@pytest.mark.parametrize(("key", "passed"), [(b"\x1b", b""), (b"w", b"w"), (b"\x1b[200~y\x1b[201~",) * 2])
def test_any_other_key_gives_the_keyboard_back(key, passed):
    person = Person(shared=True).is_asked()
    assert person.types(b"\x07", key, b"c") == []
    assert person.to_program == passed + b"c"


def test_a_held_letter_goes_to_the_program_if_its_question_closes():
    person = Person(shared=True).is_asked()
    person.types(b"y")
    person.is_asked(id="g-2")
    assert (person.waits(5), person.to_program) == ([], b"y")


def test_nothing_counts_until_the_question_is_on_the_screen():
    person = Person(shared=True).is_asked(visible=False)
    assert person.types(b"y", b"\x03", b"\x07", b"y", pause=60) == []
    assert person.to_program == b"y\x03\x07y"


def test_a_program_that_asked_for_no_paste_marks_gets_none():
    person = Person(shared=True, brackets=False).is_asked()
    person.types(b"\x1b[200~ye")
    person.is_left_alone()
    person.types(b"s\x1b[201~")
    assert person.to_program == b"yes"


def test_the_question_steps_aside_until_a_key_or_a_long_pause():
    person = Person(shared=True).is_asked()
    person.types(b"\x0f")
    person.is_left_alone()
    person.types(b"y", pause=ASIDE_SECONDS - 1)
    assert person.keyboard.aside_until == person.now + ASIDE_SECONDS
    person.types(b"\x0f")
    assert person.keyboard.aside_until < person.now
    person.types(b"\x0f")
    assert (person.choices, person.to_program) == ([], b"y\x0f")


@pytest.mark.parametrize(
    ("keys", "choices", "typed"),
    [("a\r", [Choice(Scope.ALWAYS)], ""), ("any", [], "any"), ("a b", [], "a b"), ("y", [Choice(Scope.TASK)], "")],
)
def test_a_lone_a_allows_a_host_for_the_project_only_with_enter(keys, choices, typed):
    person = Person(shared=True).is_asked(
        operation="connect", scopes=["once", "session", "always", "task"], folder=None
    )
    person.types(*bytewise(keys.encode()))
    assert (person.waits(1), person.to_program.decode()) == (choices, typed)
