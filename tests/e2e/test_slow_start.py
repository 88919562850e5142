"""A run whose first checkpoint is slow."""

import os
import select
import signal
import sys
from contextlib import closing, contextmanager

import pytest

from guardfs.history.checkpoints.history import History
from tests.e2e.harness import PATIENCE, guardfs, wait_for
from tests.e2e.lived_in import write
from tests.e2e.terminals import guarded, terminal  # noqa: F401

AGENT = f"""#!{sys.executable}
import os, threading
def edit():
    open("edited", "w").write("by the agent")
steps = [threading.Thread(target=edit), threading.Thread(target=os.system, args=["echo command"])]
for step in steps:
    step.start()
for step in steps:
    step.join(0.5)
print("started", [step.is_alive() for step in steps], flush=True)
"""


@contextmanager
def checkpoints_held(workspace):
    with closing(History(str(workspace))) as history, history.locked():
        yield


@pytest.fixture
def agent(home, workspace):
    write(workspace, {"edited": "by the person"})
    write(home, {"bin/claude": AGENT})
    (home / "bin/claude").chmod(0o755)
    return str(home / "bin/claude")


def test_an_agent_starts_beside_it_and_its_edits_and_commands_wait(start, workspace, agent, mode):
    with checkpoints_held(workspace):
        run = start([agent], *mode)
        wait_for(lambda: "started" in run.stdout, "the agent to start")
        assert (run.stdout, (workspace / "edited").read_text()) == ("started [True, True]\n", "by the person")
    result = run.finish()

    assert (result.returncode, "command" in result.stdout) == (0, True), result
    assert "still being taken" in result.stderr
    assert (workspace / "edited").read_text() == "by the agent"
    assert guardfs("rewind", "--yes", cwd=workspace).returncode == 0
    assert (workspace / "edited").read_text() == "by the person"


def test_a_run_that_ends_first_says_what_it_waits_for(start, home, workspace, agent):
    write(home, {"bin/claude": f"#!{sys.executable}\n"})
    with checkpoints_held(workspace):
        run = start([agent])
        wait_for(lambda: "finishing the first checkpoint" in run.stderr, "the notice")

    assert run.finish().returncode == 0


def test_the_terminal_is_as_it_was_by_the_time_an_interrupted_start_ends(terminal, home, workspace, agent):  # noqa: F811
    write(home, {"bin/claude": f"#!{sys.executable}\n"})
    with checkpoints_held(workspace):
        pty = terminal(guarded([agent]))
        pty.expect("will wait for it.\r\n")
        pty.expect("finishing the first checkpoint")
        pty.process.send_signal(signal.SIGTERM)
        pty.process.send_signal(signal.SIGHUP)
        ended = os.pidfd_open(pty.process.pid)
        assert select.select([ended], [], [], PATIENCE)[0]  # as quick as a shell
        modes = pty.modes()
        os.close(ended)

    assert modes == pty.first_modes
