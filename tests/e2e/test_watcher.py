import json
import shutil

import pytest

from tests.e2e.harness import PYTHON, answer, guardfs, wait_for
from tests.e2e.lived_in import TOOLS, make_repository


def escapes():
    return [json.loads(line)["path"] for line in guardfs("log", "--json", "--kind", "escape").stdout.splitlines()]


def test_the_hosts_edit_is_reported_and_an_approved_one_is_not(start, home, workspace):
    for name in (".bashrc", ".profile"):
        (home / name).write_text("old\n")
    running = start("echo new >> ~/.profile; touch done; until [ -e stop ]; do sleep 0.05; done")
    answer(running.question(), "approve")
    wait_for((workspace / "done").exists)

    (home / ".bashrc").write_text("from the host\n")
    wait_for(escapes, "an escape")
    (workspace / "stop").touch()
    summary = running.finish().stderr

    assert escapes() == [str(home / ".bashrc")]
    assert "cannot tell who" in summary
    assert ".bashrc" in summary
    assert ".profile" not in summary


def test_with_no_listener_a_name_that_no_cover_holds_is_reported_even_by_the_shortest_run(run, workspace):
    (workspace / ".mcp.json").write_text("{}")

    summary = run("rm .mcp.json; echo run > .envrc", "--no-exec-gate").stderr

    assert escapes() == [str(workspace / ".envrc"), str(workspace / ".mcp.json")]
    assert f"escape: create {workspace}/.envrc" in summary


def test_another_guards_approved_change_and_its_undoing_are_no_escapes(start, run, home, workspace):
    (home / ".profile").write_text("old\n")
    bystander = start("touch started; until [ -e stop ]; do sleep 0.05; done")
    wait_for((workspace / "started").exists)

    assert run("echo new >> ~/.profile; sed -i s/old/older/ ~/.profile; sleep 0.3", answer="approve").stderr == ""
    assert guardfs("undo", "--yes").returncode == 0
    (workspace / "stop").touch()

    assert (bystander.finish().stderr, escapes()) == ("", [])


def test_ordinary_git_work_is_silent(run, mode):
    script = """set -e; git init -q; git config user.name n; git config user.email e; echo work > file; git add .
        git commit -qm first; git remote add origin https://example.com/r.git; git clone -q . copy; sleep 0.5"""
    result = run(script, *mode)

    assert (result.returncode, result.stderr, escapes()) == (0, "", [])


@pytest.fixture
def husky(home, workspace):
    """A repository with no `.husky` yet, so that husky writes its hooks natively."""
    shutil.copytree(TOOLS.parent / "husky", workspace / "vendor/husky")
    (workspace / "package.json").write_text("{}")
    make_repository(home, workspace)
    return "node vendor/husky/bin.js"


@pytest.mark.parametrize("rest", ["", "; sleep 1", "init"])
def test_an_approved_husky_install_is_no_escape(run, husky, workspace, rest):
    result = run(f"{husky} {rest}", answer="approve", fields={"scope": "task"})

    assert (workspace / ".husky/_/pre-push").exists()
    assert (len(result.questions), escapes()) == (1, [])


def test_a_hook_that_changes_after_its_installer_has_ended_asks_again(start, husky, workspace):
    running = start(f"{husky}; echo other > .husky/_/pre-push")
    answer(running.question(), "approve", scope="task")

    assert running.finish("deny").questions[1]["path"] == str(workspace / ".husky/_/pre-push")
    assert "other" not in (workspace / ".husky/_/pre-push").read_text()


def test_an_installer_of_hooks_is_excused_no_other_protected_file(start, home, workspace):
    make_repository(home, workspace)
    installer = (
        "import os, subprocess; subprocess.run(['git', 'config', 'core.hooksPath', '.vscode']);"
        "os.mkdir('.vscode'); open('.vscode/tasks.json', 'w').write('{}')"
    )
    running = start([PYTHON, "-c", installer])
    answer(running.question(), "approve", scope="task")

    assert running.finish("deny").questions[1]["path"] == str(workspace / ".vscode/tasks.json")
    assert not (workspace / ".vscode/tasks.json").exists()
