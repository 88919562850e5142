import re
import subprocess
import sys

import pytest

from tests.e2e.harness import answer, guardfs, pending, snapshot, wait_for
from tests.e2e.terminals import terminal  # noqa: F401


def contents(root):
    """A snapshot without the folders' times, which follow their entries."""
    return {name: facts if len(facts) > 4 else facts[:1] + facts[3:] for name, facts in snapshot(root).items()}


def set_limit(home, text):
    (home / ".config/guardfs").mkdir(parents=True)
    (home / ".config/guardfs/policy.toml").write_text(text)


def test_undo_restores_every_kind_of_approved_change(run, home, workspace, mode):
    for folder in (home / "empty", home / "folder", workspace / "src/deep"):
        folder.mkdir(parents=True, mode=0o750)
    for name in ("written", "deleted", "renamed", "replaced", "mode", "edited", "folder/file", "proj/src/deep/a.py"):
        (home / name).write_bytes(b"\xff was " + name.encode())
        (home / name).chmod(0o640)
    before = contents(home)
    script = """set -e; sleep 0.02; rm -rf src; cd ~; echo new > written; rm deleted; rmdir empty; mv renamed replaced
        echo new > created; mkdir -p made/deep; ln -s written link; chmod 755 mode; sed -i s/was/is/ edited
        mv folder moved"""
    result = run(script, *mode, answer="approve")
    assert result.returncode == 0
    assert "Approved" in result.stderr
    assert "`guardfs undo` takes" in result.stderr
    assert not (workspace / "src").exists()

    undone = guardfs("undo", "--yes")

    assert (undone.returncode, undone.stderr) == (0, "")
    assert contents(home) == before
    assert guardfs("undo", "--yes").stdout == "There is nothing to undo.\n"


@pytest.mark.parametrize("command", ["git reset --hard", "git checkout .", "git clean -fd"])
def test_undo_restores_what_git_discarded(run, workspace, command):
    script = """git init -q; echo committed > file; git add .; git -c user.name=n -c user.email=e commit -qm first
        echo work > file; echo work > untracked"""
    subprocess.run(["sh", "-ec", script], cwd=workspace, check=True, timeout=30)
    work = [workspace / "file", workspace / "untracked"]
    assert run(command, answer="approve").returncode == 0
    assert [path.exists() and path.read_text() for path in work] != ["work\n"] * 2

    assert guardfs("undo", "--yes").returncode == 0
    assert [path.read_text() for path in work] == ["work\n"] * 2


def test_diff_shows_the_changes_and_undo_asks_first(run, home):
    (home / "notes").write_text("one\ntwo\n")
    run("echo three >> ~/notes; echo new > ~/other", answer="approve")

    shown = guardfs("diff")
    assert f"--- {home}/notes\n+++ {home}/notes\n@@ -1,2 +1,3 @@\n one\n two\n+three\n" in shown.stdout
    assert f"--- /dev/null\n+++ {home}/other\n@@ -0,0 +1 @@\n+new\n" in shown.stdout
    assert "echo three" in shown.stderr

    assert guardfs("undo").returncode == 1
    assert guardfs("undo", "notes", input="y\n", cwd=home).returncode == 0
    assert ((home / "notes").read_text(), (home / "other").exists()) == ("one\ntwo\n", True)

    (home / "other").write_text("the user's own")
    left = guardfs("undo", "--yes")
    assert (left.returncode, (home / "other").read_text()) == (1, "the user's own")
    assert f"Left alone: {home}/other: it has changed since." in left.stderr


def test_an_approved_git_setting_is_taken_back_without_a_stale_lock(run, workspace):
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True, timeout=30)
    before = contents(workspace)
    assert len(run("git config core.hooksPath hooks", answer="approve").questions) == 1

    assert guardfs("undo", "--yes").returncode == 0
    assert contents(workspace) == before


def test_the_question_says_beforehand_what_cannot_be_undone(start, home, workspace):
    set_limit(home, "[undo]\nmax_megabytes = 1\n[checkpoints]\nenabled = false")
    (workspace / "data").mkdir()
    for path in (home / "big", workspace / "data/big"):
        path.write_bytes(bytes(2 << 20))
    (home / "small").touch()
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True, timeout=30)
    running = start("sleep 0.02; rm ~/small; rm ~/big; rm -r data; git clean -fd")

    for expected, verb in (
        (None, "approve"),
        ("big", "approve"),
        ("proj/data/big", "deny"),
        ("proj/data/big", "approve"),
    ):
        running.question()
        [question] = wait_for(lambda: [each for each in pending() if "Still checking" not in str(each["notes"])])
        warnings = [note.rpartition(": ")[2] for note in question["notes"] if "cannot be undone" in note]
        assert warnings == ([str(home / expected)] if expected else [])
        answer(question, verb)

    assert "cannot be undone" in running.finish().stderr


def test_a_killed_guards_finished_changes_are_taken_back(start, home):
    for name in ("finished", "open"):
        (home / name).write_text("old")
    running = start("echo new > ~/finished; exec 3> ~/open; echo half >&3; sleep 60")
    for _ in range(2):
        answer(running.question(), "approve")
    wait_for(lambda: (home / "open").read_text() == "half\n")
    running.close()

    undone = guardfs("undo", "--yes")

    assert ((home / "finished").read_text(), (home / "open").read_text()) == ("old", "half\n")
    with open(undone.stderr.split("earlier content is in ")[1].strip()) as copy:
        assert copy.read() == "old"


