"""One store serves every workspace and run, within each one's limits."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from guardfs.base.errors import StorageError
from guardfs.core.policy.loading import load_policy
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import DAY, MEGABYTE, Limits
from guardfs.history.checkpoints.recorder import Recorder
from guardfs.history.checkpoints.rewind import plan_rewind, rewind
from guardfs.history.eviction import prune
from guardfs.history.location import has_store
from guardfs.history.store import Store, store_folder


def begun(workspace, session="run", **limits):
    recorder = Recorder(str(workspace), session, lambda text: None)
    recorder.begin("agent", None, Limits(**limits), lambda done, total: None)
    return recorder


def go_back(workspace, name):
    with closing(History(str(workspace))) as history:
        assert rewind(history, plan_rewind(history, history.find(name), force=True)).left == {}


def stored_bytes():
    with closing(Store()) as store:
        in_rows = store.number("SELECT sum(length(data)) FROM contents")
    return in_rows + sum(path.stat().st_size for path in Path(store_folder()).glob("contents/*"))


def days_later(monkeypatch, days):
    later = time.time() + days * DAY
    monkeypatch.setattr(time, "time", lambda: later)


@pytest.mark.parametrize("size", [100_000, 600_000], ids=["in a row", "in a file"])
async def test_a_content_is_stored_once_and_goes_with_its_last_holder(run, workspace, monkeypatch, size):
    (workspace / "a").write_bytes(content := random.Random(0).randbytes(size))
    recorder = begun(workspace, max_days=30)
    await run.remove(workspace / "a")
    run.end()
    recorder.end()
    assert (run.held(), stored_bytes()) == ([content], size)

    days_later(monkeypatch, 20)
    prune(load_policy([]))
    assert (run.held(), stored_bytes()) == ([], size)
    days_later(monkeypatch, 20)
    prune(load_policy([]))
    assert stored_bytes() == 0


def test_the_limit_holds_during_a_run(workspace):
    (workspace / "a").write_bytes(first := os.urandom(MEGABYTE))
    recorder, sizes = begun(workspace, max_megabytes=4), []
    for number in range(12):
        (workspace / "a").write_bytes(b"")  # a shell's `>` empties it before the command starts
        recorder.before_command("head")
        (workspace / "a").write_bytes(os.urandom(MEGABYTE))
        recorder.before_command(f"step {number}")
        sizes.append(stored_bytes())
    recorder.end()

    assert (max(sizes) + MEGABYTE <= 4 * MEGABYTE, recorder.notices) == (True, {})
    go_back(workspace, "run")
    assert (workspace / "a").read_bytes() == first


def test_a_second_run_does_not_evict_the_start_of_one_that_goes_on(workspace):
    (workspace / "a").write_bytes(first := os.urandom(700_000))
    one = begun(workspace, "one", max_megabytes=1)
    (workspace / "a").write_bytes(os.urandom(700_000))
    begun(workspace, "two", max_megabytes=1).end()
    go_back(workspace, "one")
    one.end()
    assert (workspace / "a").read_bytes() == first


async def test_approved_changes_keep_to_their_limit_during_a_run(new_run, outside):
    for session in ("first", "second"):
        run = new_run(session)
        for number in range(3):
            (outside / str(number)).write_bytes(os.urandom(300_000))
            await run.remove(outside / str(number))
            assert stored_bytes() <= MEGABYTE
        run.end()


def test_each_workspace_answers_only_to_its_own_age_limit(home, monkeypatch):
    patient, hasty, other = (home / name for name in ("patient", "hasty", "other"))
    for folder, days in ((patient, 30), (hasty, 1), (other, 1)):
        folder.mkdir()
        (folder / "a").write_text(folder.name)
        begun(folder, max_days=days).end()
    days_later(monkeypatch, 5)

    begun(hasty, "later", max_days=1).end()
    prune(load_policy([str(hasty)]))

    assert [has_store(str(folder)) for folder in (patient, hasty, other)] == [True, True, False]
    (patient / "a").unlink()
    go_back(patient, "run")
    assert (patient / "a").read_text() == "patient"


@pytest.mark.parametrize("damage", ["rubbish", "empty", "cut", "pages"])
def test_a_damaged_store_is_set_aside_and_the_run_is_recorded(workspace, damage):
    (workspace / "a").write_text("kept")
    begun(workspace, "earlier").end()
    raw = (database := Path(store_folder("history.sqlite"))).read_bytes()
    spoiled = {"rubbish": b"rubbish" * 999, "empty": b"", "cut": raw[:5000], "pages": raw[:-20_000] + bytes(20_000)}
    database.write_bytes(spoiled[damage])

    recorder = begun(workspace)
    (workspace / "a").unlink()
    recorder.end()

    [aside], [notice] = Path(store_folder()).parent.glob("history-damaged-*"), recorder.notices
    assert (str(aside) in notice, (aside / "history.sqlite").exists()) == (True, True)
    go_back(workspace, "run")
    assert (workspace / "a").read_text() == "kept"


def test_a_run_whose_store_was_set_aside_promises_nothing(workspace):
    (workspace / "a").write_text("kept")
    recorder = begun(workspace)
    assert recorder.covers(str(workspace / "a"))
    os.rename(store_folder(), f"{store_folder()}-away")
    assert not recorder.covers(str(workspace / "a"))
    recorder.end()


def test_a_store_of_a_later_version_stays_and_the_run_goes_on(workspace):
    begun(workspace, "earlier").end()
    with closing(Store()) as store:
        store.run("UPDATE workspaces SET active = 0")
        store.rows("PRAGMA user_version = 3")

    (recorder := begun(workspace)).end()

    assert ["Upgrade guardfs" in notice for notice in recorder.notices] == [True]
    assert list(Path(store_folder()).parent.glob("history-damaged-*")) == []


def test_a_stopped_process_holds_up_no_run(home, workspace):
    hold = """import sys; from guardfs.history.checkpoints.history import History
with History(sys.argv[1]).locked(): print(flush=True); input()"""
    (home / "other").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", hold, workspace], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        try:
            holder.stdout.readline()
            (other := begun(home / "other")).end()
            assert other.start is not None
            holder.send_signal(signal.SIGSTOP)
            with (
                closing(History(str(workspace))) as history,
                pytest.raises(StorageError, match=f"{holder.pid}.*Resume"),
            ):
                history.scan()
        finally:
            holder.kill()


def test_a_scan_that_dies_between_batches_leaves_a_valid_state(workspace, monkeypatch):
    def die():
        raise KeyboardInterrupt

    for name in ("a/b/c", "a/d", "e/f"):
        (workspace / name).mkdir(parents=True)
    with closing(History(str(workspace))) as history:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("guardfs.history.checkpoints.entries.BATCH", 5)
            patch.setattr("guardfs.history.checkpoints.entries.pause", die)
            history.scan()
        assert 0 < len(history.entries.all_at(history.entries.current)) < 7
        (workspace / "e/f").rmdir()
        (workspace / "e").rmdir()
        assert set(history.entries.all_at(history.scan())) == {str(workspace), *map(str, workspace.rglob("*"))}
