"""A project's folder is moved, replaced or deleted, during a run or after it."""

import re
import shutil

import pytest

from tests.e2e.harness import wait_for
from tests.e2e.lived_in import make_repository, write
from tests.e2e.test_authors import LINES, files, rewind
from tests.e2e.test_checkpoints import GIT, checkpoints, shell


def test_a_run_does_not_go_on_unrecorded_in_a_moved_project(start, home, workspace):
    write(workspace, {"a": "kept", "b": "kept"})
    running = start("rm a; echo ready; sleep 20; rm b", prompt="none")
    wait_for(lambda: "ready" in running.stdout)

    moved = workspace.rename(home / "moved")

    done = running.finish()
    assert (done.returncode, done.stderr.count("was no longer protected")) == (137, 1)
    assert (rewind(moved).returncode, files(moved)) == (0, {"a": "kept", "b": "kept"})


def test_a_fresh_copy_in_its_place_does_not_take_a_renamed_projects_history(run, workspace):
    write(workspace, {"a": "kept", "b": "kept"})
    run("rm a")
    old = workspace.rename(workspace.with_name("old"))
    shutil.copytree(old, workspace)
    run("echo new > c")

    assert (rewind(old).returncode, files(old)) == (0, {"a": "kept", "b": "kept"})
    assert (rewind(workspace).returncode, files(workspace)) == (0, {"b": "kept"})


def test_an_id_finds_a_renamed_project_from_any_folder(run, home, workspace):
    write(workspace, {"a": "kept"})
    run("rm a")
    first = checkpoints(workspace)[0]["id"]
    renamed = workspace.rename(workspace.with_name("renamed"))

    assert rewind(home, first).returncode == 0
    assert (files(renamed), workspace.exists()) == ({"a": "kept"}, False)


@pytest.mark.parametrize("clashes", [False, True])
def test_a_deleted_project_comes_back_with_the_work_that_others_did_since(run, home, workspace, clashes):
    write(workspace, {"a": "kept", "both": LINES, "clash": "old\n"})
    make_repository(home, workspace)
    before = files(workspace)
    run("rm a; sed -i s/line.0/agent/ both; echo agent > clash; mkdir new; echo agent > new/a")
    first = checkpoints(workspace)[0]["id"]
    mine = {"new/mine": "person\n", **({"clash": "person\n"} if clashes else {})}
    write(workspace, {"both": (workspace / "both").read_text() + "person\n", **mine})
    shell(f"{GIT} add new/mine && {GIT} commit -qm mine", workspace)
    run("echo second > b")
    shutil.rmtree(workspace)

    done = rewind(home, first)

    assert (done.returncode, re.findall(r"Left alone: (\S+):", done.stderr)) == (clashes, ["clash"] * clashes)
    assert files(workspace) == {**before, "both": f"{LINES}person\n", "b": "second\n", **mine}
    assert shell("git fsck --no-dangling --no-progress 2>&1; git log -1 --format=%s", workspace).strip() == "mine"
