"""What the seccomp listener tells its observer, and what a parked call holds up."""

import json
import platform
import subprocess
import sys

import pytest

from tests.e2e.harness import PATIENCE, PYTHON

# Runs a guard whose only observer notes each call. It parks a call on `slow`, and a checkpoint, until `quick` exists.
GUARD = """
import json, os, sys, time
from guardfs.cli.main import main
from guardfs.core.syscalls import file_calls, file_gate
from guardfs.history.checkpoints.recorder import Recorder

class Noting(file_calls.CallObserver):
    def hear(self, call):
        with open(os.environ["NOTES"], "a") as notes:
            names = [os.path.relpath(path) for path in (call.path, call.target) if path]
            print(json.dumps(" ".join([call.action.name.lower(), *names])), file=notes)
        return call.path.endswith(("/slow", "/huge"))

    def keep(self, call):
        if call.path.endswith("/huge"):
            return "The store is full."
        park()

def park():
    open("parked", "w").close()
    while not os.path.exists("quick"):
        time.sleep(0.01)

Recorder.is_due = lambda self: True
Recorder.before_command = lambda self, command: "slow-checkpoint" in command and park()
begin = file_gate.FileGate.__init__
file_gate.FileGate.__init__ = lambda self, resolver, observers, *rest: begin(self, resolver, [Noting()], *rest)
sys.argv[1:] = ["run", "--prompt", "none", "--", "sh", "-ec", sys.argv[1]]
sys.exit(main())
"""


@pytest.fixture
def heard(workspace, scratch, monkeypatch):
    monkeypatch.setenv("NOTES", str(notes := scratch / "notes"))
    notes.touch()

    def run(script):
        command = [sys.executable, "-c", GUARD, script]
        done = subprocess.run(command, cwd=workspace, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in notes.read_text().splitlines()]

    return run


def test_each_kind_of_change_is_heard_and_no_read(heard):
    script = "echo >a; echo >>a; echo >a; cat a; chmod 700 a; mkdir d; ln a d/b; ln -s a l; mv a é; rm l; echo >/tmp/x"

    assert heard(script) == [
        *("create a", "modify a", "truncate a", "set_mode a", "create d", "link a d/b", "create l", "rename a é"),
        "remove l",
    ]


def test_a_call_is_heard_under_its_real_path(heard, workspace, home):
    (workspace / "d").mkdir()
    (workspace / "old").touch()
    (home / "shortcut").symlink_to(workspace / "d")
    python = f"{PYTHON} -Sc 'import ctypes, os; libc = ctypes.CDLL(None); %s'"
    spellings = {
        "create d/home": "echo >~/shortcut/home",
        "create d/dots": "echo >d/../d//./dots",
        "create d/last": "ln -s $PWD/d/last /tmp/last; echo >/tmp/last",
        "create d/cwd": "(cd d; echo >/proc/self/cwd/cwd)",
        "truncate old": "echo 7<old >/dev/fd/7",
        "create d/at": python % 'libc.prctl(4, 0); os.mkdir("at", dir_fd=os.open("d", 0))',
        "create d/openat2": python
        % 'libc.syscall(437, os.open("d", 0), b"/openat2", (ctypes.c_uint64 * 3)(65, 384, 16), 24)',
        "set_mode old": python % 'libc.syscall(452, -100, b"old", 0o400, 0)',
        "create d/unnamed": python
        % 'libc.linkat(-100, b"/proc/self/fd/%d" % os.open("d", os.O_TMPFILE | 1), -100, b"d/unnamed", 1024)',
        "create d/inner": "bwrap --dev-bind / / --tmpfs /run --bind d '/run/a b' sh -c 'echo >/run/a\\ b/inner'",
        "create d/linked": "bwrap --dev-bind / / --tmpfs /run sh -c 'ln -s $PWD/d /run/l; echo >/run/l/linked'",
    }
    unheard = "bwrap --dev-bind / / --tmpfs $PWD/d sh -c 'echo >d/own'; ! bwrap --ro-bind / / sh -c 'echo >d/refused'"

    assert heard("\n".join([unheard, *spellings.values()])) == list(spellings)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is x86 assembly")
def test_a_32_bit_call_is_heard(heard, workspace):
    source = """
        int main(void) {
            int result = 5;
            __asm__ volatile("int $0x80" : "+a"(result) : "b"("made"), "c"(0101), "d"(0600) : "memory");
            return result < 0;
        }"""
    subprocess.run(
        ["gcc", "-no-pie", "-fno-pie", "-xc", "-", "-o", workspace / "old"], input=source.encode(), check=True
    )

    assert heard("./old") == ["create made"]


def test_io_uring_is_missing(run):
    code = "from ctypes import *; CDLL(None, use_errno=True).syscall(425, 1, bytes(120)); exit(get_errno())"

    assert run([PYTHON, "-c", code]).returncode == 38


def test_a_parked_call_holds_up_no_other(heard, workspace):
    heard("(echo >slow) & until test -e parked; do sleep 0.01; done; test ! -e slow; touch quick; wait")

    assert (workspace / "slow").exists()


def test_a_checkpoint_holds_up_no_other_programs_write_or_start(heard):
    other = "sh -c 'echo >started; until test -e parked; do sleep 0.01; done; touch quick'"

    calls = heard(f"{other} & until test -e started; do sleep 0.01; done; mkdir slow-checkpoint; wait")

    assert calls == ["create started", "create quick", "create slow-checkpoint"]


def test_what_cannot_be_kept_stays_when_nobody_approves(heard, workspace):
    (workspace / "huge").write_text("weights")

    heard("! rm huge; ! echo >huge")

    assert (workspace / "huge").read_text() == "weights"
