"""A second signal ends a run whatever the command and the guard are doing, and the run's record stays whole."""

import os
import shlex
import signal
import sys
import time

import psutil
import pytest

from tests.e2e.harness import guardfs, is_running, wait_for
from tests.e2e.service_helpers import log_rows
from tests.e2e.terminals import guarded, terminal  # noqa: F401

# ruff: noqa: F811

STUBBORN = "trap 'echo got-$((++n))' INT TERM HUP; echo changed >notes; echo ready; while :; do sleep 0.05; done"
# Stands for any fault that keeps a guard busy. It is loaded into the guard as `sitecustomize`.
FAULT = """
import re, time
from {module} import {owner}

def stuck(*arguments):
    print("stuck", flush=True)
    {work}

{owner}.{method} = stuck
"""


def with_fault(scratch, **parts):
    (scratch / "sitecustomize.py").write_text(FAULT.format(**parts))
    return os.environ | {"PYTHONPATH": str(scratch)}


def send_twice(running, number):
    running.process.send_signal(number)
    time.sleep(0.3)  # two at once count as one
    running.process.send_signal(number)


def assert_record_is_whole(workspace, status):
    (ended,) = log_rows(event="ended")
    assert ended["status"] == status
    assert (workspace / "notes").read_text() == "changed\n"
    assert guardfs("rewind", "--yes", cwd=workspace).returncode == 0
    assert (workspace / "notes").read_text() == "mine\n"


@pytest.fixture(autouse=True)
def notes(workspace):
    (workspace / "notes").write_text("mine\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_command_survives_one_signal_but_not_two(start, workspace, number):
    running = start(STUBBORN)
    wait_for(lambda: "ready" in running.stdout)
    family = psutil.Process(running.process.pid).children(recursive=True)
    running.process.send_signal(number)
    wait_for(lambda: "got-1" in running.stdout)
    time.sleep(1.3)  # longer than a command lives after the second
    assert running.process.poll() is None

    running.process.send_signal(number)

    assert running.finish().returncode == 128 + number
    wait_for(lambda: not any(map(is_running, family)), "all to end")
    assert_record_is_whole(workspace, 128 + number)


def test_a_second_signal_ends_a_guard_whose_loop_is_stuck(start, scratch, home, workspace):
    fault = {"module": "guardfs.core.approval.broker", "owner": "Broker", "method": "ask"}
    environment = with_fault(scratch, **fault, work="re.match('(a+)+$', 'a' * 99 + 'b')")
    running = start("trap '' TERM; echo changed >notes; echo x >~/out", env=environment)
    wait_for(lambda: "stuck" in running.stdout)
    send_twice(running, signal.SIGTERM)
    result = running.finish()
    assert (result.returncode, result.stderr) == (143, "")
    assert not (home / "out").exists()
    assert_record_is_whole(workspace, 143)


def test_a_second_signal_ends_a_guard_that_waits_for_a_thread(start, scratch, workspace):
    fault = {"module": "guardfs.watch.watcher", "owner": "Watcher", "method": "stop"}
    running = start("echo changed >notes; exit 7", env=with_fault(scratch, **fault, work="time.sleep(100)"))
    wait_for(lambda: "stuck" in running.stdout)
    send_twice(running, signal.SIGTERM)
    assert running.process.wait(30) == 7
    assert_record_is_whole(workspace, 7)


@pytest.mark.parametrize("pipeline", ["", " | (trap '' INT; cat)"], ids=["alone", "in a pipeline"])
def test_ctrl_c_is_the_commands_however_often_it_is_typed(terminal, workspace, pipeline):
    program = """if True:
        import os, signal, time
        signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
        os.write(1, b"ready\\n")
        while not os.path.exists("enough"):
            time.sleep(0.05)
        print("ended by itself")"""
    pty = terminal(["bash", "-c", "trap : INT; " + shlex.join(guarded([sys.executable, "-c", program])) + pipeline])
    pty.expect("ready")
    for _ in range(5):
        pty.send("\x03")
        pty.expect("interrupted")
        time.sleep(0.4)
    (workspace / "enough").touch()
    pty.expect("ended by itself")
