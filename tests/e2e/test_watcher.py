import json

from tests.e2e.harness import answer, guardfs, wait_for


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


def test_a_name_that_no_cover_holds_is_reported_even_by_the_shortest_run(run, workspace):
    (workspace / ".mcp.json").write_text("{}")

    summary = run("rm .mcp.json; echo run > .envrc").stderr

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
