"""How long a question takes to appear and to take effect, and what the relay adds to a key's echo.

Run: tests/as-user .venv/bin/python -m tests.bench.prompt
"""

import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from guardfs.base import presence
from tests import HOMES
from tests.e2e.harness import GUARDFS, PYTHON, wait_for
from tests.e2e.terminals import KEYS, Pty, guarded, keys_for, settle

QUESTIONS, KEY_PRESSES, MEGABYTES = 15, 500, 20
WRITER = f"""
import os, time
for number in range({QUESTIONS}):
    time.sleep(0.1)
    before = time.monotonic()
    os.close(os.open(os.path.expanduser(f"~/{{os.urandom(4).hex()}}.txt"), os.O_WRONLY | os.O_CREAT))
    after = time.monotonic()
    with open("times", "a") as times:
        print(before, after, file=times)
"""
ECHO = """
import os, tty
tty.setraw(0)
os.write(1, b"ready")
while (key := os.read(0, 1)) != b"q":
    os.write(1, key)
"""


def report(name, seconds):
    times = [each * 1000 for each in seconds]
    print(f"{name:44} median {statistics.median(times):7.2f} ms   first {times[0]:7.2f}   worst {max(times):7.2f}")


def time_questions(name, terminal, writer, workspace):
    shown, answered = [], []
    for _ in range(QUESTIONS):
        terminal.expect(KEYS)
        shown.append(time.monotonic())
        settle()
        answered.append(time.monotonic())
        terminal.send(keys_for("y"))  # a lone `y` first waits to see whether a message follows
    writer.finish()
    times = [[float(each) for each in line.split()] for line in (workspace / "times").read_text().splitlines()]
    (workspace / "times").unlink()
    report(f"{name}: write to question", [at - before for at, (before, _) in zip(shown, times, strict=True)])
    report(f"{name}: answer to resumed call", [after - at for at, (_, after) in zip(answered, times, strict=True)])


def time_echo(name, argv, workspace):
    with closing(Pty(argv, workspace)) as terminal:
        terminal.expect("ready")
        seconds = []
        for _ in range(KEY_PRESSES):
            time.sleep(0.002)
            start = time.monotonic()
            terminal.send("x")
            terminal.expect("x")
            seconds.append(time.monotonic() - start)
        terminal.send("q")
        terminal.finish()
    report(name, seconds)


def time_output(name, argv, workspace):
    with closing(Pty(argv, workspace)) as terminal:
        received, start = len(os.read(terminal.master, 1)), time.monotonic()
        while received < MEGABYTES << 20:
            received += len(os.read(terminal.master, 1 << 16))
        print(f"{name:44} {MEGABYTES / (time.monotonic() - start):14.1f} MB/s")
        terminal.finish()


def main(scratch):
    workspace = scratch / "home/project"
    workspace.mkdir(parents=True)
    os.environ.update(HOME=str(workspace.parent), XDG_RUNTIME_DIR=str(scratch))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        os.environ.pop(name, None)
    with closing(Pty(guarded([PYTHON, "-c", WRITER]), workspace)) as own:
        time_questions("own terminal", own, own, workspace)
    with closing(Pty([GUARDFS, "prompt"], workspace)) as second:
        wait_for(presence.someone_attends)
        with closing(Pty(guarded([PYTHON, "-c", WRITER], "--prompt", "socket"), workspace)) as writer:
            time_questions("guardfs prompt", second, writer, workspace)
    echo = [PYTHON, "-c", ECHO]
    time_echo("a key's echo, bare", echo, workspace)
    time_echo("a key's echo, relayed", guarded(echo), workspace)
    flood = ["bash", "-c", rf"yes $'\e[32m{'text ' * 14}\e[m' | head -c {MEGABYTES}M"]
    time_output("coloured output, bare", flood, workspace)
    time_output("coloured output, relayed", guarded(flood), workspace)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=HOMES, ignore_cleanup_errors=True) as folder:
        main(Path(folder))
