"""Prints what a loop of 500 short processes takes bare, in the sandbox, and in the sandbox with the exec gate."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

GUARDFS = str(Path(sys.executable).with_name("guardfs"))
ROUNDS = 5
# The loop times itself, so that the guard's start is left out.
LOOP = "start=$EPOCHREALTIME; for ((i = 0; i < 500; i++)); do {}; done; echo $start $EPOCHREALTIME"
WAYS = {
    "bare": [],
    "no gate": [GUARDFS, "run", "--prompt", "none", "--no-exec-gate", "--"],
    "gate": [GUARDFS, "run", "--prompt", "none", "--"],
}


def milliseconds(prefix, command, workspace):
    argv = [*prefix, "bash", "-c", LOOP.format(command)]
    start, end = subprocess.run(argv, cwd=workspace, capture_output=True, check=True, timeout=120).stdout.split()
    return (float(end) - float(start)) * 1e3


def main():
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch, "home/proj")
        workspace.mkdir(parents=True)
        Path(scratch, "run").mkdir(mode=0o700)
        for name in [name for name in os.environ if name.startswith("XDG_")]:
            del os.environ[name]
        os.environ.update(HOME=str(workspace.parent), XDG_RUNTIME_DIR=f"{scratch}/run", LC_ALL="C")
        for command in ("/bin/true", "rm -f nothing"):
            rounds = [{way: milliseconds(WAYS[way], command, workspace) for way in WAYS} for _ in range(ROUNDS)]
            for way in WAYS:
                times = [each[way] for each in rounds]
                ratio = statistics.median(each[way] / each["bare"] for each in rounds)
                print(f"500 × {command:14} {way:8} best {min(times):5.0f} ms, median {ratio:.2f}× bare")


if __name__ == "__main__":
    main()
