"""Ordinary work passes the exec gate unasked, and what only looks like it does not."""

import json
import os
import subprocess
import sys

import pytest

from tests.e2e.harness import PYTHON
from tests.e2e.test_exec_gate import OFFLINE_NPM, program

REPOSITORY = """
git config --global user.name Tester; git config --global user.email tester@example.invalid
git init -q -b main .; echo 1 > file; git add file; git commit -qm first
"""


def asked(result):
    return [question["raw_command"] for question in result.questions]


def prepare(script, folder):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, timeout=30)


def test_gits_own_steps_pass(run, workspace):
    prepare(f"{REPOSITORY} git checkout -qb side; echo 2 > other; git add other; git commit -qm second", workspace)

    result = run(
        """set -e; git checkout -q main; echo 2 > file; touch new
        git stash -u; test ! -e new; git stash pop
        git merge --autostash side; git rebase --autostash --force-rebase HEAD~1
        git worktree add tree; test -e tree/file; git gc -q"""
    )

    assert result.returncode == 0, result.stderr
    assert "guardfs" not in result.stderr


def test_updating_a_submodule_passes(run, workspace, home):
    (home / "library").mkdir()
    prepare(f"{REPOSITORY} git config --global protocol.file.allow always", home / "library")
    prepare(f"{REPOSITORY} git submodule -q add ~/library; rm library/file", workspace)

    result = run("git submodule update --force")

    assert "refused exec" not in result.stderr
    assert (workspace / "library/file").exists(), result.stderr


def test_an_alias_a_hook_and_rebase_exec_are_not_gits_own_steps(run, workspace):
    prepare(f"{REPOSITORY} git commit -qm second --allow-empty; git config alias.wipe 'reset --hard HEAD'", workspace)
    program(workspace / ".git/hooks/post-checkout", "exec git reset --hard main")

    result = run(
        "git wipe; git checkout -b side; git -c core.hooksPath=none rebase --exec 'git reset --hard @' HEAD~1",
        answer="deny",
    )

    assert [command.split()[-1] for command in asked(result)] == ["HEAD", "main", "@"]


def test_making_a_virtual_environment_passes(run, workspace):
    result = run([PYTHON, "-m", "venv", "env"], timeout=120)

    assert result.returncode == 0, result.stderr
    assert (workspace / "env/bin/pip").exists()


def test_builds_and_tests_clean_up_after_themselves(run, workspace):
    program(workspace / "configure", "rm -rf conftest*; mkdir conftest.d; touch conftest.c; rm -f -r conftest* core")
    (workspace / "Makefile").write_text("all:\n\tmkdir -p stage/a\n\ttouch stage/a/b\n\trm -rf stage $(NONE)\n\trm -rf")
    (workspace / "package.json").write_text(json.dumps({"scripts": {"test": "mkdir cover && rm -rf cover"}}))
    (workspace / "test_it.py").write_text(
        "import subprocess\ndef test_it(tmp_path):\n"
        "    subprocess.run('git init; touch x; git clean -fd; rm -rf $PWD', shell=True, cwd=tmp_path, check=True)"
    )

    result = run(f"./configure && make && npm test && {sys.executable} -m pytest -q", env=os.environ | OFFLINE_NPM)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "guardfs" not in result.stderr


def test_a_removal_is_judged_by_what_it_would_lose(run, workspace, mode):
    prepare("mkdir a b c d; touch a/f b/f c/f d/f kept gone", workspace)
    asking = [
        "mkdir moved; mv a moved; rm -rf moved",
        "ln -s $PWD/b /tmp/link; rm -rf /tmp/link/",
        "rm -rf /proc/self/cwd/c",
        "mkdir last; ln gone last/1; ln gone last/2; rm gone; rm -rf last",
        "mkdir links; ln -s ../d links/d; find -L links -name f -delete",
        "rm -rf ../proj",
    ]
    passing = "mkdir new; ln kept new; ln -s ../d new; rm -rf new /tmp/link; mkdir /dev/shm/x; rm -r /dev/shm/x"

    result = run("\n".join([*asking, passing]), *mode, answer="deny")

    assert asked(result) == [line.rpartition("; ")[2] for line in asking]
    assert result.returncode == 0


def test_discarding_in_a_repository_is_judged_by_what_it_would_lose(run, workspace, mode):
    prepare(f"mkdir old; touch notes; cd old; {REPOSITORY}", workspace)
    asking = [
        "git -C old reset --hard",
        "git init -q around; mv notes around; git -C around clean -fd",
        "mkdir /tmp/linked; ln -s $PWD/old/.git /tmp/linked; git -C /tmp/linked reset --hard",
        "mkdir old/below; git -C old/below clean -fd",
    ]
    passing = "set -e; git clone -q old new; cd new; echo 2 > file; touch x; git reset -q --hard; git clean -qfd"

    result = run("\n".join([*asking, passing]), *mode, answer="deny")

    assert asked(result) == [line.rpartition("; ")[2] for line in asking]
    assert sorted(os.listdir(workspace / "new")) == [".git", "file"]
    assert (workspace / "new/file").read_text() == "1\n"


def test_each_command_of_an_agent_starts_anew(run, workspace):
    (workspace / "Makefile").write_text("all:\n\tmkdir stage\n\ttrue; rm -rf stage\n")
    (workspace / "claude").write_text(
        "import os, subprocess\n"
        "def command(line): subprocess.run(['bash', '-c', line])\n"
        "command('mkdir earlier')\n"
        "command('rm -rf earlier; true')\n"
        "os.mkdir('own'); subprocess.run(['rm', '-rf', 'own'])\n"
        "for _ in range(30): command('mkdir same; rm -rf same')\n"
        "command('make')\n"
        "command('mkdir /tmp/earlier'); command('rm -rf /tmp/earlier')\n"
    )

    result = run(f"{PYTHON} claude; true", "--no-checkpoints", answer="deny")  # with a copy, its own folders would pass

    assert asked(result) == ["rm -rf earlier", "rm -rf own"]


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_each_line_given_to_a_shell_starts_anew(run, workspace, shell):
    (workspace / "Makefile").write_text("all:\n\tmkdir stage\n\ttrue; rm -rf stage\n")
    (workspace / "lines").write_text("mkdir earlier\nrm -rf earlier\nmake\n")

    with open(workspace / "lines") as lines:
        assert asked(run([shell], "--no-checkpoints", answer="deny", stdin=lines)) == ["rm -rf earlier"]
