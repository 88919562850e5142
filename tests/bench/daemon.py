"""The idle daemon's memory and wake-ups, beside a Python that only sleeps.

Run it from the checkout: tests/as-user .venv/bin/python -m tests.bench.daemon [SECONDS]
It fails if the daemon holds 60 MB or more, or wakes at all.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from tests import HOMES
from tests.e2e.harness import GUARDFS, PATIENCE, wait_for
from tests.e2e.service_helpers import Bus, NotificationServer, Service

LIMIT_MEGABYTES = 60
SETTLE_SECONDS = 3


def wake_ups(pid):
    """Over all threads."""
    lines = [line for status in Path(f"/proc/{pid}/task").glob("*/status") for line in status.read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def measure(processes, seconds):
    # Trio's idle worker threads end after ten seconds.
    time.sleep(10 + SETTLE_SECONDS)
    before = {name: wake_ups(pid) for name, pid in processes.items()}
    time.sleep(seconds)
    figures = {
        name: (psutil.Process(pid).memory_info().rss / 1e6, wake_ups(pid) - before[name])
        for name, pid in processes.items()
    }
    for name, (megabytes, woken) in figures.items():
        print(f"  {name:8} {megabytes:5.1f} MB  {woken} wake-ups in {seconds:g} s")
    return figures["daemon"][0] < LIMIT_MEGABYTES and not figures["daemon"][1]


def approve_some_runs(server, home, count):
    for number in range(count):
        argv = [GUARDFS, "run", "--", "mkdir", home / f"folder{number}"]
        with subprocess.Popen(argv, cwd=home / "proj", stdin=subprocess.DEVNULL, start_new_session=True) as run:
            server.press(server.only(), "once")
            assert run.wait(PATIENCE) == 0
        wait_for(lambda: not server.shown)


def main(seconds):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=HOMES)))
        home = scratch / "home"
        for folder in (home / "proj", scratch / "run", scratch / "view"):
            folder.mkdir(parents=True)
        for name in [name for name in os.environ if name.startswith(("XDG_", "GUARDFS"))]:
            del os.environ[name]
        bus = stack.enter_context(closing(Bus(scratch / "run/bus")))
        os.environ.update(HOME=str(home), XDG_RUNTIME_DIR=str(scratch / "run"), DBUS_SESSION_BUS_ADDRESS=bus.address)
        server = stack.enter_context(closing(NotificationServer(bus.address)))
        bare = stack.enter_context(subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=subprocess.PIPE))
        daemon = stack.enter_context(closing(Service("daemon")))
        processes = {"bare": bare.pid, "daemon": daemon.process.pid}

        print("Just started, with a cold policy cache:")
        is_quiet = measure(processes, seconds)

        approve_some_runs(server, home, 5)
        mount = stack.enter_context(closing(Service("mount", home, scratch / "view")))
        stack.callback(mount.stop)
        print("After five approved runs, attached to an idle mount:")
        return 0 if measure(processes | {"mount": mount.process.pid}, seconds) and is_quiet else 1


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 30))
