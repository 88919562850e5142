"""A command passes unasked only on a fact: a copy exists, or an installed program started it. Each pass is logged."""

import json
import os
import subprocess
import sys

import pytest

from tests.e2e.harness import PYTHON, answer, guardfs, wait_for
from tests.e2e.lived_in import TOOLS, make_repository, on_host, write
from tests.e2e.test_exec_gate import program

SMALL_STORE = "[checkpoints]\nmax_megabytes = 1"
BIG = "x" * (2 << 20)


def asked(result):
    return [question["path"] or question["raw_command"] for question in result.questions]


def exempted():
    rows = map(json.loads, guardfs("log", "--json").stdout.splitlines())
    return {row["command"]: row["reason"] for row in rows if row.get("approver") == "exemption"}


def python_script(path, *commands):
    calls = "".join(f"try: subprocess.run({each.split()})\nexcept OSError: pass\n" for each in commands)
    write(path.parent, {path.name: f"#!{PYTHON}\nimport subprocess\n{calls}"})
    path.chmod(0o755)


def test_a_script_with_a_hook_managers_name_asks(run, home, workspace):
    names = ["pre-commit.sh", "lefthook.sh", "pre-commit"]
    for name in names:
        program(workspace / name, f"git reset --hard; git clean -fd -e {name}; true")
    python_script(workspace / "lefthook", "git clean -fd")
    make_repository(home, workspace)
    write(workspace, {"README": "edited", "notes": "new"})

    run("; ".join(f"./{name}" for name in [*names, "lefthook"]))

    assert [(workspace / name).read_text() for name in ("README", "notes")] == ["edited", "new"]
    assert exempted() == {}


def test_a_hook_manager_in_the_workspace_passes_only_with_a_copy(run, home, workspace):
    python_script(workspace / "lint-staged", "git checkout -- .")
    write(home, {"small.toml": SMALL_STORE})
    make_repository(home, workspace)

    for text, options in [(BIG, ["--policy", home / "small.toml"]), ("edited", ["--no-checkpoints"])]:
        write(workspace, {"README": text})
        result = run("./lint-staged", *options, answer="deny")
        assert asked(result) == ["git checkout -- ."], result.stderr
    assert asked(run("./lint-staged")) == []

    assert exempted() == {"git checkout -- .": "it destroys only what a checkpoint holds or the run made"}
    assert guardfs("rewind", "--yes", cwd=workspace).returncode == 0
    assert (workspace / "README").read_text() == "edited"


def test_a_script_named_git_or_make_earns_nothing(run, home, workspace):
    python_script(workspace / "tools/git", "git reset --hard")
    python_script(workspace / "tools/make", "rm -rf build")
    write(workspace, {".gitignore": "build\n", "build/model": BIG})
    write(home, {"small.toml": SMALL_STORE})
    make_repository(home, workspace)

    result = run("tools/git stash; tools/make", "--policy", home / "small.toml", answer="deny")

    assert asked(result) == ["git reset --hard", "rm -rf build"]


def test_each_pass_is_logged_with_its_reason(run, home, workspace):
    write(workspace, {"Makefile": "clean:\n\trm -rf .tox\n\trm -rf dist\n", ".gitignore": "dist\n.tox\n"})
    write(workspace, {"dist/a": "", ".tox/a": ""})
    make_repository(home, workspace)

    run("mkdir new; rm -rf new; echo edit > README; git stash -q; make -s clean", "--no-checkpoints")

    reasons = exempted()
    assert "the current command made" in reasons.pop("rm -rf new")
    assert "installed `make -s clean`" in reasons.pop("rm -rf .tox")
    assert (workspace / "dist/a").exists()  # its name does not say that a tool can make it again
    assert set(reasons.values()) == {"it is a step of `git stash -q`, which was judged already"}


def test_tidying_asks_only_for_what_may_be_work_or_is_slow_to_fetch(run, home, workspace):
    write(workspace, {".gitignore": "dist\ndata\ntarget\nnode_modules\n*.log\n*.tgz\n", "coverage/tracked.py": ""})
    write(home, {"small.toml": SMALL_STORE})
    make_repository(home, workspace)
    names = ["dist/a", "a.log", "src/__pycache__/a.pyc", "build/not-ignored", "data/a", "node_modules/a", "work/a"]
    write(workspace, dict.fromkeys(names, "old") | {"target/no-room": BIG, "old.tgz": ""})
    passing = [
        "touch new.tgz",
        "rm -rf dist a.log out new.tgz",
        "rm -rf src/__pycache__",
        "mv work .ruff_cache",
        "rm -rf .ruff_cache",
    ]
    asking = [f"rm -rf {name}" for name in ("build", "data", "coverage", "node_modules", "target", "old.tgz")]

    result = run("; ".join([*passing, *asking, "true"]), "--policy", home / "small.toml", answer="deny")

    assert asked(result) == asking
    assert set(exempted()) == {line for line in passing if line.startswith("rm")}
    assert guardfs("rewind", "--yes", cwd=workspace).returncode == 0
    assert [(workspace / name).read_text() for name in ("dist/a", "a.log", "work/a")] == ["old"] * 3


