"""What a draft costs, beside a plain run and a bare one: the start at 50,000 files, a search, a build and writes."""

import argparse
import resource
import statistics
import subprocess
import time
from contextlib import ExitStack

from tests.bench.stage import GUARDFS, make_project, scratch_home

RUN = [GUARDFS, "run", "--prompt", "none"]
# The plain run takes no checkpoints, since a draft takes none either.
WAYS = {"bare": [], "plain run": [*RUN, "--no-checkpoints", "--"], "draft": [*RUN, "--draft", "--"]}
# Each piece of work: what readies a turn, untimed, and the work itself.
WORK = {
    "search": ("true", "rg -c needle src"),
    "build": ("true", "make -sB -C c"),
    "git status": ("true", "git status --short"),
    "copy 500 files": ("mkdir -p copies", "cp -r src/0 copies/$RANDOM$RANDOM"),
    "edit 25 files": ("((++turn))", "sed -i s/line/LINE/ src/1/$((turn % 20))/*"),
}


def start(words):
    """The time until the command has begun and until the run has ended, and the CPU time."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with subprocess.Popen([*words, "echo"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout.readline(), "the command did not start"
        started = time.perf_counter()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return started - began, time.perf_counter() - began, sum(after[:2]) - sum(before[:2])


def worker(stack, words):
    """A shell that stays, so that the ways can take turns. It is given a piece of work, and returns two times."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    shell = stack.enter_context(subprocess.Popen([*words, "bash"], text=True, bufsize=1, **pipes))

    def turn(ready, work):
        shell.stdin.write(f"{ready}; TIMEFORMAT='%R %U %S'; {{ time {{ {work}; }} </dev/null >/dev/null; }} 2>&1\n")
        elapsed, *cpu = map(float, shell.stdout.readline().split())
        return elapsed, sum(cpu)

    return turn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with scratch_home() as workspace:
        make_project(workspace, options.files)
        ways = {name: WAYS[name] for name in ("plain run", "draft")}
        rounds = [{name: start(words) for name, words in ways.items()} for _ in range(options.rounds + 1)][1:]
        print("| Start | until the command runs | until the exit | the guard's CPU |\n|---|---|---|---|")
        for name in ways:
            medians = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
            print(f"| {name} | {' | '.join(f'{each * 1000:.0f} ms' for each in medians)} |", flush=True)
        print("\n| Work | bare | plain run | draft | plain run, CPU | draft, CPU |\n|---|---|---|---|---|---|")
        with ExitStack() as stack:
            workers = [worker(stack, words) for words in WAYS.values()]
            for name, work in WORK.items():
                rounds = [[turn(*work) for turn in workers] for _ in range(options.rounds + 1)][1:]
                bare = statistics.median(each[0][0] for each in rounds)
                pairs = [(way, clock) for clock in (0, 1) for way in (1, 2)]
                ratios = (statistics.median(each[w][c] / each[0][c] for each in rounds) for w, c in pairs)
                print(
                    f"| {name} | {bare * 1000:.0f} ms | {' | '.join(f'{each:.2f}×' for each in ratios)} |", flush=True
                )
        subprocess.run(["chmod", "-R", "u+rwX", workspace.parent / ".local/state"], check=True)


if __name__ == "__main__":
    main()
