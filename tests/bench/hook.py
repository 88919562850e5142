"""A hook call on a safe command beside a bare Python start, with no guard and inside one.

Run: tests/as-user .venv/bin/python -m tests.bench.hook [--peer PATH_TO_CC_SAFETY_NET]
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from tests import HOMES

GUARDFS = os.path.join(os.path.dirname(sys.executable), "guardfs")
HOOK = [GUARDFS, "hook", "claude"]
BARE = 'python -c "import json, socket"'


def child_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(argv, tool, arguments):
    call = {"hook_event_name": "PreToolUse", "cwd": os.getcwd(), "tool_name": tool, "tool_input": arguments}
    wall, cpu = time.perf_counter(), child_cpu()
    done = subprocess.run(argv, input=json.dumps(call).encode(), capture_output=True, check=True)
    if done.stdout:
        raise SystemExit(f"{argv} had an opinion on a safe call: {done.stdout!r}")
    return time.perf_counter() - wall, child_cpu() - cpu


def measure(title, rounds, peer):
    cases = {
        BARE: ([sys.executable, "-c", "import json, socket"], "", {}),
        "hook: git status": (HOOK, "Bash", {"command": "git status"}),
        "hook: pipeline with paths": (HOOK, "Bash", {"command": "cd src && grep -rn x . | sort > out.txt"}),
        "hook: write in the workspace": (HOOK, "Write", {"file_path": "a.txt", "content": "x"}),
    }
    if peer:
        cases["cc-safety-net: git status"] = ([peer, "hook", "--claude-code"], "Bash", {"command": "git status"})
    samples = [{name: timed(*case) for name, case in cases.items()} for _ in range(rounds + 1)][1:]
    medians = {name: [statistics.median(each[name][part] for each in samples) for part in (0, 1)] for name in cases}
    print(title)
    for name, (wall, cpu) in medians.items():
        ratios = wall / medians[BARE][0], cpu / medians[BARE][1]
        print(f"  {name:34} {wall * 1000:6.1f} ms {ratios[0]:4.1f}x   CPU {cpu * 1000:6.1f} ms {ratios[1]:4.1f}x")
    print("" if peer else "  cc-safety-net: missing\n", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--peer", default="")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        measure("Inside a guard (the guard's own CPU is not counted)", options.rounds, "")
        return
    script, peer = os.path.abspath(__file__), options.peer and os.path.abspath(options.peer)
    with tempfile.TemporaryDirectory(dir=HOMES) as scratch:
        os.makedirs(f"{scratch}/home/proj/src")
        for name in [name for name in os.environ if name.startswith(("GUARDFS", "PI_", "XDG_", "CLAUDE_"))]:
            del os.environ[name]
        os.environ.update(HOME=f"{scratch}/home", XDG_RUNTIME_DIR=f"{scratch}/run")
        os.chdir(f"{scratch}/home/proj")
        measure("With no guard", options.rounds, peer)
        inside = [sys.executable, script, "--inside", "--rounds", str(options.rounds)]
        subprocess.run([GUARDFS, "run", "--prompt", "none", "--", *inside], check=True, timeout=600)


if __name__ == "__main__":
    main()
