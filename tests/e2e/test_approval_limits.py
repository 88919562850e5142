"""An approval goes no further than its question showed."""

import os
import subprocess

import pytest

from tests.e2e.harness import PYTHON, answer, pending, wait_for


def test_a_merged_request_does_not_inherit_the_scope_of_one_that_withdrew(start, home, workspace):
    (home / "d").mkdir()
    running = start("touch ~/d/x & until [ -e go ]; do sleep 0.02; done; echo > ~/d/x; echo > ~/d/y")
    question = running.question()
    (workspace / "go").touch()
    wait_for(lambda: pending()[0]["waiting"] == 2)
    os.kill(question["pid"], 9)
    wait_for(lambda: pending()[0]["waiting"] == 1)
    answer(question, "approve", scope="command")
    running.finish("deny")
    assert os.listdir(home / "d") == ["x"]


@pytest.mark.parametrize("draft", ["$(mktemp -p ~)", "draft"])
def test_another_processs_handle_does_not_share_in_an_approved_move(start, home, draft):
    script = f"t={draft}; exec 3>>$t; echo shown >&3; mv $t ~/.bashrc 3>&-; echo later >&3; true"
    running = start(script, "--workspace-mode", "overlay")
    answer(running.question(), "approve")
    running.finish("deny")
    assert (home / ".bashrc").read_text() == "shown\n"


def test_a_moved_file_leaves_its_other_names_behind(run, home):
    run("echo a > a; ln a b; mv a ~/.bashrc", "--workspace-mode", "overlay", answer="approve")
    assert (home / ".bashrc").stat().st_nlink == 1


def test_a_grant_for_one_hook_does_not_carry_a_folder_of_them(start, workspace):
    subprocess.run(["git", "init", "-q", "--template="], cwd=workspace, check=True)
    running = start(
        """cd .git; mkdir hooks; touch hooks/a; rm hooks/a; rmdir hooks
        mkdir refs/h; touch refs/h/{a,b}; mv -T refs/h hooks"""
    )
    answer(running.question(), "approve", scope="session")
    assert f"{workspace}/.git/hooks/b" in " ".join(running.finish("deny").questions[1]["notes"])
    assert not (workspace / ".git/hooks").exists()


def test_a_denied_move_over_gits_config_leaves_it_whole(run, workspace):
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
    before = (workspace / ".git/config").read_text()
    run("cp .git/config new; mv new .git/config", answer="deny")
    assert (workspace / ".git/config").read_text() == before


def test_opening_a_secret_both_ways_says_that_it_is_read(start, home):
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text("key")
    assert "lets it read" in start("cat <> ~/.aws/credentials").question()["notes"][0]


@pytest.mark.parametrize(
    "steps",
    [
        "os.utime('../docs/file'); open('../docs/file', 'w')",
        "os.utime('../docs'); os.rename('../docs', 'taken')",
        "os.mkdir('../new'); os.mkdir('full'); open('full/x', 'w'); os.rename('full', '../new')",
    ],
)
def test_a_small_change_does_not_open_a_big_one(start, home, steps):
    (home / "docs").mkdir()
    (home / "docs/file").write_text("mine")
    running = start([PYTHON, "-c", f"import os; {steps}"], "--workspace-mode", "overlay")
    answer(running.question(), "approve")
    assert len(running.finish("deny").questions) == 2
    assert (home / "docs/file").read_text() == "mine" and not (home / "new/x").exists()


@pytest.mark.parametrize("command", ["echo agent > ~/new", "rm ~/old"])
def test_an_approval_does_not_reach_a_file_that_the_host_put_there_since(start, home, command):
    (home / "old").touch()
    running = start(command)
    question = running.question()
    (home / "draft").write_text("precious")
    (home / "draft").replace(question["path"])
    answer(question, "approve")
    running.finish("deny")
    assert (home / os.path.basename(question["path"])).read_text() == "precious"


def test_a_symlinked_secret_that_a_wildcard_names_is_still_a_secret(run, home):
    (home / ".kube").mkdir()
    (home / "dotfile").write_text("token: secret")
    (home / ".kube/config").symlink_to("../dotfile")
    assert run("cat ~/.kube/config ~/dotfile").stdout == ""


@pytest.mark.parametrize("setting", ["rebase.instructionFormat '%s%nexec id'", "core.worktree ../sub"])
def test_git_settings_that_reach_the_host_indirectly_ask(run, workspace, setting):
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
    before = (workspace / ".git/config").read_text()
    run(f"mkdir sub; git config {setting}")
    assert (workspace / ".git/config").read_text() == before
