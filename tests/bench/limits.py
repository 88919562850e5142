"""How soon the guard answers while a program keeps meeting the limit on processes, and how much CPU time it takes.

Run: tests/as-user .venv/bin/python -m tests.bench.limits
"""

import statistics
import subprocess
import time
from pathlib import Path

import psutil

from guardfs.base import client
from tests.bench.stage import GUARDFS, PYTHON, scratch_home

LIMIT, SECONDS = 300, 3
# Only the parent forks, and never more than twice the limit are alive. Each child ends with the parent's input.
SPAWNER = f"""
import os, select, sys
alive = refused = 0
def spawn():
    global alive, refused
    try:
        if not os.fork():
            if sys.argv[1] == "execs":
                os.execv("/bin/sleep", ["sleep", "2"])
            os.read(0, 1); os._exit(0)
        alive += 1
    except BlockingIOError:
        refused += 1
print(flush=True)
while not select.select([0], [], [], 0.1 if sys.argv[1] == "idles" else 0)[0]:
    if sys.argv[1] != "idles" and alive < {2 * LIMIT}:
        spawn()
    while alive and os.waitpid(-1, os.WNOHANG)[0]:
        alive -= 1
print(refused)
"""


def measure(manner: str) -> None:
    command = [GUARDFS, "run", "--prompt", "socket", "--", PYTHON, "-c", SPAWNER, manner]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True) as guard:
        guard.stdout.readline()
        time.sleep(2)
        process, times, began = psutil.Process(guard.pid), [], time.monotonic()
        before = sum(process.cpu_times()[:2])
        while (start := time.monotonic()) < began + SECONDS:
            assert client.request_all({"type": "status"})
            times.append((time.monotonic() - start) * 1000)
            time.sleep(0.05)
        share = (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)
        refused, summary = guard.communicate(timeout=30)
    print(
        f"it {manner}: status in {statistics.median(times):5.1f} ms, at worst {max(times):6.1f}; "
        f"guard's CPU {share:4.0%}; {int(refused):6} forks refused; named: {f'limit of {LIMIT}' in summary}"
    )


if __name__ == "__main__":
    with scratch_home():
        (policy := Path.home() / ".config/guardfs/policy.toml").parent.mkdir(parents=True)
        policy.write_text(f"[limits]\nprocesses = {LIMIT}\n")
        for each in ("idles", "forks", "execs"):
            measure(each)
