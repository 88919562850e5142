"""guardfs beside a bare run and the other sandboxes, as ratios from one run. docs/performance.md has the method."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.bench.stage import GUARDFS, TESTS, install_toolchains, make_project, make_tree, scratch_home

START = "start to exit"
HOOKS = {"a hook": "small", "a hook in a large project": "proj"}  # each with its folder in the home
RUST = "~/.rustup/toolchains/stable"
# Each piece of work, and how often it is repeated inside one start of a sandbox.
WORK = {
    "search": ("rg -c needle src; true", 5),
    "copy": ("cp -r src copies/$RANDOM$RANDOM", 2),
    "build": ("make -sB -C c", 2),
    "git status": ("git status --short", 15),
    "git commit": ("echo $RANDOM > src/0/0/0.txt; git commit -qam next", 10),
    "500 processes": ("for ((n = 0; n < 500; n++)); do /bin/true; done", 1),
    "Python in the home": ("~/.pyenv/versions/3/bin/python -c 'import asyncio, argparse, json, logging'", 5),
    "Node in the home": ("~/.nvm/versions/node/v/node ~/.nvm/versions/node/v/lib/npm/bin/npm-cli.js -v", 3),
    "rustc in the home": (f"LD_LIBRARY_PATH={RUST}/lib {RUST}/rustc --sysroot {RUST} --emit metadata m.rs", 5),
    "walk a tree in the home": ("find ~/tree -size +1M", 3),
    "read a tree in the home": ("grep -rc needle ~/tree; true", 2),
    "search a --read-only folder": ("rg -c needle ~/library; true", 5),
}
SHORT_WORK = (
    "git status",
    "git commit",
    "500 processes",
    "Python in the home",
    "Node in the home",
    "rustc in the home",
)
# What --quick leaves out. Through bindfs with no cache, a round takes minutes.
SLOW = ("copy", "build", "rustc in the home", "search a --read-only folder", "bindfs, no cache")
MORE_ROUNDS = {START: 4} | dict.fromkeys(HOOKS, 4) | dict.fromkeys(SHORT_WORK, 3)  # these wander most
# The work times itself after one warming turn, so the sandbox's start is left out.
TIMED = """work() {{ {work}; }}; work >/dev/null || exit 9; start=$EPOCHREALTIME
for ((turn = 0; turn < {turns}; turn++)); do work >/dev/null || exit 9; done; echo $start $EPOCHREALTIME"""


@contextmanager
def sandboxes(workspace, releases=()):
    """Each way of running a command, as the words before it. None stands for a peer that is not installed."""
    home = workspace.parent
    mirrors = {workspace.parents[1] / f"mirror{seconds}": seconds for seconds in (1, 0) if shutil.which("bindfs")}
    plain = ["bwrap", "--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    plain += ["--tmpfs", "/tmp"]
    limits = {"denyRead": [], "allowWrite": [".", "/tmp"], "denyWrite": []}
    settings = {"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": limits}
    (home / ".srt-settings.json").write_text(json.dumps(settings))
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text("check_for_update_on_startup = false\nanalytics.enabled = false\n")
    ways = {
        "bare": [],
        "bubblewrap": [*plain, "--bind", workspace, workspace],
        "bindfs": [*plain, "--bind", home.with_name("mirror1"), home] if mirrors else None,
        "bindfs, no cache": [*plain, "--bind", home.with_name("mirror0"), home] if mirrors else None,
        "sandbox-runtime": shutil.which("srt") and ["srt", "--"],
        "Codex": shutil.which("codex") and ["codex", "sandbox", "-c", 'sandbox_mode="workspace-write"', "--"],
    }
    programs = {revision: str(TESTS.parent / "build/releases" / revision / "bin/guardfs") for revision in releases}
    for way, program in (programs | {"guardfs": GUARDFS}).items():
        ways[way] = [program, "run", "--prompt", "none", "--"] if os.path.exists(program) else None
    try:
        for mirror, seconds in mirrors.items():
            mirror.mkdir()
            timeouts = f"attr_timeout={seconds},entry_timeout={seconds}"
            subprocess.run(["bindfs", "--no-allow-other", "-o", timeouts, home, mirror], check=True)
        yield ways
    finally:
        for mirror in mirrors:
            subprocess.run(["fusermount3", "-uz", mirror], check=False)


def is_guardfs(prefix):
    return bool(prefix) and prefix[0].endswith("/guardfs")


def environment_of(prefix):
    """A release cannot read a later one's stores, so each has its own."""
    if not is_guardfs(prefix) or prefix[0] == GUARDFS:
        return None
    own = os.path.expanduser(f"~/.{prefix[0].split('/')[-3]}")
    return os.environ | {"XDG_STATE_HOME": f"{own}/state", "XDG_CACHE_HOME": f"{own}/cache"}