def test_undo_never_falls_back_to_an_older_run_by_itself(run, home):
    run("echo first > ~/first", answer="approve")
    run("echo second > ~/second", answer="approve")
    for _ in range(2):
        assert guardfs("undo", "--yes").returncode == 0
    assert not (home / "second").exists()
    run("touch inside")

    assert guardfs("diff").stdout == ""
    idle = guardfs("undo", "--yes")

    assert (idle.returncode, (home / "first").exists()) == (0, True)
    guardfs("undo", "--yes", "--session", re.search(r"--session (\w+)", idle.stderr)[1])
    assert not (home / "first").exists()


@pytest.mark.parametrize("on_terminal", [False, True])
def test_a_slow_snapshot_shows_its_progress(terminal, workspace, on_terminal):  # noqa: F811
    (workspace / "src").mkdir()
    (workspace / "src/file").touch()
    hurried = (
        "import runpy, guardfs.history.progress as progress; progress.INTERVAL_SECONDS = 0; runpy.run_module('guardfs',"
        " run_name='__main__')"
    )
    argv = [
        sys.executable,
        "-c",
        hurried,
        "run",
        "--prompt",
        "socket",
        "--timeout",
        "20",
        "--",
        "sh",
        "-c",
        "rm -r src; sleep 0.1",
    ]
    if on_terminal:
        pty = terminal(argv)
        answer(wait_for(pending)[0], "approve")
        pty.expect("guardfs: keeping copies for undo: 1 of 2")
        assert pty.finish() == 0
    else:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(argv, cwd=workspace, start_new_session=True, **streams) as guard:
            answer(wait_for(pending)[0], "approve")
            assert b"guardfs: keeping copies for undo: 1 of 2" in guard.communicate(timeout=30)[1]


def test_a_move_out_of_the_workspace_is_taken_back_whole(run, home, workspace, mode):
    (workspace / "data/deep").mkdir(parents=True)
    for name in ("data/deep/a", "file"):
        (workspace / name).write_text(name)
    before = contents(home)
    assert run("mv data file ~", *mode, answer="approve").returncode == 0

    assert guardfs("undo", "--yes").returncode == 0

    assert contents(home) == before


def test_a_programs_move_out_of_the_workspace_is_taken_back_whole(run, home, workspace):
    set_limit(home, "[checkpoints]\nmax_file_megabytes = 1")
    (workspace / "data/empty").mkdir(parents=True)
    for name, size in {"data/a": 1, "data/edited": 2, "data/nothing": 0, "big": 2 << 20, "file": 3, "gone": 4}.items():
        (workspace / name).write_text("x" * size)
    (workspace / "data/link").symlink_to("a")
    script = """import os, shutil; os.remove('gone'); open('data/edited', 'a').write('more')
for name, new in (('data', 'data'), ('big', 'big'), ('file', 'renamed')): shutil.move(name, '../' + new)"""
    assert run([sys.executable, "-c", script], answer="approve").returncode == 0
    moved = {name: (home / name).read_text() for name in ("data/a", "data/edited", "data/nothing", "big")}

    assert guardfs("undo", "--yes", cwd=workspace).returncode == 0

    assert {name: (workspace / name).read_text() for name in moved} == moved
    assert sorted(path.name for path in workspace.iterdir()) == ["big", "data", "file"]
    assert ((workspace / "data/empty").is_dir(), (workspace / "data/link").readlink().name) == (True, "a")
    assert not any((home / name).exists() for name in ("data", "big", "renamed"))


def test_diff_and_undo_keep_to_the_workspace_that_holds_the_current_folder(start, home, workspace):
    for folder in (workspace / "below", home / "other"):
        folder.mkdir()
    for folder in (workspace, home / "other"):
        start(f"echo made > ~/by-{folder.name}", cwd=folder, prompt="socket").finish("approve")
    own, others = home / f"by-{workspace.name}", home / "by-other"

    assert guardfs("diff", "--stat", cwd=workspace / "below").stdout == f"created  {own}\n"
    assert guardfs("diff", "--stat", home, cwd=workspace).stdout == f"created  {own}\n"
    assert guardfs("diff", "--stat", cwd=home).stdout == f"created  {others}\n"
    (home / ".local/state/guardfs/log.sqlite").unlink()
    assert guardfs("undo", "--yes", cwd=workspace).returncode == 0
    assert (own.exists(), others.exists()) == (False, True)


def test_what_undo_displaced_outlasts_the_size_limit(run, home):
    set_limit(home, "[undo]\nmax_megabytes = 1")
    run("head -c 2000000 /dev/zero > ~/only-copy", answer="approve")
    guardfs("undo", "--yes")
    run("touch ~/later", answer="approve")
    run("true")
    assert len(list(home.glob(".local/state/guardfs/undo/*/displaced/**/only-copy"))) == 1


def test_a_save_by_the_user_while_the_agent_holds_the_file_is_left_alone(start, home, workspace):
    (home / "notes").write_text("old")
    running = start("exec 3>>~/notes; echo agent >&3; echo written; until [ -e go ]; do sleep 0.02; done")
    answer(running.question(), "approve")
    wait_for(lambda: running.stdout)
    (home / "draft").write_text("mine")
    (home / "draft").replace(home / "notes")
    (workspace / "go").touch()
    running.finish()

    assert "it has changed since" in guardfs("undo", "--yes").stderr
    assert (home / "notes").read_text() == "mine"
