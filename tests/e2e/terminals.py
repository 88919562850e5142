"""Two real terminals for tests: a bare PTY, whose bytes are the evidence, and tmux, which judges the screen."""

import fcntl
import os
import select
import shlex
import subprocess
import termios
import time
from contextlib import suppress

import pytest

from guardfs.frontends.terminal.keyboard import SETTLE_SECONDS
from tests.e2e.harness import GUARDFS, PATIENCE, wait_for

KEYS = "[y]"
TAKE_KEYBOARD = "\x07"
TERMINAL_MARKS = ("TMUX", "VTE_VERSION", "KONSOLE_VERSION")
SHELL = ["env", "PS1=ready$ ", "HISTFILE=/dev/null", "bash", "--norc", "--noprofile"]


def guarded(command, *options):
    argv = ["bash", "-c", command] if isinstance(command, str) else command
    return [GUARDFS, "run", *map(str, options), "--", *map(str, argv)]


def keys_for(answer):
    """What gives this answer whatever was typed before: Ctrl-G, its key, and Enter to confirm a lasting scope."""
    return answer if answer == "\x03" else TAKE_KEYBOARD + answer + "\r" * (answer[-1] in "sa")


def settle():
    time.sleep(SETTLE_SECONDS + 0.15)


class Pty:
    """A program with a PTY as its controlling terminal."""

    def __init__(self, argv, cwd, size=(24, 80), env=None, **streams):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, size)
        self.first_modes = self.modes()
        self.output = b""
        self._seen = 0
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env={name: value for name, value in os.environ.items() if name not in TERMINAL_MARKS}
            | {"TERM": "xterm-256color"}
            | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave) | streams,
        )

    def modes(self):
        return termios.tcgetattr(self.slave)

    def send(self, keys):
        os.write(self.master, keys.encode() if isinstance(keys, str) else keys)

    def read(self, seconds=0):
        while select.select([self.master], [], [], seconds)[0]:
            self.output += os.read(self.master, 1 << 16)
            seconds = 0
        return self.output

    def expect(self, text):
        """Waits for text beyond the last that was expected."""
        wanted, deadline = text.encode(), time.monotonic() + PATIENCE
        while (position := self.output.find(wanted, self._seen)) < 0:
            assert time.monotonic() < deadline, f"no {text!r} in {self.output[-3000:]!r}"
            self.read(0.05)
        self._seen = position + len(wanted)

    def question(self):
        self.expect(KEYS)
        settle()
        self.read()

    def answer(self, key):
        self.question()
        self.send(keys_for(key))

    def finish(self):
        wait_for(lambda: self.read() is None or self.process.poll() is not None, "the program to end")
        self.read()
        return self.process.returncode

    def hang_up(self):
        os.close(self.master)
        self.master = None

    def close(self):
        if self.master is not None:
            self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        self.process.wait(PATIENCE)
        os.close(self.slave)


class Tmux:
    """A tmux server of the test's own, with one pane."""

    def __init__(self, argv, cwd, socket, size=(24, 80)):
        self._socket = socket
        self("new-session", "-d", "-x", str(size[1]), "-y", str(size[0]), "-c", cwd, shlex.join(argv))

    def __call__(self, *arguments, check=True):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments]
        return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=check).stdout

    def send(self, *keys):
        self("send-keys", *keys)

    def text(self):
        return self("capture-pane", "-p")

    def state(self):
        """The cells with their colours, the cursor, and every mode that tmux reports."""
        names = "cursor_x cursor_y cursor_flag alternate_on scroll_region_upper scroll_region_lower insert_flag"
        names += " wrap_flag origin_flag mouse_any_flag mouse_button_flag mouse_sgr_flag keypad_cursor_flag"
        modes = self("display-message", "-p", " ".join(f"{name}=#{{{name}}}" for name in names.split()))
        return self("capture-pane", "-p", "-e", "-S", "-") + modes

    def expect(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in (screen := self.text()):
            assert time.monotonic() < deadline, f"no {text!r} in:\n{screen}"
            time.sleep(0.03)

    def expect_state(self, state):
        deadline = time.monotonic() + 10
        while self.state() != state and time.monotonic() < deadline:
            time.sleep(0.03)
        assert self.state() == state

    def answer(self, key):
        self.expect(KEYS)
        settle()
        self.send("-l", keys_for(key))

    def close(self):
        self("kill-server", check=False)


@pytest.fixture
def terminal(workspace, scratch):
    """terminal(argv) starts a program on a PTY, and terminal(argv, tmux=True) in tmux."""
    opened = []

    def start(argv, tmux=False, **keywords):
        socket = scratch / f"tmux{len(opened)}"
        opened.append(Tmux(argv, workspace, socket, **keywords) if tmux else Pty(argv, workspace, **keywords))
        return opened[-1]

    yield start
    for each in opened:
        each.close()
    wait_for(lambda: not list(scratch.glob("*/.cache/guardfs/runs/*")), "the guards to end")
