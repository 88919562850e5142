"""What one command costs in a `guardfs.Sandbox`, beside a bare one and a call of each other sandbox, in one run."""

import argparse
import statistics
import subprocess
import time
from functools import partial

import guardfs
from tests.bench.peers import sandboxes
from tests.bench.stage import make_project, scratch_home

# After a write, the next command waits for a checkpoint.
WORK = {"`true`": ["true"], "a shell line that edits a file": ["bash", "-c", "echo $RANDOM >> src/0/0/0.txt"]}
PEERS = ("Codex", "sandbox-runtime")


def started(prefix, argv):
    return subprocess.run([*prefix, *argv], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)


def milliseconds(run, argv, pause):
    time.sleep(pause)
    began = time.perf_counter()
    done = run(argv)
    assert done.returncode == 0, done.stderr
    return (time.perf_counter() - began) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--pause", type=float, default=0.6, help="so long that no two commands share a checkpoint")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    with scratch_home() as workspace:
        make_project(workspace, options.files)
        time.sleep(2)  # guardfs distrusts a file's times while they are fresh
        guardfs.Sandbox().close()  # the first checkpoint of a project copies it
        began = time.perf_counter()
        with sandboxes(workspace) as prefixes, guardfs.Sandbox() as box:
            print(f"Opening the sandbox: {(time.perf_counter() - began) * 1000:.0f} ms\n")
            ways = {"bare": partial(started, []), "guardfs.Sandbox": box.run}
            ways |= {
                name: partial(started, prefixes[name]) for name in PEERS if prefixes[name] and not options.no_peers
            }
            print("| Command | " + " | ".join(ways) + " |\n" + "|---" * (len(ways) + 1) + "|")
            for name, argv in WORK.items():
                # The pause also comes before the bare command, which is slower on a machine that has been idle.
                pauses = dict.fromkeys(("bare", "guardfs.Sandbox"), options.pause)
                rounds = [
                    {way: milliseconds(run, argv, pauses.get(way, 0)) for way, run in ways.items()}
                    for _ in range(options.rounds)
                ]
                bare = statistics.median(each["bare"] for each in rounds)
                extra = [statistics.median(each[way] - each["bare"] for each in rounds) for way in list(ways)[1:]]
                print(
                    f"| {name} | {bare:.1f} ms | " + " | ".join(f"+{each:.1f} ms" for each in extra) + " |", flush=True
                )


if __name__ == "__main__":
    main()