def test_tidying_the_runs_own_caches_is_silent(run, home, workspace):
    write(workspace, {".gitignore": "node_modules\n"})
    make_repository(home, workspace)
    fill = "for d in node_modules __pycache__; do mkdir $d; for n in $(seq 12); do echo $n >$d/$n; done; done"
    write(home, {"lines": f"{fill}\nrm -rf node_modules __pycache__\n"})

    with open(home / "lines") as lines:
        result = run(["bash"], stdin=lines, answer="deny")

    assert (asked(result), result.stderr) == ([], "")
    assert list(exempted().values()) == ["it destroys only caches, or what a checkpoint holds or the run made"]


def test_what_an_earlier_command_made_goes_unasked_if_it_has_a_copy(start, home, workspace):
    write(workspace, {".gitignore": "results\nnode_modules\n__pycache__\n", "__pycache__/a": "", "old/a": ""})
    write(home, {"small.toml": SMALL_STORE})
    make_repository(home, workspace)
    make = "for d in own joined edited big moved results node_modules; do mkdir $d; echo work >$d/a; done"
    running = start(["bash"], "--policy", home / "small.toml", stdin=subprocess.PIPE)

    def enter(*lines):
        os.write(running.process.stdin.fileno(), "\n".join([*lines, ""]).encode())

    enter(make, "mv old moved", "rm -rf own", "/bin/echo made")
    wait_for(lambda: "made" in running.stdout)
    write(workspace, dict.fromkeys(["yours/a", "joined/b", "edited/a"], "yours"))
    asking = [*(f"rm -rf {name}" for name in ("yours", "joined", "edited", "big", "moved")), "git clean -fd"]
    enter("git clean -fdX", "head -c 2M /dev/zero >big/a", *asking, "exit")

    assert asked(running.finish("deny")) == asking
    assert list(exempted()) == ["rm -rf own", "git clean -fdX"]
    assert not any((workspace / name).exists() for name in ("own", "results", "node_modules", "__pycache__"))
    rows = map(json.loads, guardfs("checkpoints", "--json", cwd=workspace).stdout.splitlines())
    guardfs("rewind", next(row["id"] for row in rows if row["command"] == "rm -rf own"), "--yes", cwd=workspace)
    assert [(workspace / name).read_text() for name in ("own/a", "results/a")] == ["work\n"] * 2


def test_cleaning_ignored_files_from_before_the_run_asks(run, home, workspace):
    write(workspace, {".gitignore": "node_modules\n", "node_modules/a": ""})
    make_repository(home, workspace)

    assert asked(run("git clean -fdX", answer="deny")) == ["git clean -fdX"]


def test_a_build_fills_a_temporary_environment_unasked_until_its_manifest_changes(run, workspace):
    pip = "[sys.executable, '-m', 'pip', '--python', sys.argv[1] + '/bin/python', 'install', '--no-index', 'x']"
    write(workspace, {"pyproject.toml": "", "env/pyvenv.cfg": ""})
    again = "[sys.executable, 'pip/__pip-runner__.py', *sys.argv[1:]]"
    write(workspace, {"pip.py": f"import subprocess, sys\nsubprocess.run({again})", "pip/__pip-runner__.py": ""})
    write(workspace, dict.fromkeys(["build.py", "other.py"], f"import subprocess, sys\nsubprocess.run({pip})"))
    build = f"{PYTHON} -m build"
    lines = ["mkdir /tmp/a /tmp/b /tmp/c", "touch /tmp/a/pyvenv.cfg /tmp/b/pyvenv.cfg /tmp/c/pyvenv.cfg"]
    lines += [f"{build} /tmp/a", f"{build} $PWD/env", f"{PYTHON} -m other /tmp/b"]

    result = run("; ".join([*lines, "echo >pyproject.toml", f"{build} /tmp/c"]), answer="deny")

    assert [line.split()[4] for line in asked(result)] == [
        f"{folder}/bin/python" for folder in (workspace / "env", "/tmp/b", "/tmp/c")
    ]
    assert ["/tmp/a/" in line for line in exempted()] == [True, True]


