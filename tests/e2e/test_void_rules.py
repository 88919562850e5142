"""Ways in which a rule, a check or the log could be made void in silence."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from guardfs.core.policy.loading import load_policy
from tests.e2e.harness import GUARDFS, PATIENCE, guardfs
from tests.e2e.lived_in import make_repository, write


def test_an_empty_file_does_not_pass_for_pis_settings(run, home):
    write(home, {".pi/agent/settings.json": '{"extensions": ["guardfs"]}'})
    run(
        "cd ~/.pi/agent; : > settings.json.tmp; mv settings.json.tmp settings.json; : > settings.json",
        "--profile",
        "pi",
    )
    assert "guardfs" in (home / ".pi/agent/settings.json").read_text()


@pytest.mark.parametrize("glob", ["/refs", "${HOME}/proj/refs"])
@pytest.mark.parametrize("file", ["proj/.guardfs.toml", ".config/guardfs/policy.toml"])
def test_globs_as_people_write_them_protect(run, home, workspace, glob, file):
    write(home, {file: f'[[path]]\nglob = "{glob}"\nwrite = "deny"\n', "proj/refs/a": "kept"})
    assert run("echo lost > refs/a").returncode == 1
    assert (workspace / "refs/a").read_text() == "kept"


def test_a_late_version_of_a_projects_rules_is_remembered(workspace):
    for number in range(25):
        write(workspace, {".guardfs.toml": f'[[path]]\nglob = "file{number}"\nwrite = "deny"\n'})
        load_policy([str(workspace)])
    (workspace / ".guardfs.toml").unlink()
    assert load_policy([str(workspace)]).judge_write(f"{workspace}/file24").verdict == "deny"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("trust.json", '{"version":1,"projects":[]}'),
        ("trust.json", '{"version":1,"projects":{"/x":{"seen":3}}}'),
        ("grants.json", "[" * 100_000),
        ("grants.json", '{"version":1,"grants":[]}' + " " * (17 << 20)),
    ],
    ids=["list", "number", "nested", "huge"],
)
def test_a_damaged_store_is_named(run, home, name, content):
    write(home, {f".local/state/guardfs/{name}": content})
    result = run("true")
    assert (result.returncode, name in result.stderr, "Traceback" in result.stderr) == (125, True, False)


def test_endless_input_to_check_is_refused(workspace):
    with open("/dev/zero") as endless:
        result = guardfs("check", "--batch", stdin=endless, cwd=workspace)
    assert (result.returncode, "longer than" in result.stderr) == (2, True)


def test_the_gate_sees_where_gits_variables_point(run, home, workspace):
    write(workspace, {"a": "committed"})
    make_repository(home, workspace)
    write(workspace, {"new": "untracked"})
    script = f"mkdir /tmp/x; cd /tmp/x; git init -q; GIT_DIR={workspace}/.git GIT_WORK_TREE={workspace} git clean -fd"
    (question,) = run(script, answer="deny").questions
    assert f"GIT_WORK_TREE={workspace}" in question["raw_command"]
    assert (workspace / "new").exists()


def test_a_denied_loop_does_not_flood_the_log(run):
    loop = "for n in range(2000):\n try: os.mkdir(os.path.expanduser(f'~/{n % 20}'))\n except OSError: pass"
    run(["python3", "-c", f"import os\n{loop}"])
    rows = [json.loads(line) for line in guardfs("log", "--json").stdout.splitlines()]
    assert len(rows) < 300
    assert len({row["path"] for row in rows if row["decision"] == "deny"}) == 20


def test_a_locked_log_refuses_with_its_cause_and_does_not_hang(run, home):
    run("true")
    with closing(sqlite3.connect(home / ".local/state/guardfs/log.sqlite", isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        command = [GUARDFS, "run", "-w", home / "proj", "--prompt", "socket", "--", "touch", home / "new"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "is locked by another program" in result.stderr
    assert not (home / "new").exists()
