"""A guarded opencode has a database of its own. The host's logins reach it, and none of its rows reaches the host."""

import json
import os
import sqlite3
import sys
from contextlib import closing

import pytest

HOST = ".local/share/opencode/opencode.db"
OWN = ".local/share/opencode-guarded/opencode.db"
SCHEMA = """PRAGMA journal_mode = WAL;
    CREATE TABLE credential (id PRIMARY KEY, value); CREATE TABLE kv (key PRIMARY KEY, value);
    CREATE TABLE session (id); CREATE TABLE schedule (id);
    INSERT INTO credential VALUES ('kept', 'old'), ('renewed', 'old'), ('removed', 'old');
    INSERT INTO session VALUES ('from the host'); INSERT INTO schedule VALUES ('daily')"""
CLIENT = """import json, os, sqlite3, sys
database = sqlite3.connect(os.environ["OPENCODE_DB"], isolation_level=None)
print(json.dumps([database.execute(each).fetchall() for each in sys.argv[1:]]))"""


@pytest.fixture
def host(home):
    """It stays open, as under a running opencode, so its rows lie in the write-ahead log."""
    (home / HOST).parent.mkdir(parents=True)
    with closing(sqlite3.connect(home / HOST, isolation_level=None)) as database:
        database.executescript(SCHEMA)
        yield database


def inside(run, *statements):
    result = run([sys.executable, "-c", CLIENT, *statements], "--profile", "opencode")
    assert (result.stderr, result.questions) == ("", [])
    return json.loads(result.stdout)


def test_sessions_last_and_logins_follow_the_host_while_no_row_goes_back(run, host):
    before = list(host.iterdump())
    inside(
        run,
        "INSERT INTO kv VALUES ('wellknown:sources', 'http://a.invalid')",
        "INSERT INTO session VALUES ('from the sandbox')",
        "UPDATE credential SET value = 'inside'",
    )
    assert list(host.iterdump()) == before
    host.execute("REPLACE INTO credential VALUES ('renewed', 'new'), ('added', 'new')")
    host.execute("DELETE FROM credential WHERE id = 'removed'")

    logins, sessions, tasks = inside(run, *(f"SELECT * FROM {each}" for each in ("credential", "session", "schedule")))

    assert dict(logins) == {"kept": "inside", "renewed": "new", "added": "new"}
    assert (sessions, tasks) == ([["from the host"], ["from the sandbox"]], [])


def test_the_hosts_database_and_its_journals_ask(run, home, host):
    paths = [HOST, f"{HOST}-wal", HOST.replace(".db", "-next.db-journal")]

    result = run("; ".join(f"/bin/echo x >>~/{path}" for path in paths), "--profile", "opencode", answer="deny")

    assert [each["path"] for each in result.questions] == [str(home / path) for path in paths]


def test_another_agent_must_ask_for_the_copied_logins(run, home, host):
    inside(run)

    result = run(f"cat ~/{OWN} ~/{OWN}-logins", "--profile", "pi", answer="deny")

    assert (result.stdout, len(result.questions)) == ("", 2)


def test_a_link_in_place_of_the_database_leads_no_write_outside(run, home, host):
    host.execute("VACUUM INTO ?", [str(other := home / "other.db")])
    before = other.read_bytes()
    (home / OWN).parent.mkdir()
    os.symlink(other, home / OWN)

    result = run("true", "--profile", "opencode")

    assert result.returncode == 0 and "opencode may lack your logins" in result.stderr
    assert other.read_bytes() == before


@pytest.mark.parametrize(("folder", "questions"), [("snapshot/project", 0), ("repos/project", 1)])
def test_only_the_settings_of_its_snapshots_pass(run, folder, questions):
    repository = f"~/.local/share/opencode/{folder}"
    script = f"git init -q --bare {repository} && echo '[include] path = more' >>{repository}/config"

    result = run(script, "--profile", "opencode", answer="deny")

    assert (len(result.questions), result.returncode == 0) == (questions, not questions), result.stderr