CHECK = "test ! -e ../fail"
HOOK = {"id": "a", "name": "a", "entry": "./check", "language": "system"}
MANAGERS = {
    "pre-commit": (
        {".pre-commit-config.yaml": json.dumps({"repos": [{"repo": "local", "hooks": [HOOK]}]})},
        f"{sys.executable} -m pre_commit install",
    ),
    "lint-staged": (
        {"package.json": json.dumps({"lint-staged": {"*": "./check"}}), ".husky/pre-commit": "lint-staged\n"},
        "node_modules/.bin/husky",
    ),
    "lefthook": (
        {"lefthook.yml": "pre-commit:\n  commands:\n    a:\n      run: ./check\n"},
        "node_modules/lefthook-linux-*/bin/lefthook install",
    ),
}


@pytest.mark.parametrize("manager", MANAGERS)
def test_real_hook_managers_ask_nothing(run, home, workspace, manager):
    files, install = MANAGERS[manager]
    write(workspace, files | {".gitignore": "node_modules\ndata\n", "data/big": BIG, "text": "1\n" + "-\n" * 9})
    write(home, {"small.toml": SMALL_STORE})
    program(workspace / "check", CHECK)
    make_repository(home, workspace)
    if manager != "pre-commit":
        on_host(f"cp -a {TOOLS.parent} .", workspace)
    on_host(f"{install}; sed -i s/1/2/ text; git add text; echo unstaged >> text", workspace)
    options = "--policy", home / "small.toml"

    write(home, {"fail": ""})
    failed = run("git commit -qm second", *options, answer="deny")
    (home / "fail").unlink()
    passed = run("git commit -qm second", *options, answer="deny")

    assert asked(failed) + asked(passed) == []
    assert (failed.returncode, passed.returncode) == (1, 0), passed.stderr
    assert on_host("git show HEAD:text; git stash list", workspace) == "2\n" + "-\n" * 9
    assert (workspace / "text").read_text().endswith("unstaged\n")
    assert any("checkout" in command or "restore" in command for command in exempted())


@pytest.mark.parametrize("is_set_already", [False, True])
def test_a_task_for_hooks_covers_no_other_protected_file(start, home, workspace, is_set_already):
    write(workspace, {".vscode/tasks.json": "mine"})
    make_repository(home, workspace)
    configure = "git config core.hooksPath .vscode"
    names = "pre-commit", "pre-push", "tasks.json"
    if is_set_already:
        on_host(configure, workspace)
    steps = "".join(f"open('.vscode/{name}', 'w').write('x')\n" for name in names)
    write(workspace, {"install.py": f"import subprocess\nsubprocess.run({configure.split()})\n{steps}"})
    running = start([PYTHON, "install.py"])
    answer(running.question(), "approve", scope="task")

    result = running.finish("deny")

    assert asked(result)[1:] == [str(workspace / ".vscode/tasks.json")]
    assert (workspace / ".vscode/tasks.json").read_text() == "mine"
    assert (workspace / ".vscode/pre-push").read_text() == "x"


def test_unattended_a_folders_name_is_no_copy(run, home, workspace):
    write(workspace, {"build/model": BIG, "node_modules/a/b": BIG})
    write(home, {"small.toml": SMALL_STORE})

    run("rm -rf build; rm -rf node_modules", "--unattended", "--policy", home / "small.toml", prompt="socket")

    assert os.listdir(workspace) == ["build"]


def test_a_generators_name_is_not_enough(run, home, workspace):
    policy = '[[generator]]\nname = "g"\nargv = ["make"]\n[[path]]\nglob = ["out"]\nwrite = "deny"\ngenerators = ["g"]'
    write(home, {"rules.toml": policy})
    write(workspace, {"Makefile": "all:\n\techo real >> out/a\n", "out/a": "", "fake": "echo fake >> out/a"})

    run("ln -s /bin/sh make; ./make fake; (exec -a make sh fake); make", "--policy", home / "rules.toml")

    assert (workspace / "out/a").read_text() == "real\n"


def test_a_readers_pass_is_logged_once_for_each_path(run, home):
    write(home, {".git-credentials": "https://me:made-up@example.invalid\n"})
    fetch = "echo url=https://example.invalid | git credential-store get | wc -l"

    assert run(f"{fetch}; {fetch}").stdout == "2\n2\n"

    rows = map(json.loads, guardfs("log", "--json").stdout.splitlines())
    [row] = [row for row in rows if row.get("approver") == "exemption"]
    assert (row["operation"], row["path"]) == ("read", f"{home}/.git-credentials")
    assert row["reason"].endswith("as a reader")
