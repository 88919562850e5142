"""Prints what one classification costs once loaded, and what a fresh process pays for its first."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import HOMES

CASES = Path(__file__).parent.parent / "unit" / "commands" / "cases.jsonl"
FIRST_CALL = """
import os
from guardfs.commands.classifier import Classifier
from guardfs.core.policy.loading import load_policy
Classifier(load_policy([os.getcwd()])).classify_line({line!r}, os.getcwd())
"""


def each_in_microseconds(action, inputs):
    times = []
    for item in inputs:
        action(item)
        start = time.perf_counter()
        action(item)
        times.append((time.perf_counter() - start) * 1e6)
    return f"median {statistics.median(times):.0f} µs, 99th percentile {statistics.quantiles(times, n=100)[-1]:.0f} µs"


def fastest_start_in_milliseconds(code, workspace):
    times = []
    for _ in range(25):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], cwd=workspace, check=True, timeout=60)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def main():
    from guardfs.commands.classifier import Classifier
    from guardfs.core.policy.loading import load_policy

    with tempfile.TemporaryDirectory(dir=HOMES) as home:
        os.environ.update(HOME=home, XDG_CACHE_HOME="", XDG_CONFIG_HOME="", XDG_STATE_HOME="")
        workspace = os.path.join(home, "proj")
        os.mkdir(workspace)
        classifier = Classifier(load_policy([workspace]))
        lines = [json.loads(row)["command"] for row in CASES.read_text(encoding="utf-8").splitlines()]
        print("line:", each_in_microseconds(lambda line: classifier.classify_line(line, workspace), lines))
        for argv in (["/usr/bin/cc", "-c", "a.c"], ["git", "status"], ["rm", "-rf", "build"]):
            cost = each_in_microseconds(lambda each: classifier.classify_argv(each, workspace), [argv] * 200)
            print(f"argv {' '.join(argv)}:", cost)
        bare = fastest_start_in_milliseconds("pass", workspace)
        for line in ("git status", "cd web && npm test 2>&1 | tail -20 > test.log"):
            first = fastest_start_in_milliseconds(FIRST_CALL.format(line=line), workspace)
            print(f"first call, {line}: {first - bare:.1f} ms above a bare start of {bare:.1f} ms")


if __name__ == "__main__":
    main()
