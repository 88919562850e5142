"""A rewind takes back what the run did and leaves other people's work, and each printed remedy is true."""

import json
import os
import re
import shlex
import shutil
import signal
import sys

import pytest

from tests.e2e.harness import guardfs, wait_for
from tests.e2e.lived_in import make_repository, write
from tests.e2e.test_checkpoints import GIT, checkpoints, shell
from tests.e2e.test_freshness import converse

LINES = "".join(f"line {number}\n" for number in range(9))
POLICY = ".config/guardfs/policy.toml"


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def rewind(folder, *words):
    return guardfs("rewind", *words, "--yes", cwd=folder)


def remedies(result):
    return re.findall(r"→  guardfs rewind (.*)", result.stderr)


def take_back(result, folder, number=0):
    done = rewind(folder, *shlex.split(remedies(result)[number]))
    assert done.returncode == 0, done


def wait_until_recorded(home):
    journals = home / ".local/state/guardfs/history/journals"
    wait_for(lambda: not any(path.stat().st_size for path in journals.glob("*/*")), "the run's writes to be recorded")


def test_the_persons_work_during_and_after_the_run_stays(start, home, workspace, mode):
    write(workspace, {"both": LINES, "first": LINES, "clash": "old\n", "theirs": "old\n", "gone": "old\n"})
    script = """sed -i s/line.0/agent/ both; echo agent > clash; rm gone; mkdir new; echo agent > new/a; echo ready
        until [ -e go ]; do :; done; echo agent >> first"""
    running = start(script, *mode, prompt="none")
    wait_for(lambda: "ready" in running.stdout)
    wait_until_recorded(home)
    mine = {"clash": "person\n", "theirs": "person\n", "new/mine": "person\n", "first": f"person\n{LINES}"}
    write(workspace, {"both": (workspace / "both").read_text() + "person\n", **mine, "go": ""})
    assert "1 deleted, 3 changed, 1 added" in running.finish().stderr
    write(workspace, {"later": "person\n"})
    present, recorded = files(workspace), checkpoints(workspace)

    done = rewind(workspace)

    assert (done.returncode, re.findall(r"Left alone: (\S+):", done.stderr)) == (1, ["clash"])
    assert files(workspace) == {"both": f"{LINES}person\n", **mine, "gone": "old\n", "go": "", "later": "person\n"}
    *earlier, entry = checkpoints(workspace)
    assert (earlier, entry["session"] == recorded[0]["session"]) == (recorded, False)
    assert (rewind(workspace, entry["id"]).returncode, files(workspace)) == (0, present)
    assert rewind(workspace, "--force").returncode == 0
    assert sorted(files(workspace)) == ["both", "clash", "first", "gone", "theirs"]


def test_after_the_guard_is_killed_and_after_a_later_run_the_persons_files_stay(start, run, workspace):
    write(workspace, {"a": "kept"})
    running = start("exec 3> open; echo agent >&3; rm a; echo ready; sleep 60", prompt="none")
    wait_for(lambda: "ready" in running.stdout)
    running.process.send_signal(signal.SIGKILL)
    running.process.wait()
    write(workspace, {"mine": "person"})
    run("echo second > b")

    assert rewind(workspace, checkpoints(workspace)[0]["session"]).returncode == 0
    assert files(workspace) == {"a": "kept", "mine": "person", "b": "second\n"}


def test_a_history_follows_its_project(run, home, workspace):
    write(workspace, {"sub/a": "kept", "~": "tilde"})
    make_repository(home, workspace)
    before = files(workspace)
    run("rm sub/a ./~")
    moved = workspace.rename(home / "moved")
    write(workspace, {"another": "project"})
    (home / "link").symlink_to(moved)

    assert rewind(workspace).returncode != 0
    assert (rewind(moved, "--path", "~").returncode, "sub/a" in files(moved)) == (0, False)
    assert rewind(home / "link/sub").returncode == 0
    assert (files(moved), files(workspace)) == (before, {"another": "project"})

    first = checkpoints(moved)[0]["id"]
    shutil.rmtree(moved)
    assert rewind(home, first).returncode == 0
    assert (files(moved), shell("git fsck --no-dangling --no-progress 2>&1", moved)) == (before, "")


def test_under_hooks_alone_the_first_call_is_the_baseline(workspace):
    write(workspace, {"a": "kept"})
    call = {"session_id": "one", "cwd": str(workspace), "tool_name": "Read", "tool_input": {"file_path": "a"}}
    guardfs("hook", "claude", input=json.dumps(call), cwd=workspace)
    (workspace / "a").unlink()

    assert "author of these changes is unknown" in rewind(workspace).stdout
    assert files(workspace) == {"a": "kept"}


