"""Times `guardfs log` on a million rows, an idle guard's CPU, and how soon an escape is reported.

Run it as: tests/as-user .venv/bin/python -m tests.bench.records
"""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from guardfs.base import places
from guardfs.log.search import Filter
from guardfs.log.store import Log
from tests import HOMES

GUARDFS = str(Path(sys.executable).with_name("guardfs"))
ROWS = 1_000_000
IDLE_SECONDS = 20
REPEATS = 5


def fill_log(home):
    with closing(Log()) as log:
        log.append("first", "session", {"event": "started"})
    details = {"event": "passed", "operation": "create", "command": "pip install --user requests", "pid": 4242}
    details |= {"risk_type": "write_outside_workspace", "severity": "medium", "approver": "grant", "scope": "command"}
    text, now = json.dumps(details), time.time()

    def row(number):
        path = os.fsencode(f"{home}/.local/lib/package{number % 997}/module{number}.py")
        return now - (ROWS - number), f"{number // 1000:08x}", path, "allow" if number % 5000 else "deny", text

    with closing(sqlite3.connect(f"{places.state_dir()}/log.sqlite")) as connection, connection:
        connection.executemany("INSERT INTO records VALUES (NULL, ?, ?, 'file', ?, NULL, ?, ?)", map(row, range(ROWS)))


def time_log(home):
    fill_log(home)
    print(f"{ROWS} rows in {os.path.getsize(f'{places.state_dir()}/log.sqlite') >> 20} MiB")
    for arguments in (
        "",
        "--json -n 50",
        "--json --session 00000005",
        "--json --decision deny",
        "--json --kind escape",
        "--json --since 10m",
        "--until 5d",
        "--path ~/.local",
        "--json --path ~/.local/lib/package7",
        "--path ~/.bashrc",
        "--path ~/.local --decision deny",
        "--path ~/.local --until 5d",
        "--since 30d --decision timeout",
        "--kind file --decision allow --session 00000005",
    ):
        seconds = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            subprocess.run([GUARDFS, "log", *arguments.split()], capture_output=True, check=True, timeout=120)
            seconds.append(time.perf_counter() - began)
        print(f"{statistics.median(seconds):6.3f} s  guardfs log {arguments}")


@contextmanager
def idle_guard(workspace):
    command = [GUARDFS, "run", "--prompt", "socket", "--", "sleep", "300"]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as guard:
        try:
            time.sleep(3)
            yield psutil.Process(guard.pid)
        finally:
            guard.terminate()


def measure_idling(guard):
    before = sum(guard.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    print(f"{100 * (sum(guard.cpu_times()[:2]) - before) / IDLE_SECONDS:6.2f} %  of a core, for an idle guard")


def time_escapes(home):
    seconds = []
    for name in (".bashrc", ".profile", ".zshrc", ".gitconfig", "proj/.envrc"):
        began = time.time()
        (home / name).write_text("# from the host\n")
        with closing(Log()) as log:
            while not (found := log.last_rows(Filter(kind="escape", path=str(home / name)), 1)):
                assert time.time() < began + 30, f"{name} was not reported"
                time.sleep(0.05)
        seconds.append(found[0].time - began)
    print(f"{max(seconds):6.3f} s  at most, from an edit on the host to its row")


def main():
    with tempfile.TemporaryDirectory(dir=HOMES) as scratch:
        home = Path(scratch, "home").resolve()
        (home / "proj").mkdir(parents=True)
        for name in [name for name in os.environ if name.startswith(("XDG_", "GUARDFS"))]:
            del os.environ[name]
        os.environ |= {"HOME": str(home), "XDG_RUNTIME_DIR": scratch}
        with idle_guard(home / "proj") as guard:
            measure_idling(guard)
            time_escapes(home)
        time_log(home)


if __name__ == "__main__":
    main()
