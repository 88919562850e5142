"""The guard's cost at one size and at ten times that size: files, rules, grants and waiting questions."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from guardfs.base import client, places
from tests.bench.stage import GUARDFS, PYTHON, make_tree, scratch_home

WRITES = """
import os, sys, time
began = time.perf_counter()
for number in range(500):
    with open(os.path.expanduser("~/out/file"), "w"): pass
print((time.perf_counter() - began) / 500 * 1e6)
"""
WAITERS = """
import os, sys, threading, time
for number in range(int(sys.argv[1])):
    threading.Thread(target=open, args=(os.path.expanduser(f"~/waiting{number}"), "w"), daemon=True).start()
sys.stdin.readline()
began = time.perf_counter()
for _ in range(2000): open(os.path.expanduser("~/.gitconfig")).close()
print((time.perf_counter() - began) / 2000 * 1e6, flush=True)
os._exit(0)
"""


@contextmanager
def guarded(*command):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))

    argv = [GUARDFS, "run", "--prompt", "socket", "--timeout", "120", *map(str, command)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, text=True, bufsize=1, preexec_fn=limit, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def files(home, count):
    make_tree(home / f"tree{count}", count)
    script = f"s=$EPOCHREALTIME; n=$(grep -rl line ~/tree{count} | wc -l); echo $n $s $EPOCHREALTIME; read"
    with guarded("--", "bash", "-c", script) as process:
        read, start, end = map(float, process.stdout.readline().split())
        guard = psutil.Process(process.pid)
        held = f"{guard.memory_info().rss / 1e6:.0f} MB, {guard.num_fds()} descriptors"
    return f"{(end - start) / count * 1e6:.0f} µs a file read, {count - read:.0f} failed, {held}"


def write_cost(*options):
    with guarded(*options, "--", "true") as process:  # fills the policy cache
        process.wait()
    began = time.perf_counter()
    with guarded(*options, "--", "true") as process:
        process.wait()
    start = time.perf_counter() - began
    with guarded(*options, "--", PYTHON, "-c", WRITES) as process:
        return f"{float(process.stdout.readline()):.0f} µs a write, start {start * 1000:.0f} ms"


def rules(home, count):
    globs = ["~/out", *(f"~/folder{number}/**/*.x" for number in range(count))]
    (home / "rules.toml").write_text("".join(f'[[path]]\nglob = "{glob}"\nwrite = "allow"\n' for glob in globs))
    return write_cost("--policy", home / "rules.toml")


def grants(home, count):
    grant = {"workspace": str(home / "proj"), "kind": "write", "folder": True, "label": ""}
    names = ["out", *map(str, range(count))]
    saved = [grant | {"id": f"saved-{name}", "name": f"{home}/{name}"} for name in names]
    with open(os.path.join(places.state_dir(), "grants.json"), "w") as store:
        json.dump({"version": 1, "grants": saved}, store)
    return write_cost()


def questions(home, count):
    with guarded("--", PYTHON, "-c", WAITERS, count) as process:
        deadline = time.monotonic() + 60
        while sum(reply["pending"] for reply in client.request_all({"type": "status"})) < count:
            if time.monotonic() > deadline:
                sys.exit("The questions did not come.")
            time.sleep(0.1)
        process.stdin.write("\n")
        return f"{float(process.stdout.readline()):.0f} µs a bystander's open"


def main():
    with scratch_home() as workspace:
        (workspace.parent / "out").mkdir()
        print("| What grows | Size | Cost |\n|---|---|---|")
        for measure, size in ((files, 10_000), (rules, 100), (grants, 100), (questions, 20)):
            for count in (size, 10 * size):
                print(f"| {measure.__name__} | {count:,} | {measure(workspace.parent, count)} |", flush=True)


if __name__ == "__main__":
    main()