def milliseconds(prefix, name):
    """None where the work fails in that sandbox."""
    call, folder = "", os.path.expanduser(f"~/{HOOKS.get(name, 'proj')}")
    if name not in WORK and not prefix:
        argv = [sys.executable, "-c", "import json, socket"]
    elif name == START:
        argv = [*prefix, "true"]
    elif name in HOOKS:
        argv, tool = [prefix[0], "hook", "claude"], {"tool_name": "Bash", "tool_input": {"command": "git status"}}
        call = json.dumps({"hook_event_name": "PreToolUse", "session_id": name, "cwd": folder, **tool})
    else:
        with open("timed.sh", "w") as script:
            script.write(TIMED.format(work=WORK[name][0], turns=WORK[name][1]))
        shutil.rmtree("copies", ignore_errors=True)
        os.mkdir("copies")
        os.sync()
        if "--read-only" in name and is_guardfs(prefix):
            prefix = [*prefix[:-1], "--read-only", os.path.expanduser("~/library"), "--"]
        argv = [*prefix, "bash", "timed.sh"]
    began = time.perf_counter()
    done = subprocess.run(
        argv, input=call, cwd=folder, env=environment_of(prefix), capture_output=True, text=True, timeout=600
    )
    if done.returncode or (name in HOOKS and done.stdout):
        return None
    if name not in WORK:
        return (time.perf_counter() - began) * 1000
    start, end = map(float, done.stdout.split()[-2:])
    return (end - start) * 1000 / WORK[name][1]


def measure(ways, name, rounds):
    """For each way, the median time and the median ratio to the bare run of the same round."""
    present = [way for way in ways if ways[way] is not None]
    results = dict.fromkeys(ways, "" if name in HOOKS else "missing")
    if name in HOOKS:
        present = [way for way in present if way == "bare" or is_guardfs(ways[way])]
    warming = 3 if name in HOOKS else 0  # a session's first calls scan every file
    samples = [{way: milliseconds(ways[way], name) for way in present} for _ in range(warming + rounds)][warming:]
    for way in present:
        pairs = [(each[way], each["bare"]) for each in samples]
        failed = any(None in pair for pair in pairs)
        medians = () if failed else (statistics.median(a for a, _ in pairs), statistics.median(a / b for a, b in pairs))
        results[way] = medians or "fails"
    return results


def cell(way, name, result):
    if isinstance(result, str):
        return result
    time_text, ratio_text = f"{result[0]:.0f} ms", f"{result[1]:.2f}×"
    return time_text if way == "bare" else f"{time_text}, {ratio_text}" if name not in WORK else ratio_text


def plot(table, path):
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 5), layout="constrained")
    for way, marker in zip(list(table[START])[1:], "s^>vDoPX*", strict=False):
        points = [(row[way][1], name) for name, row in table.items() if not isinstance(row[way], str)]
        heights = [list(table).index(name) for _, name in points]
        style = {"s": 70, "color": "black"} if way == "guardfs" else {"s": 35, "alpha": 0.7}
        axes.scatter([ratio for ratio, _ in points], heights, marker=marker, label=way, **style)
    axes.set(xscale="log", xlabel="time relative to a bare run (start: to a bare Python start); left is faster")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5×", "1×", "2×", "5×", "10×", "20×"])
    axes.set_yticks(range(len(table)), list(table))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--work", action="append", help="only the work whose name holds this")
    parser.add_argument("--way", action="append", help="only this sandbox")
    parser.add_argument("--plot", type=os.path.abspath, help="write an SVG here (needs matplotlib)")
    parser.add_argument("--release", action="append", default=[], help="also this revision: see install-releases")
    parser.add_argument("--quick", action="store_true", help=f"leave out: {'; '.join(SLOW)}")
    options = parser.parse_args()
    left_out = SLOW if options.quick else ()
    names = [name for name in (START, *WORK, *HOOKS) if name not in left_out]
    names = [name for name in names if not options.work or any(part in name for part in options.work)]
    with scratch_home() as workspace:
        make_project(workspace, options.files)
        make_tree(workspace.parent / "small", 25)
        make_tree(workspace.parent / "tree", options.files)
        make_tree(workspace.parent / "library", options.files)
        if any(name.endswith(" in the home") and "tree" not in name for name in names):
            install_toolchains(workspace.parent)
        time.sleep(2)  # git and guardfs both distrust a file's times while they are fresh
        with sandboxes(workspace, options.release) as ways:
            wanted = {"bare", *options.release, *(options.way or ways)}.difference(left_out)
            ways = {way: words for way, words in ways.items() if way in wanted}
            measure(ways, START, 1)
            print("| Work | " + " | ".join(ways) + " |\n" + "|---" * (len(ways) + 1) + "|")
            table = {}
            for name in names:
                table[name] = measure(ways, name, options.rounds * MORE_ROUNDS.get(name, 1))
                print(f"| {name} | " + " | ".join(cell(way, name, table[name][way]) for way in ways) + " |", flush=True)
        if options.plot:
            plot(table, options.plot)


if __name__ == "__main__":
    main()
