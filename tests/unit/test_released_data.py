"""What commit 4b186c4 stored still opens whole. tests/fixtures/release/record.py made the data with that code."""

import json
import os
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from guardfs.base import places, settings
from guardfs.base.language import language
from guardfs.cli.main import main
from guardfs.core.policy.loading import load_policy
from guardfs.history.eviction import prune
from guardfs.log.limits import undo_limits
from guardfs.log.store import Log
from tests.fixtures.release.record import tree

FIXTURES = Path(__file__).parents[1] / "fixtures/release"
RECORDED_HOME = "/home/user"


@pytest.fixture(autouse=True)
def state(home, monkeypatch):
    shutil.copytree(FIXTURES / "config", places.config_dir())
    monkeypatch.setenv("GUARDFS_LANG", "en")
    return Path(shutil.copytree(FIXTURES / "state", places.state_dir()))


def printed(capsys, *arguments):
    assert main(list(arguments)) == 0
    return capsys.readouterr().out


def test_the_policy(home):
    policy = load_policy([])

    assert policy.judge_write(f"{home}/notes/agent/a").verdict == "allow"
    assert policy.judge_write(f"{home}/.local/share/two/a").verdict == "allow"
    assert policy.judge_read(f"{home}/private/key").reason == "私人文件"
    assert policy.section("sandbox")["env"]["PAGER"] == "cat"
    assert policy.section("watch")["folders"] == ["~/papers"]
    assert undo_limits(policy).size == 64 << 20
    assert main(["check", "terraform apply"]) == 4


def test_the_settings(monkeypatch):
    monkeypatch.delenv("GUARDFS_LANG")
    assert (settings.guard_enabled(), language()) == (False, "zh")


def test_the_grants(capsys):
    [recorded] = json.loads((FIXTURES / "grants.json").read_text())
    [listed] = json.loads(printed(capsys, "grants", "--json"))
    assert recorded.items() <= listed.items()


def test_the_trusted_and_the_seen_rules_of_a_project():
    project = f"{RECORDED_HOME}/project"
    policy = load_policy([project])

    assert policy.judge_write(f"{project}/refs/a").verdict == "deny"
    assert [each.argv for each in policy.judge_write(f"{project}/output/a").generators] == [("make",)]


def test_the_log_reads_the_same_and_takes_more_rows(capsys):
    recorded = (FIXTURES / "log.jsonl").read_text()
    assert printed(capsys, "log", "--json") == recorded

    with closing(Log()) as log:
        log.append("later", "session", {"event": "started"})
    prune(load_policy([]))

    assert printed(capsys, "log", "--json").startswith(recorded)
    assert len(printed(capsys, "log").splitlines()) == len(recorded.splitlines()) + 2


def test_the_undo_data_restores(state, home, capsys):
    trees = json.loads((FIXTURES / "trees.json").read_text())
    build(home, trees["after"])
    move_steps(state / "undo/steps.sqlite", home)
    prune(load_policy([]))

    assert printed(capsys, "diff") == (FIXTURES / "changes.diff").read_text().replace(RECORDED_HOME, str(home))
    printed(capsys, "undo", "--yes")

    assert tree(home) == trees["before"] != trees["after"]
    assert [path.read_text() for path in state.glob("undo/*/displaced/*-granted")] == ["granted\n"]


def build(home, entries):
    for name, entry in entries.items():
        path = home / name
        path.parent.mkdir(exist_ok=True)
        if stat.S_ISDIR(entry["mode"]):
            path.mkdir()
        else:
            path.write_text(entry["text"])
            os.utime(path, ns=(entry["modified"],) * 2)
        path.chmod(stat.S_IMODE(entry["mode"]))


def move_steps(database, home):
    """Points the steps at the scratch home. All else stays as it was stored."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.create_function("moved", 1, lambda path: path and path.replace(RECORDED_HOME.encode(), bytes(home)))
        connection.execute("UPDATE steps SET path = moved(path), target = moved(target)")