@pytest.mark.parametrize("name", ["build/deploy.sh", "src/build/steps.py"])
def test_work_in_a_folder_named_build_comes_back(run, home, workspace, name, mode):
    write(workspace, {".gitignore": "/build\n", "src/a": ""})
    make_repository(home, workspace)
    write(workspace, {name: "by hand"})

    result = run(f"rm -rf {os.path.dirname(name)}; true", "--unattended", *mode, prompt="socket")

    assert not (workspace / name).exists()
    take_back(result, workspace)
    assert (workspace / name).read_text() == "by hand"


def test_a_file_past_the_size_limit_is_kept_as_it_goes(run, home, workspace):
    write(home, {POLICY: "[checkpoints]\nmax_file_megabytes = 1\n[undo]\nmax_megabytes = 1\n"})
    write(workspace, {"out/model.ckpt": (weights := "weights\n" * (3 << 20))})
    result = run("rm -rf out", "--unattended", prompt="socket")
    assert ((workspace / "out").exists(), "cannot be undone" in result.stderr) == (False, False)
    take_back(result, workspace)
    assert files(workspace) == {"out/model.ckpt": weights}


@pytest.mark.parametrize("answer", ["deny", "approve"])
def test_what_cannot_be_kept_is_a_question_and_is_marked(run, home, workspace, answer, mode):
    write(home, {POLICY: "[checkpoints]\nmax_megabytes = 1\n"})
    write(workspace, {"big": "x" * (2 << 20)})

    result = run([sys.executable, "-c", "import os; os.remove('big')"], *mode, answer=answer)

    assert [question["path"] for question in result.questions] == [str(workspace / "big")]
    assert (workspace / "big").exists() == (answer == "deny")
    if answer == "approve":
        assert "deleted  big  (cannot be taken back)" in result.stderr
        assert "guardfs rewind" not in result.stderr  # it would restore nothing
        assert rewind(workspace).returncode == 1


def test_the_remedy_for_a_hard_reset_brings_the_commits_back(run, home, workspace):
    make_repository(home, workspace)
    shell(f"for n in 1 2; do echo $n > f$n; git add .; {GIT} commit -qm $n; done", workspace)
    before = shell(state := "git rev-parse HEAD; git status --short; cat f1 f2", workspace)

    result = run("git reset -q --hard HEAD~2; echo later > later", "--unattended", prompt="socket")

    take_back(result, workspace)
    (workspace / "later").unlink()
    assert shell(state, workspace) == before


def test_a_command_that_passed_unattended_destroys_nothing_in_an_allowed_folder(run, home, workspace):
    write(home, {"shared/a.csv": "kept"})
    write(workspace, {"b.csv": "kept"})
    (workspace / "data").symlink_to(home / "shared")

    result = run("find -L . -name '*.csv' -delete", "--unattended", "--allow", home / "shared", prompt="socket")

    take_back(result, workspace)
    assert ((home / "shared/a.csv").read_text(), (workspace / "b.csv").read_text()) == ("kept", "kept")
    assert "no copy can be kept" in result.stderr.partition("Refused unattended")[2]


def test_a_remedy_names_the_workspace_that_changed(run, home, workspace):
    write(home, {"lib/x/a": "kept"})
    result = run("rm -rf ../lib/x", "--unattended", "-w", workspace, "-w", home / "lib", prompt="socket")
    assert files(home / "lib") == {}
    take_back(result, workspace)
    assert files(home / "lib") == {"x/a": "kept"}


def test_a_pruned_worktree_of_the_hosts_comes_back(run, home, workspace, tmp_path):
    make_repository(home, workspace)
    shell(f"git worktree add -q {tmp_path}/linked", workspace)

    result = run("git worktree prune")

    assert ("damaged" in result.stderr, (workspace / ".git/worktrees/linked").exists()) == (True, False)
    assert rewind(workspace).returncode == 0
    assert shell("git status --short", tmp_path / "linked") == ""


def test_a_remedy_survives_a_full_store_and_leaves_the_later_work(run, home, workspace):
    write(home, {POLICY: "[checkpoints]\nmax_megabytes = 2\n"})
    write(workspace, {"src/a": "kept"})
    churn = "for n in 1 2 3 4 5 6; do head -c 600000 /dev/urandom | base64 > noise; sleep 0.55; done"

    result = run(f"echo new > src/b; rm -rf src; {churn}", "--unattended", prompt="socket")

    noise = (workspace / "noise").read_text()
    assert "rm -rf src" not in [row["command"] for row in checkpoints(workspace)]  # it was evicted
    take_back(result, workspace)
    assert files(workspace) == {"src/a": "kept", "src/b": "new\n", "noise": noise}


