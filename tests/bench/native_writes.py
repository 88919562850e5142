"""What the listener adds to work that writes in the workspace, beside a bare run. It takes under two minutes.

All packages are made here, so nothing is fetched.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.bench.stage import GUARDFS, make_tree, scratch_home

BIN = Path(sys.executable).parent
PACKAGES, FILES_EACH = 30, 40
# Each piece of work: what readies a turn, untimed, and the work itself.
WORK = {
    "search": ("", "for n in 1 2 3 4 5; do rg -c needle src; done; true"),
    "copy 5,000 tiny files": ("", "cp -r src copies/$RANDOM$RANDOM"),
    "npm ci": ("", "npm ci --offline --no-audit --no-fund --no-update-notifier"),
    "uv sync": ("mv .venv copies/$RANDOM$RANDOM", f"{BIN}/uv sync -q --offline --python {BIN}/python"),
    "cargo build": ("mv target copies/$RANDOM$RANDOM", "cargo build -q --offline"),
    "pytest": ("", f"{BIN}/python -m pytest -q checks"),
}
# The work times itself, so the start of the sandbox is left out.
TIMED = """ready() {{ {ready} 2>/dev/null || true; }}; work() {{ {work}; }}
for ((turn = 0; turn <= {turns}; turn++)); do
    ready; start=$EPOCHREALTIME; work >/dev/null || exit 9; echo $start $EPOCHREALTIME
done"""


def make_packages(workspace):
    (vendor := workspace / "vendor").mkdir()
    names = [f"p{number}" for number in range(PACKAGES)]
    for name in names:
        files = {f"{name}/m{number}": f"x = {number}\n" * 200 for number in range(FILES_EACH)}
        with zipfile.ZipFile(vendor / f"{name}-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
            for path, text in files.items():
                wheel.writestr(f"{path}.py", text)
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            wheel.writestr(
                f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr(f"{name}-1.dist-info/RECORD", "")
        (package := workspace.parent / "packed" / name / "package").mkdir(parents=True)
        (package / "package.json").write_text(json.dumps({"name": name, "version": "1.0.0"}))
        for path, text in files.items():
            (package / f"{os.path.basename(path)}.js").write_text(text)
        subprocess.run(["tar", "czf", vendor / f"{name}.tgz", "-C", package.parent, "package"], check=True)
    dependencies = {name: f"file:vendor/{name}.tgz" for name in names}
    (workspace / "package.json").write_text(json.dumps({"dependencies": dependencies}))
    subprocess.run("npm install --package-lock-only --offline --no-audit --silent", shell=True, check=True)
    (workspace / "pyproject.toml").write_text(
        f'[project]\nname = "bench"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {json.dumps(names)}\n'
        '[tool.uv]\nno-index = true\nfind-links = ["vendor"]\n'
    )


def make_project(workspace):
    make_tree(workspace / "src", 5000)
    make_packages(workspace)
    (workspace / "Cargo.toml").write_text('[package]\nname = "bench"\nversion = "1.0.0"\nedition = "2021"\n')
    functions = "".join(f'pub fn f{n}() -> String {{ format!("{{:?}}", vec![{n}; 3]) }}\n' for n in range(150))
    (workspace / "src/main.rs").write_text(f'{functions}fn main() {{ println!("{{}}", f0()); }}\n')
    (workspace / "checks").mkdir()
    for number in range(12):
        tests = (f"def test_{n}(tmp_path):\n    (tmp_path / 'f').write_text('x')\n" for n in range(15))
        (workspace / f"checks/test_{number}.py").write_text("".join(tests))
    (workspace / "copies").mkdir()
    (settings := workspace.parent / ".config/guardfs").mkdir(parents=True)
    rules = (f'[[command]]\nprogram = "{name}"\nverdict = "allow"\n' for name in ("npm", "uv"))
    (settings / "policy.toml").write_text("".join(rules))


def seconds(words, ready, work, turns):
    """The time of each turn but the first."""
    script = TIMED.format(ready=ready or "true", work=work, turns=turns)
    done = subprocess.run([*words, "bash", "-c", script], capture_output=True, text=True, timeout=300, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    subprocess.run("rm -rf copies/*", shell=True, check=True)  # or each start would take a larger checkpoint
    return [float(end) - float(start) for start, end in map(str.split, done.stdout.splitlines()[1:])]


def cpu_for_each_call(*options):
    """The CPU time of all the guard's threads during the copy, for each of its 5,000 files and 210 folders."""
    script = "set -e; sleep 1; echo; read; cp -r src copies/$RANDOM$RANDOM; echo; read"
    words = [GUARDFS, "run", *options, "--", "bash", "-c", script]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as guard:
        spent = []
        for _ in range(2):
            guard.stdout.readline()
            threads = Path(f"/proc/{guard.pid}/task").iterdir()
            spent.append(sum(int((each / "schedstat").read_text().split()[0]) for each in threads))
            guard.stdin.write(b"\n")
    if guard.returncode:
        sys.exit("The copy failed.")
    return (spent[1] - spent[0]) / 1000 / 5210


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help="the first word of each row to measure")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    ways = {"bare": [], "guardfs": [GUARDFS, "run", "--prompt", "none", "--"]}
    print("| Work | bare | guardfs |\n|---|---|---|")
    with scratch_home() as workspace:
        make_project(workspace)
        for name, (ready, work) in WORK.items():
            if options.work and name.split()[0] not in options.work:
                continue
            times = {way: [] for way in ways}
            for _ in range(options.rounds):
                for way, words in ways.items():
                    times[way] += seconds(words, ready, work, options.turns)
            bare, guarded = (statistics.median(times[way]) for way in ways)
            print(f"| {name} | {bare * 1000:.0f} ms | {guarded / bare:.2f}× |", flush=True)
        with_history, without = cpu_for_each_call(), cpu_for_each_call("--no-checkpoints")
        print(
            f"\nThe guard's CPU for each call of the copy: {with_history:.0f} µs, {without:.0f} µs with no checkpoints"
        )


if __name__ == "__main__":
    main()
