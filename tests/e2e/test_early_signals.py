"""A signal or a Ctrl-C that comes before the command has started is not lost."""

import os
import resource
import signal
import termios

import psutil
import pytest

from guardfs.base import client
from guardfs.core.sandbox.launcher_client import Sandbox
from guardfs.core.sandbox.spawn import spawn
from guardfs.core.sandbox.streams import Inheritance, Stream
from tests.e2e.harness import is_running, wait_for
from tests.e2e.terminals import guarded, terminal  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def stuck_bubblewrap(scratch):
    """An environment in which building the sandbox never ends, as on a dead network mount."""
    (scratch / "bin").mkdir()
    (scratch / "bin/bwrap").write_text("#!/bin/sh\n/bin/sleep 100 & wait")
    (scratch / "bin/bwrap").chmod(0o755)
    return {"PATH": f"{scratch}/bin:/usr/bin:/bin"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_start_that_is_stuck(start, stuck_bubblewrap, number):
    running = start("true", env=os.environ | stuck_bubblewrap)
    wait_for(lambda: client.request_all({"type": "status"}), "the guard")
    family = psutil.Process(running.process.pid).children(recursive=True)

    running.process.send_signal(number)

    assert running.finish()[:3] == (128 + number, "", "")
    wait_for(lambda: not any(map(is_running, family)), "all to end")


def test_ctrl_c_ends_a_start_that_is_stuck(terminal, stuck_bubblewrap):
    pty = terminal(guarded("true"), env=stuck_bubblewrap)
    wait_for(lambda: not pty.modes()[3] & termios.ISIG, "the relay")
    pty.send("\x03")
    assert pty.finish() == 130
    assert pty.modes() == pty.first_modes


@pytest.mark.parametrize(("number", "whom"), [(signal.SIGINT, "group"), (signal.SIGTERM, "command")])
async def test_a_signal_just_before_the_fork_waits_for_the_command(number, whom):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    inheritance = Inheritance([Stream(each, is_terminal=False) for each in range(3)], [], {}, [], 0o22, limits)
    job = {"argv": [b"/bin/sleep", b"5"], "cwd": "/"} | {
        name: getattr(inheritance, name) for name in ("environment", "umask", "open_files", "ignored_signals")
    }
    sandbox = Sandbox(spawn("bwrap", ["--ro-bind", "/", "/"], inheritance), job)
    sandbox.on("ready", lambda _: sandbox.signal(number, whom))
    assert await sandbox.run() == 128 + number