def test_a_run_that_passes_the_limit_on_files_can_be_rewound(run, home, workspace):
    write(home, {POLICY: "[checkpoints]\nmax_files = 5\n"})
    write(workspace, {"a": "kept"})
    run("mkdir many; touch many/1 many/2 many/3 many/4 many/5 many/6; rm a")
    assert (rewind(workspace).returncode, files(workspace)) == (0, {"a": "kept"})


@pytest.mark.parametrize(
    "script",
    [
        "touch work/CACHEDIR.TAG; rm -rf work",
        "mv work node_modules; rm -rf node_modules",
        "mv work x; touch x/pyvenv.cfg; rm -rf x",
    ],
)
def test_a_planted_sign_of_a_cache_excuses_nothing(run, workspace, script):
    write(workspace, {"work/a": "kept"})
    result = run(f"{script}; true", "--unattended", prompt="socket")
    assert "kept" not in files(workspace).values()
    take_back(result, workspace)
    assert "kept" in files(workspace).values()


def test_what_an_installed_make_removes_comes_back(run, workspace):
    write(workspace, before := {"Makefile": "clean:\n\trm -rf build\n", "build/deploy.sh": "by hand"})
    assert run("make -s clean; true").returncode == 0
    assert not (workspace / "build").exists()
    assert (rewind(workspace).returncode, files(workspace)) == (0, before)


def test_undo_puts_back_a_file_that_one_command_edited_and_moved_out(run, home, workspace):
    write(workspace, {"a": "one\n"})
    write(home, {"out/other": ""})
    move = "import os, shutil; open('a', 'a').write('two\\n'); shutil.move('a', os.path.expanduser('~/out/b'))"
    run([sys.executable, "-c", move], answer="approve")
    assert guardfs("undo", "--yes", cwd=workspace).returncode == 0
    assert (files(workspace), files(home / "out")) == ({"a": "one\ntwo\n"}, {"other": ""})


def test_what_a_run_made_unreadable_comes_back(run, workspace):
    write(workspace, before := {"src/a": "kept", "b": "kept", "closed/c": "kept"})
    run("echo lost > b; chmod 0 b src; chmod 300 closed; sleep 0.6; rm closed/c; true")
    assert (rewind(workspace).returncode, files(workspace)) == (0, before)


def test_an_edit_through_a_hard_link_is_taken_back_under_both_names(run, workspace):
    write(workspace, {"a": "kept"})
    os.link(workspace / "a", workspace / "b")
    run("echo lost > a")
    assert (rewind(workspace).returncode, files(workspace)) == (0, {"a": "kept", "b": "kept"})


def test_the_timeline_shows_each_change_on_its_command(run, workspace):
    write(workspace, {"a": "", "b": ""})
    run("cp a c; rm b; ls; true")
    timeline = guardfs("checkpoints", cwd=workspace).stdout
    assert re.findall(r"(1 \w+) by command (\d): (.*)", timeline) == [
        ("1 added", "1", "cp a c"),
        ("1 deleted", "2", "rm b"),
    ]
    assert (rewind(workspace, "--command", "2").returncode, sorted(files(workspace))) == (0, ["a", "b", "c"])


def test_the_persons_commit_stays_when_it_follows_the_runs_at_once(start, home, workspace):
    write(home / "tree", {"a": ""})
    make_repository(home, workspace)
    running, turn = converse(start, f"[ $line ] && {GIT} commit -q --allow-empty -m agent")
    assert turn("commit") == ""
    head = shell(f"{GIT} commit -q --allow-empty -m person; git rev-parse HEAD", workspace)
    running.process.terminate()
    running.finish()

    done = rewind(workspace, "--git")

    assert "branches were moved again" in done.stderr
    assert shell("git rev-parse HEAD", workspace) == head


def test_the_persons_commit_on_top_of_the_runs_stays(run, home, workspace):
    make_repository(home, workspace)
    run(f"echo agent > a; git add a; {GIT} commit -qm agent")
    shell(f"echo person > b; git add b; {GIT} commit -qm person", workspace)
    head = shell("git rev-parse HEAD", workspace)

    done = rewind(workspace, "--git")

    assert (done.returncode, "branches were moved again" in done.stderr) == (1, True)
    assert shell("git fsck --no-dangling --no-progress 2>&1; git rev-parse HEAD; cat b", workspace) == f"{head}person\n"
