import json
import os
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.terms import Operation, PromptMode, RiskType, Scope, Severity
from guardfs.cli.main import main
from guardfs.core.approval.authorize import decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import FileRequest, Kind, Need
from guardfs.hints.question_json import question_json
from guardfs.log import search
from guardfs.log import store as log_module
from guardfs.log.limits import Limits
from guardfs.log.run_log import RunLog
from guardfs.log.search import Filter
from guardfs.log.store import Log


@pytest.fixture
def log():
    with closing(Log()) as opened:
        yield opened


@pytest.fixture
def broker(log, home):
    made = Broker("run1", partial(question_json, "run1", None), timeout=60)
    made.recorders.append(RunLog(log, "run1", ["agent"], [], lambda row: None).record)
    return made


def log_file():
    return Path(places.state_dir(), "log.sqlite")


def write(path, operation=Operation.WRITE, command="tee"):
    risk = {"risk_type": RiskType.WRITE_OUTSIDE_WORKSPACE, "severity": Severity.MEDIUM}
    return FileRequest(operation=operation, **risk, needs=(Need(Kind.WRITE, path),), path=path, command=command)


def file_rows(log):
    return [(row.path, row.decision, row.details.get("approver")) for row in log.rows(Filter(kind="file"))]


async def approved(broker, request, scope=Scope.ONCE, folder=None):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(decide, broker, request)
        await wait_all_tasks_blocked()
        broker.approve(next(iter(broker.pending)), "person", scope, folder)


async def test_endless_different_refusals_do_not_flood_the_log(log, monkeypatch):
    monkeypatch.setattr("guardfs.log.run_log._DISTINCT_REFUSALS", 50)
    broker = Broker("run1", partial(question_json, "run1", None), PromptMode.NONE)
    broker.recorders.append(RunLog(log, "run1", ["agent"], [], lambda row: None).record)
    for number in range(500):
        await decide(broker, write(f"/h/{number}"))
    assert broker.refusal_count == 500 and 250 <= len(file_rows(log)) < 300


async def test_a_question_has_one_row_which_gains_its_decision(broker, log, autojump_clock):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(decide, broker, write("/h/a"))
        await wait_all_tasks_blocked()
        assert file_rows(log) == [("/h/a", None, None)]

    assert file_rows(log) == [("/h/a", "timeout", "timeout")]


async def test_a_save_under_once_is_one_row_and_its_backup_another(broker, log):
    await approved(broker, write("/h/a"))
    await decide(broker, write("/h/a", Operation.METADATA))
    await decide(broker, replace(write("/h/a~", Operation.CREATE), needs=(Need(Kind.WRITE, "/h/a~", owner="/h/a"),)))

    assert file_rows(log) == [("/h/a", "allow", "person"), ("/h/a~", "allow", "grant")]


async def test_each_later_change_under_a_grant_or_while_off_has_a_row(broker, log):
    await approved(broker, write("/h/d/a"), Scope.SESSION, "/h/d")
    await decide(broker, write("/h/d/a"))
    broker.switch(False)
    await decide(broker, write("/h/b"))

    assert file_rows(log) == [("/h/d/a", "allow", "person"), ("/h/d/a", "allow", "grant"), ("/h/b", "allow", "off")]


async def test_credentials_never_reach_the_file(broker, log):
    await approved(broker, write("/h/a", command="curl https://me:hunter2@example.com"))
    log.close()

    assert b"https://me:***@example.com" in log_file().read_bytes()
    assert b"hunter2" not in log_file().read_bytes()


async def test_a_damaged_log_refuses_even_while_off_and_recovers_once_moved_away(broker, log):
    places.make_private(places.state_dir())
    log_file().write_text("rubbish" * 1000)
    broker.switch(False)

    answer = await decide(broker, write("/h/a"))
    assert not answer.allowed
    assert f"{log_file()} is damaged" in answer.reason

    log_file().unlink()
    assert (await decide(broker, write("/h/a"))).allowed


def test_rows_go_to_a_new_file_when_the_old_one_is_removed(log):
    log.append("run1", "file", {}, "/h/old")
    log_file().unlink()
    log.append("run1", "file", {}, "/h/new")

    with closing(Log()) as reader:
        assert [row.path for row in reader.rows(Filter())] == ["/h/new"]


def test_a_log_of_a_later_version_is_refused(log):
    log.append("run1", "session", {})
    log.close()
    with closing(sqlite3.connect(log_file())) as connection:
        connection.execute("PRAGMA user_version = 2")

    with pytest.raises(StorageError, match=r"version 2.*Upgrade"):
        log.append("run1", "session", {})


