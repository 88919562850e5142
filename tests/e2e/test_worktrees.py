"""An approved worktree beside the workspace is native."""

import json

import pytest

from guardfs.core.policy.loading import load_policy
from guardfs.core.sandbox import worktrees
from guardfs.git.layout import find_repository
from tests.e2e.harness import answer, guardfs, wait_for
from tests.e2e.lived_in import make_repository, on_host, write

ADD = "git worktree add -q ../x"
WHERE = "stat -fc %T ../x"  # the overlay calls itself fuseblk or fuse


@pytest.fixture(autouse=True)
def repository(home, workspace):
    make_repository(home, workspace)


def test_it_is_native_at_once_and_its_protected_names_still_ask(start, home):
    running = start(f"{ADD}; {WHERE}; cd ../x; echo b >README; git commit -qam b; echo x >.envrc")
    answer(running.question(), "approve", scope="task")
    result = running.finish("deny")

    assert result.stdout.strip() and "fuse" not in result.stdout, result.stderr
    assert [each["path"] for each in result.questions] == [str(home / "x"), str(home / "x/.envrc")]
    assert on_host("git log -1 --format=%s", home / "x") == "b\n"


def test_rewind_takes_its_files_back_and_undo_then_its_folder(run, home, workspace):
    run(f"{ADD}; echo new >../x/made", answer="approve", fields={"scope": "task"})

    assert "git worktree remove" in guardfs("undo", "--yes", cwd=workspace).stderr
    assert on_host("git status --short", home / "x") == "?? made\n"
    assert guardfs("rewind", "--yes", cwd=home / "x").returncode == 0
    assert guardfs("undo", "--yes", cwd=workspace).returncode == 0
    assert not (home / "x").exists()


def test_git_can_remove_it_again(run, home):
    result = run(f"{ADD} && git worktree remove ../x", answer="approve", fields={"scope": "task"})

    assert (result.returncode, len(result.questions), (home / "x").exists()) == (0, 1, False), result.stderr


def test_always_makes_it_a_workspace_of_later_runs(run, home, workspace):
    assert "fuse" not in run(f"{ADD}; {WHERE}", answer="approve", fields={"scope": "always"}).stdout

    later = run(f"{WHERE}; echo b >../x/README")

    assert (later.returncode, "fuse" in later.stdout) == (0, False), later.stderr
    assert guardfs("rewind", "--yes", cwd=home / "x").returncode == 0
    assert (home / "x/README").read_text() == "first\n"


def test_revoking_the_grant_puts_it_back_on_the_overlay(start, home, workspace):
    running = start(f"{ADD}; touch added; until [ -e go ]; do sleep 0.05; done; touch ../x/late")
    answer(running.question(), "approve", scope="session")
    wait_for((workspace / "added").exists)

    (grant,) = json.loads(guardfs("grants", "--json", cwd=workspace).stdout)
    assert guardfs("revoke", grant["id"], cwd=workspace).returncode == 0
    (workspace / "go").touch()

    assert running.finish("deny").questions[1]["path"] == str(home / "x/late")
    assert not (home / "x/late").exists()


def test_a_folder_that_only_poses_as_a_worktree_is_not_one(workspace, home, monkeypatch):
    monkeypatch.setattr(worktrees, "_MADE_TOGETHER_NANOSECONDS", 200_000_000)
    (home / "papers").mkdir()
    on_host(f"{ADD}; sleep 0.3", workspace)
    links = {"gitdir": f"{home}/papers/.git\n", "commondir": "../..\n", "HEAD": "ref: refs/heads/x\n"}
    write(workspace / ".git/worktrees/papers", links)
    write(home, {"papers/.git": f"gitdir: {workspace}/.git/worktrees/papers\n"})

    assert find_repository(str(home / "papers"), str(home)).common_dir == str(workspace / ".git")
    assert [top for top, _ in worktrees.outside_worktrees(load_policy([str(workspace)]))] == [str(home / "x")]
