"""A file on the overlay that the host and the sandbox both lock."""

import fcntl
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.e2e.harness import PATIENCE, PYTHON, answer, pending, wait_for
from tests.e2e.test_mount import consumer, mount, mountpoint, output

__all__ = ["consumer", "mount", "mountpoint"]

ROUNDS = 25
# Each side prints what was acknowledged. Neither begins before the other is ready.
WRITER = """
import fcntl, os, sqlite3, subprocess, sys, time
kind, side, other, rounds = sys.argv[1:]
path = os.path.expanduser("~/data")
open(path, "r+").close()
open(side, "w").close()
while not os.path.exists(other):
    time.sleep(0.01)
for number in range(int(rounds)):
    row = f"{side}{number}"
    if kind in ("delete", "wal"):
        database = sqlite3.connect(path, timeout=30)
        with database:
            database.execute("insert into t values (?)", [row])
            time.sleep(0.002)
        database.close()
    elif kind == "command":
        update = "old=$(cat $0); sleep 0.002; echo $old $1 >$0"
        subprocess.run(["flock", path, "sh", "-c", update, path, row], check=True)
    else:
        with open(path, "r+") as file:
            getattr(fcntl, kind)(file, fcntl.LOCK_EX)
            old = file.read()
            time.sleep(0.002)
            file.seek(0)
            file.write(f"{old} {row}")
    print(row, flush=True)
    time.sleep(0.004)
"""


def approve_until_done(process):
    def ended():
        for question in pending():
            answer(question, "approve", scope="session")
        return process.poll() is not None

    wait_for(ended, "the writer to end", 2 * PATIENCE)


@pytest.mark.parametrize(
    ("guard", "kind"),
    [*(("run", kind) for kind in ("delete", "wal", "flock", "lockf", "command")), ("mount", "wal"), ("mount", "flock")],
)
def test_no_update_is_lost_when_both_sides_write(start, mount, consumer, home, workspace, guard, kind):
    data = home / "data"
    data.touch()
    if is_database := kind in ("delete", "wal"):
        with closing(sqlite3.connect(data)) as database:
            database.executescript(f"pragma journal_mode={kind}; create table t(x)")
    (workspace / "writer.py").write_text(WRITER)
    script = f"cd {workspace} && {PYTHON} writer.py {kind} inside outside {ROUNDS}"
    on_host = [PYTHON, "writer.py", kind, "outside", "inside", str(ROUNDS)]

    with subprocess.Popen(on_host, cwd=workspace, stdout=subprocess.PIPE, text=True) as host:
        try:
            if guard == "run":
                approve_until_done((running := start(script)).process)
                inside = running.stdout
            else:
                mount("-w", "proj")
                approve_until_done(process := consumer(script))
                inside = output(process)
            acknowledged = (inside + output(host)).split()
        finally:
            host.kill()

    assert len(acknowledged) == 2 * ROUNDS, inside
    if is_database:
        with closing(sqlite3.connect(data)) as database:
            assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
            stored = [row for (row,) in database.execute("select x from t")]
    else:
        stored = data.read_text().split()
    assert sorted(stored) == sorted(acknowledged)


def is_free(path):
    """Whether the host could take each kind of lock."""
    with path.open("r+") as file:
        free = []
        for lock in (fcntl.flock, fcntl.lockf):
            try:
                lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                free.append(True)
            except BlockingIOError:
                free.append(False)
        return free


def test_the_lock_lasts_until_the_last_writer_closes_and_readers_take_none(start, home, workspace):
    step = "touch {0}; until [ -e {0}.seen ]; do sleep 0.02; done"
    script = f"exec 3<>~/data 4<>~/data 5<~/data; exec 3>&-; cat ~/data; {step.format('one')}; exec 4>&-; "
    running = start(script + step.format("none"))
    answer(running.question(), "approve", scope="session")

    wait_for((workspace / "one").exists)
    assert is_free(home / "data") == [False, False]
    (workspace / "one.seen").touch()
    wait_for(lambda: is_free(home / "data") == [True, True], "the locks to end")
    (workspace / "none.seen").touch()
    assert running.finish().returncode == 0


def test_a_database_that_the_host_keeps_open_is_refused_whole_and_the_cause_is_named(run, home):
    with closing(sqlite3.connect(home / "data", isolation_level=None)) as database:
        database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (1)")

        script = "sqlite3 ~/data 'insert into t values (2)' || echo refused & echo gone >~/data || echo refused; wait"
        result = run(script, answer="approve", fields={"scope": "session"})

        assert result.stdout.split() == ["refused", "refused"]
        assert f"has locked {home}/data" in result.stderr
        assert database.execute("select x from t").fetchall() == [(1,)]
    assert (home / "data").read_bytes().startswith(b"SQLite")


def test_a_signal_ends_the_wait_for_a_lock(run, home):
    with (home / "data").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        result = run("timeout -s KILL 0.5 flock ~/data true")

    assert result.returncode == 128 + signal.SIGKILL
    assert "has locked" not in result.stderr


def test_two_sandboxes_can_append_to_one_log(start, run, home, workspace):
    first = start("exec 3>>~/log; echo one >&3; touch opened; until [ -e stop ]; do sleep 0.02; done")
    answer(first.question(), "approve")
    wait_for((workspace / "opened").exists)

    assert run("echo two >>~/log", answer="approve").returncode == 0
    (workspace / "stop").touch()

    assert first.finish().returncode == 0
    assert (home / "log").read_text() == "one\ntwo\n"
