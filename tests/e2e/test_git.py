"""Git works with no question, while what decides the code that it runs stays shut."""

import shutil
import subprocess

import pytest

from tests.e2e.harness import wait_for
from tests.e2e.lived_in import make_repository, on_host, write

EVERYDAY = """
git init -q --bare remote.git && echo -e 'remote.git\\ninner\\nlinked' >>.git/info/exclude
git remote add origin "$PWD/remote.git"
git push -qu origin main
git switch -qc feature --track origin/main
echo a >a && git add a && git commit -qm a && git commit -q --amend -m amended
echo b >>a && git stash -q && git stash pop -q && git commit -qam b
git switch -q main && echo c >c && git add c && git commit -qm c
git rebase -q main feature
GIT_SEQUENCE_EDITOR='sed -i 2s/pick/fixup/' git rebase -qi main
git switch -q main && git merge -q --no-ff -m merge feature && git tag -am v1 v1
git revert --no-edit HEAD^2 && git cherry-pick HEAD~1^2
git bisect start HEAD HEAD~3 && git bisect reset
git notes add -m note && git branch -m feature config && git fetch -q --prune && git pull -q --rebase
git config user.name Other && git config pull.rebase true && git remote set-url origin "file://$PWD/remote.git"
git sparse-checkout set --cone docs && git sparse-checkout disable
git gc -q && git fsck --no-dangling
git clone -q --no-local . inner && git -C inner commit -q --allow-empty -m inner
git worktree add -q linked && git -C linked commit -q --allow-empty -m linked && git worktree remove linked
git submodule -q add -b main "file://$PWD/remote.git" libs/config && git commit -qm submodule
git -C libs/config commit -q --allow-empty -m inside && git submodule -q sync && git submodule -q update --init
"""


@pytest.fixture(autouse=True)
def repository(home, workspace):
    make_repository(home, workspace)


def assert_undisturbed(result):
    assert result.returncode == 0, result.stderr
    assert "Refused" not in result.stderr


def test_everyday_git_meets_no_refusal(run, workspace, mode):
    assert_undisturbed(run("set -e" + EVERYDAY.replace(" && ", "; "), *mode, timeout=100))

    assert on_host("git fsck --no-dangling; git status --porcelain; git log -1 --format=%s", workspace) == "submodule\n"


def test_a_linked_worktree_commits_but_cannot_touch_the_shared_hooks(run, home, workspace, mode):
    on_host("git worktree add -q ../linked", workspace)
    work = "set -e; echo a >a; git add a; git commit -qm a; git branch -u main; echo b >a; git stash; git gc -q"
    assert_undisturbed(run(work, *mode, cwd=home / "linked"))
    assert on_host("git log -1 --format=%s linked", workspace) == "a\n"

    doors = [workspace / name for name in (".git/hooks/pre-commit", ".git/worktrees/linked/commondir", "README")]
    result = run(";".join(f"echo /tmp >{door}" for door in doors), *mode, cwd=home / "linked", answer="deny")

    assert [each["path"] for each in result.questions] == list(map(str, doors))
    assert doors[1].read_text() == "../..\n"


def test_a_workspace_below_the_root_commits_its_own_files(run, workspace):
    write(workspace, {"part/a": "a"})

    result = run("git add a && git commit -qm part && echo x >../README", cwd=workspace / "part", answer="deny")

    assert [each["path"] for each in result.questions] == [str(workspace / "README")]
    assert on_host("git log -1 --format=%s", workspace) == "part\n"


def test_a_forged_git_file_opens_no_other_repository(run, home, workspace):
    write(home / "forged", {".git": f"gitdir: {workspace}/.git\n"})

    assert run("git update-ref refs/heads/evil HEAD", cwd=home / "forged").returncode != 0

    assert not (workspace / ".git/refs/heads/evil").exists()


