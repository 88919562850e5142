"""A person at a keyboard, with a clock of the test's own."""

from guardfs.frontends.terminal.dialog import Dialog
from guardfs.frontends.terminal.keyboard import Keyboard, SharedKeyboard
from tests.unit.ui.asked import question

REPLIES = [
    b"\x1b[?62;22c",  # device attributes end in c
    b"\x1b[?2026;2$y",  # a mode report ends in y
    b"\x1b[0n",
    b"\x1b[12;40R",
    b"\x1b]11;rgb:aaaa/cccc/aaaa\x1b\\",
    b"\x1b]lyes\x07",
    b"\x1bP>|kitty(0.35)\x1b\\",
    b"\x1b[I",
    b"\x1b[121;1:3u",  # y released
]


def bytewise(data):
    return [data[position : position + 1] for position in range(len(data))]


class Person:
    """`shared` puts a program behind the questions."""

    def __init__(self, shared, by_line=False, brackets=True):
        self.keyboard = SharedKeyboard(lambda: by_line, lambda: brackets) if shared else Keyboard()
        self.now, self.to_program, self.choices = 10.0, b"", []

    def is_asked(self, visible=True, **fields):
        self.to_program += self.keyboard.show(Dialog(question(**fields)))
        if visible:
            self.keyboard.became_visible(self.now)
        return self

    def is_left_alone(self):
        self.to_program += self.keyboard.show(None)

    def waits(self, seconds):
        self.now += seconds
        self._note(self.keyboard.tick(self.now))
        return self.choices

    def types(self, *chunks, pause=0.5):
        for chunk in chunks:
            self.waits(pause)
            self._note(self.keyboard.feed(chunk, self.now))
        return self.choices

    def _note(self, routed):
        self.to_program += routed.to_program
        self.choices += [routed.choice] if routed.choice else []
