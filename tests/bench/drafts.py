"""What a draft costs, beside a plain run and a bare one: the start at 50,000 files, a search, a build and writes."""

import argparse
import resource
import statistics
import subprocess
import time

from tests.bench.native_writes import TIMED
from tests.bench.stage import GUARDFS, make_project, scratch_home

RUN = [GUARDFS, "run", "--prompt", "none"]
WAYS = {"bare": [], "plain run": [*RUN, "--"], "draft": [*RUN, "--draft", "--"]}
# Each piece of work: what readies a turn, untimed, and the work itself.
WORK = {
    "search": ("true", "rg -c needle src; true"),
    "build": ("rm -f c/*.o", "make -s -C c"),
    "git status": ("true", "git status --short"),
    "copy 500 files": ("mkdir -p copies", "cp -r src/0 copies/$RANDOM$RANDOM"),
    "edit 25 files": ("true", "sed -i s/line/LINE/ src/$((turn + 1))/$((RANDOM % 20))/*"),
}


def start(words):
    """The time until the command has begun and until the run has ended, and the CPU time."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with subprocess.Popen([*words, "echo"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout.readline(), "the command did not start"
        started = time.perf_counter()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return started - began, time.perf_counter() - began, sum(after[:2]) - sum(before[:2])


def seconds(words, ready, work, turns):
    """The time of each turn but the first."""
    script = TIMED.format(ready=ready, work=work, turns=turns)
    done = subprocess.run([*words, "bash", "-c", script], capture_output=True, text=True, timeout=300, check=True)
    subprocess.run("rm -rf copies c/*.o", shell=True, check=True)
    return [float(end) - float(began) for began, end in map(str.split, done.stdout.splitlines()[1:])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    with scratch_home() as workspace:
        make_project(workspace, options.files)
        ways = {name: WAYS[name] for name in ("plain run", "draft")}
        rounds = [{name: start(words) for name, words in ways.items()} for _ in range(2 * options.rounds + 1)][1:]
        print("| Start | until the command runs | until the exit | the guard's CPU |\n|---|---|---|---|")
        for name in ways:
            medians = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
            print(f"| {name} | {' | '.join(f'{each * 1000:.0f} ms' for each in medians)} |", flush=True)
        print("\n| Work | bare | plain run | draft |\n|---|---|---|---|")
        for name, (ready, work) in WORK.items():
            times = {way: [] for way in WAYS}
            for _ in range(options.rounds):
                for way, words in WAYS.items():
                    times[way] += seconds(words, ready, work, 3)
            bare, plain, draft = map(statistics.median, times.values())
            print(f"| {name} | {bare * 1000:.0f} ms | {plain / bare:.2f}× | {draft / bare:.2f}× |", flush=True)
        subprocess.run(["chmod", "-R", "u+rwX", workspace.parent / ".local/state"], check=True)


if __name__ == "__main__":
    main()
