"""Databases, hard links and sparse files come back as they were, and large files are stored cheaply."""

import itertools
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from guardfs.history.checkpoints import databases
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import MEGABYTE, Limits
from guardfs.history.checkpoints.rewind import plan_rewind, rewind
from guardfs.history.contents import Batch
from guardfs.history.eviction import thin
from guardfs.history.store import BATCH, store_folder


@pytest.fixture
def history(workspace):
    with closing(History(str(workspace))) as opened:
        yield opened


def go_back(history, checkpoint, **options):
    return rewind(history, plan_rewind(history, checkpoint, **options)).left


def stored_bytes(history):
    in_rows = history.store.number("SELECT sum(length(data)) FROM contents")
    return in_rows + sum(path.stat().st_blocks * 512 for path in Path(store_folder()).glob("contents/*"))


def new_database(path, mode):
    """Every row has the same number. The cache is so small that a transaction writes the file before it commits."""
    database = sqlite3.connect(path, timeout=0, isolation_level=None)
    database.executescript(f"""PRAGMA journal_mode = {mode}; PRAGMA synchronous = OFF; PRAGMA cache_size = 2;
        CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
        SELECT 0 AS number, randomblob(2000) AS filling FROM n""")
    return database


def numbers_in(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT number, count(*) FROM t GROUP BY number").fetchall()


@pytest.mark.parametrize("is_fresh", [True, False])
@pytest.mark.parametrize("mode", ["DELETE", "TRUNCATE", "PERSIST", "WAL"])
def test_a_database_written_during_a_checkpoint_comes_back_sound(workspace, history, monkeypatch, mode, is_fresh):
    def begin():
        """Each transaction changes other rows, in the table and in its index."""
        database.execute("BEGIN")
        database.execute("UPDATE t SET filling = randomblob(2000) WHERE (rowid - 1) / 40 = ?", (next(turns) % 5,))

    def add_file_and_write(*arguments, **options):
        added = add_file(*arguments, **options)
        for _ in range(2):
            database.executescript("PRAGMA wal_checkpoint(TRUNCATE)")  # which commits first
            begin()
        return added

    add_file, turns = Batch.add_file, itertools.count()
    with closing(new_database(workspace / "db", mode)) as database, monkeypatch.context() as patch:
        database.execute("CREATE INDEX i ON t (filling)")
        begin()
        patch.setattr("guardfs.history.checkpoints.copier._IN_USE_NANOSECONDS", 10**12 * is_fresh)
        patch.setattr(Batch, "add_file", add_file_and_write)
        start = history.begin_run("run", "agent")
    shutil.rmtree(workspace)

    assert go_back(history, start) == {}
    assert numbers_in(workspace / "db") == [(0, 200)]


def test_a_database_that_never_rests_is_named_and_not_restored_torn(workspace, history, monkeypatch):
    def refresh_and_write(copy):
        database.execute("UPDATE t SET number = number + 1")
        return refresh(copy)

    refresh = databases.Copy.refresh
    with closing(new_database(workspace / "db", "PERSIST")) as database, monkeypatch.context() as patch:
        patch.setattr(databases, "_PATIENCE_SECONDS", 0)
        patch.setattr(databases.Copy, "refresh", refresh_and_write)
        patch.setattr("guardfs.history.checkpoints.copier.is_settled", lambda status, now: False)
        start = history.begin_run("run", "agent")
    later = history.take("run", "rm db")
    (workspace / "db").unlink()

    assert "without a pause" in go_back(history, start)[f"{workspace}/db"]
    assert (go_back(history, later, force=True), len(numbers_in(workspace / "db"))) == ({}, 1)


def test_naming_a_database_takes_its_wal_back_too(workspace, history):
    with closing(new_database(workspace / "db", "WAL")) as database:
        start = history.begin_run("run", "agent")
        database.execute("UPDATE t SET number = 1")

    assert go_back(history, start, paths=[f"{workspace}/db"]) == {}
    assert numbers_in(workspace / "db") == [(0, 200)]


def test_a_database_stays_if_its_wal_must(workspace, history):
    new_database(workspace / "db", "WAL").close()
    start = history.begin_run("run", "agent")
    with closing(sqlite3.connect(workspace / "db", isolation_level=None)) as database:
        database.execute("UPDATE t SET number = 1, filling = randomblob(3000)")
    history.end_run("run")
    with closing(sqlite3.connect(workspace / "db", isolation_level=None)) as persons:
        persons.execute("UPDATE t SET number = 2 WHERE rowid = 1")

        assert list(go_back(history, start)) == [f"{workspace}/db"]
    assert numbers_in(workspace / "db") == [(1, 199), (2, 1)]


@pytest.mark.parametrize("loss", ["rm a", "rm b", "rm -r a b sub", "echo new >a", "sed -i s/one/two/ b; ln a c"])
def test_hard_links_come_back_as_links(workspace, history, loss):
    names = [workspace / name for name in ("a", "b", "sub/c")]
    os.system(f"cd {workspace}; mkdir sub; echo one >a; cp a twin; ln a b; ln a sub/c")
    start = history.begin_run("run", "agent")
    os.system(f"cd {workspace}; {loss}")

    assert go_back(history, start) == {}
    assert {(path.stat().st_ino, path.stat().st_nlink, path.read_text()) for path in names} == {
        (names[0].stat().st_ino, 3, "one\n")
    }


def test_a_link_that_was_made_later_is_recorded(workspace, history):
    (workspace / "a").write_text("one")
    history.begin_run("run", "agent")
    os.link(workspace / "a", workspace / "b")
    linked = history.take("run", "rm a b", {str(workspace): ["b"]})
    os.system(f"cd {workspace}; rm a b")

    assert (go_back(history, linked), (workspace / "a").samefile(workspace / "b")) == ({}, True)


def test_one_name_is_not_linked_to_another_that_keeps_its_change(workspace, history):
    os.system(f"cd {workspace}; echo one >a; ln a b")
    start = history.begin_run("run", "agent")
    os.system(f"cd {workspace}; rm b; echo two >a")

    assert go_back(history, start, paths=[f"{workspace}/b"]) == {}
    assert [(workspace / name).read_text() for name in "ab"] == ["two\n", "one\n"]


@pytest.mark.parametrize("size", [200_000, 8 * MEGABYTE])
def test_a_sparse_file_stays_sparse_in_the_store_and_after_a_rewind(workspace, history, size):
    with open(path := workspace / "image", "wb", buffering=0) as file:
        file.truncate(size)
        os.pwrite(file.fileno(), b"first", size // 2)
        versions = [(history.begin_run("run", "agent"), path.read_bytes())]
        os.pwrite(file.fileno(), b"second", 5000)
        versions.append((history.take("run", "rm image"), path.read_bytes()))

    assert stored_bytes(history) < 20_000
    for checkpoint, content in versions:
        path.unlink()
        assert go_back(history, checkpoint, force=True) == {}
        assert (path.read_bytes() == content, path.stat().st_blocks * 512 < 20_000) == (True, True)


def test_appending_to_a_large_file_stores_only_what_is_new(workspace, history):
    (log := workspace / "log").write_bytes(os.urandom(2 * MEGABYTE))
    history.begin_run("run", "agent")
    for number in range(10):
        with open(log, "ab") as file:
            file.write(os.urandom(5000))
        history.take("run", f"step {number}")

    assert stored_bytes(history) < 2.3 * MEGABYTE


@pytest.mark.parametrize("seed", range(4))
def test_every_kept_version_of_a_large_file_comes_back(workspace, history, seed):
    chance, path, versions = random.Random(seed), workspace / "data", {}
    history.begin_run("run", "agent", limits=Limits(max_megabytes=3))
    content = chance.randbytes(400_000)
    for number in range(16):
        at, new = chance.randrange(len(content)), chance.randbytes(chance.choice([1, 70_000]))
        edits = [content[:at] + new + content[at + len(new) :], content + new, content[:-30_000], new + content]
        path.write_bytes(content := chance.choice([*edits, *[*versions.values()][-2:]]))
        versions[history.take("run", f"step {number}").id] = content
        thin(history)

    for checkpoint in history.checkpoints()[1:]:
        assert history.read(history.entries.at(str(path), checkpoint.state)) == versions[checkpoint.id]


def test_a_patch_of_a_damaged_file_is_not_restored(workspace, history):
    (path := workspace / "data").write_bytes(content := os.urandom(500_000))
    history.begin_run("run", "agent")
    path.write_bytes(content + b"more")
    patched = history.take("run", "rm data")
    path.unlink()
    [base] = Path(store_folder()).glob("contents/*")
    base.write_bytes(b"x" + content[1:-1])

    assert ("damaged" in go_back(history, patched)[str(path)], path.exists()) == (True, False)


def test_no_checkpoint_takes_the_store_past_its_limit(workspace, history, monkeypatch):
    def flush_and_measure(batch):
        flush(batch)
        sizes.append(stored_bytes(history))

    flush, sizes = Batch.flush, []
    monkeypatch.setattr(Batch, "flush", flush_and_measure)
    (path := workspace / "a").write_bytes(os.urandom(900_000))
    history.begin_run("run", "agent", limits=Limits(max_megabytes=3))
    for number in range(5):
        path.write_bytes(os.urandom(900_000))
        assert history.gaps(history.take("run", f"step {number}")) == {}

    assert max(sizes) <= 3 * MEGABYTE


def test_deleting_a_huge_folder_takes_many_short_transactions(workspace, history, monkeypatch):
    def count_rows():
        alive.append(len(history.entries.all_at(history.entries.current)))

    (workspace / "top/flat").mkdir(parents=True)
    for number in range(3 * BATCH):
        (workspace / f"top/flat/{number}").touch()
    alive = [len(history.entries.all_at(history.scan()))]
    shutil.rmtree(workspace / "top")
    monkeypatch.setattr("guardfs.history.checkpoints.entries.pause", count_rows)

    assert list(history.entries.all_at(history.scan())) == [str(workspace)]
    assert max(before - after for before, after in zip(alive, [*alive[1:], 1], strict=True)) <= 2 * BATCH
