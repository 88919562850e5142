"""What undo keeps when room is short, and what it leaves to others."""

import os

import pytest

from tests.e2e.harness import guardfs, wait_for
from tests.e2e.lived_in import write


@pytest.fixture
def small_store(home):
    write(home, {".config/guardfs/policy.toml": "[undo]\nmax_megabytes = 1\n", "thesis.md": "word " * 40_000})


@pytest.mark.parametrize("bulk", ["x/node_modules/a", "x/video"])
def test_bulk_goes_before_an_earlier_runs_thesis(run, home, small_store, bulk):
    write(home, {bulk: "b" * 1_000_000})
    run("rm ~/thesis.md", answer="approve")
    result = run(f"rm ~/{bulk}", answer="approve")
    assert "fills the undo store" in str(result.questions[0])
    assert f"dropped its copies of: {home}/{bulk}" in result.stderr
    assert "was dropped" in guardfs("undo", "--yes").stderr
    assert guardfs("undo", "--yes", home / "thesis.md").returncode == 0
    assert (home / "thesis.md").stat().st_size == 200_000


def test_within_a_run_a_thesis_takes_the_place_of_packages(run, home, small_store):
    write(home, {"x/node_modules/a": "b" * 1_000_000})
    run("rm ~/x/node_modules/a ~/thesis.md", answer="approve")
    guardfs("undo", "--yes")
    assert (home / "thesis.md").stat().st_size == 200_000


def test_over_the_limit_what_fits_is_kept(run, workspace, small_store):
    write(workspace, {"old/huge": "b" * 3_000_000, "old/notes": "kept"})
    run("rm -r old; true", answer="approve")
    guardfs("undo", "--yes")
    assert os.listdir(workspace / "old") == ["notes"]


@pytest.mark.parametrize("afterwards", ["true", "echo again >&3"])
def test_the_hosts_line_in_an_open_file_stays(start, home, workspace, afterwards):
    write(home, {"log": "first\n"})
    running = start(
        f"exec 3>> ~/log; echo agent >&3; until [ -e go ]; do sleep 0.05; done; {afterwards}", prompt="socket"
    )
    guardfs("approve", running.question()["id"])
    wait_for(lambda: "agent" in (home / "log").read_text())
    with open(home / "log", "a") as file:
        file.write("host\n")
    (workspace / "go").touch()
    running.finish("approve")
    assert guardfs("undo", "--yes").returncode == 1
    assert "host\n" in (home / "log").read_text()


def test_what_undo_sets_aside_keeps_its_tree(run, home, workspace):
    write(workspace, {"data/a/x": "1", "data/b/x": "2"})
    run(["python3", "-c", f"import shutil; shutil.move('data', '{home}/data')"], answer="approve")
    assert guardfs("undo", "--yes", cwd=workspace).returncode == 0
    assert [(workspace / "data" / name).read_text() for name in ("a/x", "b/x")] == ["1", "2"]
    (aside,) = (home / ".local/state/guardfs/undo").glob(f"*/displaced{home}/data")
    assert [(aside / name).read_text() for name in ("a/x", "b/x")] == ["1", "2"]


def test_undo_of_an_edit_does_not_speak_of_moved_files(run, home, workspace):
    write(home, {"notes": "a\n"})
    run("echo b >> ~/notes", answer="approve")
    assert "guardfs rewind" not in guardfs("undo", "--yes", cwd=workspace).stdout
    assert (home / "notes").read_text() == "a\n"


def test_diff_folds_a_folder_and_the_log_lists_its_command_once(run, workspace):
    write(workspace, {f"old/{number}": "line\n" for number in range(100)})
    run("rm -r old; true", answer="approve")
    assert guardfs("diff").stdout == f"# deleted  {workspace}/old/ (100 files)\n"
    assert "-line" in guardfs("diff", workspace / "old/1").stdout
    assert guardfs("log", "--kind", "command").stdout.count("rm -r old") == 1
