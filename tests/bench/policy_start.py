"""What the policy adds to the start of a hook or of `run`, beside a bare interpreter. Run it in a scratch home."""

import subprocess
import sys
import time

STEPS = """
import time
marks = [time.perf_counter()]
from guardfs.policy.loading import load_policy
from guardfs.sandbox.host import plan_for
marks.append(time.perf_counter())
policy = load_policy(["."], profile="claude")
marks.append(time.perf_counter())
policy.judge_write("/etc/hosts")
marks.append(time.perf_counter())
plan_for(policy)
marks.append(time.perf_counter())
print(*(after - before for before, after in zip(marks, marks[1:])))
"""


def bare():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-I", "-c", ""], check=True)
    return time.perf_counter() - start


runs = [list(map(float, subprocess.check_output([sys.executable, "-I", "-c", STEPS]).split())) for _ in range(25)]
print(f"bare interpreter: {min(bare() for _ in range(25)) * 1000:.1f} ms")
for name, times in zip(("imports", "loading", "first verdict", "mount plan"), zip(*runs, strict=True), strict=True):
    print(f"{name}: {min(times) * 1000:.1f} ms")