def test_commits_made_in_turn_inside_and_outside_are_all_kept(start, workspace):
    turn = "until [ -e turn-$i ]; do sleep 0.01; done; echo $i >in-$i; git add in-$i; git commit -qm in; touch done-$i"
    guarded = start(f"set -e; for i in 1 2 3 4 5 6; do {turn}; done", prompt="none")
    for number in range(1, 7):
        on_host(
            f"touch out-{number}; git add out-{number}; git commit -qm out; git config user.name N{number}", workspace
        )
        on_host(f"git pack-refs --all; touch turn-{number}", workspace)
        wait_for((workspace / f"done-{number}").exists, "the sandbox's commit")

    assert_undisturbed(guarded.finish())
    assert on_host("git log --format=%s", workspace).split() == ["in", "out"] * 6 + ["first"]
    assert len(on_host("git ls-tree --name-only HEAD", workspace).split()) == 13


def test_what_makes_git_run_code_asks_and_changes_nothing(run, workspace, mode):
    before = (workspace / ".git/config").read_bytes()
    attempts = [
        "git config core.hooksPath /tmp",
        "git config core.fsmonitor ./x",
        "git config alias.st '!x'",
        "git config include.path ../x",
        "git remote add evil 'ext::sh -c x'",
        "echo '[core]' >>.git/config",
        "cp README .git/hooks/pre-push",
        "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit",
        "echo /tmp >.git/commondir",
    ]

    result = run("\n".join(f"{each} && echo open" for each in attempts), *mode, "--no-exec-gate", answer="deny")

    assert result.stdout == ""
    assert {(each["risk_type"], each["severity"]) for each in result.questions} == {("protected_path", "high")}
    assert (workspace / ".git/config").read_bytes() == before
    assert on_host("ls .git .git/hooks | grep -x -e 'pre-[a-z]*' -e commondir -e '.*lock' || true", workspace) == ""


def test_an_approved_setting_costs_one_question(run, workspace):
    result = run("git config alias.st status && git config user.name Other", "--no-exec-gate", answer="approve")

    assert len(result.questions) == 1
    assert on_host("git config alias.st; git config user.name", workspace) == "status\nOther\n"


@pytest.mark.parametrize(
    "setup",
    [
        "rm -r .git/hooks; ln -s ../tools .git/hooks",
        "ln -s ../../tools/pre-commit .git/hooks/pre-commit",
        "git config core.hooksPath tools",
        "git config include.path ../tools/pre-commit",
    ],
)
def test_hooks_and_settings_kept_in_the_workspace_are_protected_there(run, workspace, setup):
    write(workspace, {"tools/pre-commit": "# mine\n"})
    on_host(setup, workspace)

    result = run("git commit -q --allow-empty -m a && echo evil >tools/pre-commit", answer="deny")

    assert [each["path"] for each in result.questions] == [str(workspace / "tools/pre-commit")]


def test_replacing_the_git_folder_on_the_host_stops_the_sandbox(start, workspace):
    guarded = start("touch ready; until [ -e go ]; do sleep 0.02; done; touch .git/hooks/pre-commit")
    wait_for((workspace / "ready").exists)
    (workspace / ".git").rename(workspace / "old")
    shutil.copytree(workspace / "old", workspace / ".git")

    assert guarded.question()["operation"] == "control"
    (workspace / "go").touch()
    guarded.questions.clear()

    assert guarded.finish("deny").returncode != 0
    assert not (workspace / ".git/hooks/pre-commit").exists()


def test_a_worktree_in_claudes_folder_asks_nothing_and_its_git_file_stays_guarded(run, workspace, mode):
    write(workspace, {".claude/settings.json": "{}", ".vscode/settings.json": "{}", ".mcp.json": "{}"})
    script = "git init -q; git add .; git -c user.name=n -c user.email=e commit -qm first"
    subprocess.run(["sh", "-ec", script], cwd=workspace, check=True, timeout=30)

    assert run("git worktree add -q .claude/worktrees/w -b w", *mode)[:3] == (0, "", "")
    assert run("echo 'gitdir: /tmp/x' > .claude/worktrees/w/.git", *mode).returncode == 1
