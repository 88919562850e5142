"""What checkpoints add to a start and to a command, and what they take on disk and in memory."""

import os
import shutil
import statistics
import subprocess
import sys
import time

import psutil

from guardfs.history.store import store_folder
from tests.bench.stage import GUARDFS, PYTHON, make_tree, scratch_home

# Runs in the sandbox, and prints the median time that a command takes after so many edits.
COMMANDS = """
import glob, statistics, subprocess, sys, time
edits, rounds, pause = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
files, times = glob.glob("src/*/*/*0.txt"), []
time.sleep(1)
for turn in range(rounds):
    for number in range(edits):
        with open(files[(turn * edits + number) * 37 % len(files)], "a") as file:
            file.write(f"edit {turn}\\n")
    time.sleep(pause)
    began = time.perf_counter()
    subprocess.run("/bin/true")
    times.append(time.perf_counter() - began)
print(statistics.median(times))
"""
OFF = "--no-checkpoints"


def seconds(*command):
    os.sync()
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL, timeout=600)
    return time.perf_counter() - began


def start(*options):
    return seconds(GUARDFS, "run", *options, "--", "true")


def commands(edits, rounds, pause, *options):
    """The time of one command, and the guard's peak memory."""
    line = [GUARDFS, "run", *options, "--", PYTHON, "-c", COMMANDS, str(edits), str(rounds), str(pause)]
    peak = 0
    with subprocess.Popen(line, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as guard:
        while guard.poll() is None:
            peak = max(peak, psutil.Process(guard.pid).memory_info().rss)
            time.sleep(0.05)
        return float(guard.stdout.read()), peak


def size_of(folder):
    return sum(os.path.getsize(f"{top}/{name}") for top, _, names in os.walk(folder) for name in names)


def measure(files):
    with scratch_home() as workspace:
        make_tree(workspace / "src", files)
        store, copy = store_folder(), f"--git-dir={workspace.parent}/copy.git"
        start(OFF)
        first, git = [], []
        for _ in range(3):
            shutil.rmtree(store, ignore_errors=True)
            first.append(start() - start(OFF))
            shutil.rmtree(workspace.parent / "copy.git", ignore_errors=True)
            seconds("git", copy, "--work-tree=.", "init")
            git.append(seconds("git", copy, "--work-tree=.", "add", "-A"))
        later = statistics.median(start() - start(OFF) for _ in range(15))
        plain, idle, edited = commands(0, 20, 0.6, OFF)[0], commands(0, 20, 0.6)[0], commands(10, 20, 0.6)[0]
        shutil.rmtree(store)
        _, peak = commands(1, 200, 0.5)
        count = subprocess.check_output([GUARDFS, "checkpoints", "--json"]).count(b"\n")
        return {
            "A first run adds": f"{statistics.median(first):.2f} s",
            "`git add -A` into a fresh repository": f"{statistics.median(git):.2f} s",
            "A later start adds, for each file": f"{later / files * 1e6:.1f} µs",
            "A command waits, after no edit": f"{(idle - plain) * 1e3:.1f} ms",
            "A command waits, after ten edits": f"{(edited - plain) * 1e3:.1f} ms",
            "The store after 200 small edits": f"{size_of(store) / size_of(workspace):.2f}× ({count} checkpoints)",
            "The guard's peak memory in that run": f"{peak >> 20} MB",
        }


if __name__ == "__main__":
    columns = {int(files): measure(int(files)) for files in sys.argv[1:] or (5_000, 50_000)}
    print("| |", " | ".join(f"{files:,} files" for files in columns), "|\n|---" + "|---" * len(columns) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} |", " | ".join(column[row] for column in columns.values()), "|")