def test_the_log_is_private(log):
    log.append("run1", "session", {})

    modes = {stat.S_IMODE(path.stat().st_mode) for path in log_file().parent.iterdir()}
    assert (modes, stat.S_IMODE(log_file().parent.stat().st_mode)) == ({0o600}, 0o700)


def test_several_processes_create_and_write_it_at_once(log):
    script = "from guardfs.log.store import Log\nlog = Log()\nfor n in range(200): log.append('s', 'file', {})"
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]

    assert [writer.wait(60) for writer in writers] == [0] * 4
    assert len(list(log.rows(Filter()))) == 800


def test_filters_agree_with_a_plain_search_across_batches(log, monkeypatch):
    monkeypatch.setattr(log_module, "_BATCH", 3)
    monkeypatch.setattr(search, "FEW", 12)
    names = ["/h/a", "/h/a/b", "/h/a-old", "/h/a0", "/h/\udcff", None]
    rows = [
        log.append(f"run{n // 40}", "file", {}, names[n % 6], "/h/t" if n == 7 else None, "deny" if n < 4 else "allow")
        for n in range(100)
    ]
    cases = {
        Filter(): rows,
        Filter(session="run1"): rows[40:80],
        Filter(decision="deny"): rows[:4],
        Filter(since=rows[50].time, until=rows[60].time): rows[50:61],
        Filter(path="/h/a"): [row for row in rows if row.path in names[:2]],
        Filter(path="/h/t"): [rows[7]],
        Filter(path="/h/\udcff", session="run2"): [row for row in rows[80:] if row.path == names[4]],
    }
    for wanted, expected in cases.items():
        assert list(log.rows(wanted)) == expected
        assert log.last_rows(wanted, 5) == expected[-5:]


def test_a_time_filter_finds_rows_from_a_clock_that_jumped(log, monkeypatch):
    monkeypatch.setattr(search, "FEW", 3)
    moments = [105, *range(100, 110), *range(200, 220), 104, *range(300, 320)]
    with monkeypatch.context() as patch:
        rows = []
        for moment in moments:
            patch.setattr(time, "time", lambda moment=moment: moment)
            rows.append(log.append("run", "file", {}))

    expected = [row for row in rows if row.time <= 150]
    assert list(log.rows(Filter(until=150))) == expected
    assert log.last_rows(Filter(until=150), 2) == expected[-2:]


def test_pruning_drops_old_rows_and_shrinks_the_file(log, monkeypatch):
    for number in range(3000):
        log.append("run1", "file", {"text": "x" * 500}, f"/h/{number}")
    log.prune(Limits(3600, 1 << 20))
    log.close()
    kept = [row.path for row in log.rows(Filter())]

    assert log_file().stat().st_size <= 1 << 20
    assert kept[-500:] == [f"/h/{number}" for number in range(2500, 3000)]

    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    log.append("run2", "session", {})
    log.prune(Limits(3600, 1 << 20))
    assert [row.session for row in log.rows(Filter())] == ["run2"]


def test_the_table_spells_out_control_characters_and_json_keeps_them(log, home, capsys):
    path = f"{home}/a\x1b[2J\n\udcff"
    log.append("run1", "file", {"operation": "write", "approver": "me", "scope": "once"}, path, None, "allow")

    assert main(["log"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[2:] == [
        *("run1", "write", "allow", "me", "(once)"),
        "~/a\\x1b[2J\\n\\xff",
    ]
    assert main(["log", "--json", "--since", "1h", "--path", "~"]) == 0
    row = json.loads(capsys.readouterr().out)
    assert (row["session"], row["kind"], row["path"], row["decision"]) == ("run1", "file", path, "allow")


@pytest.mark.parametrize("arguments", [["log"], ["log", "--json"], ["diff"], ["undo", "--yes"]])
def test_reading_before_the_first_run_succeeds_and_creates_nothing(arguments):
    assert main(arguments) == 0
    assert not os.path.exists(places.state_dir())


def test_an_unknown_run_is_an_error(capsys):
    assert main(["undo", "--yes", "--session", "nope"]) == 1
    assert "There is no run nope" in capsys.readouterr().err


async def test_a_credential_that_the_length_limit_cuts_is_not_half_stored(broker, log):
    padding = "TOKEN=" + "x" * 8170
    await approved(broker, write("/h/a", command=f"{padding} https://me:hunter2hunter2@example.com"))

    assert log.last_rows(Filter(), 1)[0].details["command"] == "TOKEN=*** …"
