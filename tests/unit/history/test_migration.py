"""What commit 3a644ed stored still opens whole. tests/fixtures/release_0_2/record.py made the data with that code."""

import hashlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import pytest

from guardfs.base import places
from guardfs.core.policy.loading import load_policy
from guardfs.history import migration
from guardfs.history.changes.steps import Steps
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import State
from guardfs.history.eviction import prune
from guardfs.history.location import version_1_folder
from guardfs.history.store import Store
from tests.fixtures.release_0_2.record import TOKEN, tree

FIXTURES = Path(__file__).parents[2] / "fixtures/release_0_2"
PROJECT = "/srv/user/project"
RECORDED = json.loads((FIXTURES / "trees.json").read_text())
TREES = [{name: each for name, each in seen.items() if name != "node_modules"} for seen in RECORDED["trees"]]
LISTED = (FIXTURES / "checkpoints.jsonl").read_text()
IDS = [json.loads(line)["id"] for line in LISTED.splitlines()]


@pytest.fixture(autouse=True)
def state(home):
    shutil.copytree(FIXTURES / "config", places.config_dir())
    return fresh_state()


def fresh_state():
    shutil.rmtree(places.state_dir(), ignore_errors=True)
    return Path(shutil.copytree(FIXTURES / "state", places.state_dir(), copy_function=shutil.copy))


def stored_trees(history):
    """Those at the first run's start, and at the end of each run."""
    return [
        {
            os.path.relpath(path, PROJECT): f"{entry.mode:o} {hashlib.sha256(history.read(entry)).hexdigest()[:16]}"
            for path, entry in history.entries.all_at(history.find(name).state).items()
            if path != PROJECT and not entry.gap
        }
        for name in (IDS[0], IDS[3], IDS[-1])
    ]


def migrate():
    with closing(History(PROJECT)) as history, closing(Steps()) as steps:
        migration.migrate_changes(steps)
        assert history.warning is None


def assert_whole(state):
    with closing(History(PROJECT)) as history, closing(Steps()) as steps:
        assert [each.id for each in history.checkpoints()] == IDS
        assert stored_trees(history) == TREES
        [session] = steps.sessions()
        copies = {step.path: steps.contents.read(step.copy) for step in steps.of(session) if step.copy}
        assert (copies["/srv/user/notes"], len(copies), len(steps.contents.holds(session))) == (b"one\n", 4, 4)
    assert [path for top in ("undo", "checkpoints") for path in (state / top).rglob("*") if path.is_file()] == []


def test_the_commands_read_it_and_restore_from_it(home, scratch):
    user = scratch / "srv/user"
    (user / "project").mkdir(parents=True)
    (user / "notes").write_text("one\nmore\n")
    os.utime(user / "notes", ns=(RECORDED["notes_modified"],) * 2)
    (user / "notes").chmod(0o644)

    def guardfs(*arguments):
        script = f'mount --bind "$0" /srv && cd {PROJECT} && exec "$@"'
        namespace = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", script, scratch / "srv"]
        done = subprocess.run(
            [*namespace, sys.executable, "-m", "guardfs", *arguments], capture_output=True, timeout=60
        )
        assert done.returncode == 0, done
        return done.stdout.decode()

    assert guardfs("checkpoints", "--json") == LISTED.replace(TOKEN, "***") != LISTED
    assert guardfs("diff") == (FIXTURES / "changes.diff").read_text()
    guardfs("undo", "--yes")
    assert (user / "notes").read_text() == "one\n"
    assert tree(user / "project").items() == {each for each in TREES[1].items() if each[0].startswith("src")}
    guardfs("rewind", IDS[0], "--force", "--git", "--yes")
    assert tree(user / "project") == TREES[0]


def test_no_credential_is_left_in_the_files(state):
    def holders():
        return [path.name for path in state.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]

    assert holders() == ["store.sqlite"]
    migrate()
    assert holders() == []


def test_a_migration_that_is_killed_at_any_point_is_done_again():
    for deadly in count(1):
        state = fresh_state()
        if not (child := os.fork()):
            try:
                calls, writing, unlink = count(1), Store.writing, os.unlink

                def risk(calls=calls, deadly=deadly):
                    if next(calls) == 3 * deadly:
                        os.kill(os.getpid(), signal.SIGKILL)

                @contextmanager
                def dying(self, writing=writing):
                    with writing(self) as connection:
                        yield connection
                        risk()

                Store.writing = dying
                os.unlink = lambda *arguments, unlink=unlink, **options: risk() or unlink(*arguments, **options)
                migrate()
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1] != 0
        migrate()
        assert_whole(state)
        if not was_killed:
            break
    assert deadly > 10


def test_data_that_an_older_guard_has_open_waits_and_then_joins_the_newer(state):
    hold = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); print(*c.execute('SELECT 1 FROM runs')); input()"
    command = [sys.executable, "-uc", hold, f"{version_1_folder(PROJECT)}/store.sqlite"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as older:
        older.stdout.readline()
        with closing(History(PROJECT)) as history:
            assert "End its runs" in history.warning
            newer = history.begin_run("newer", "agent")
        older.communicate(b"\n", timeout=30)

    with closing(History(PROJECT)) as history:
        assert [each.id for each in history.checkpoints()] == [*IDS, newer.id]
        assert stored_trees(history) == TREES
        assert history.entries.all_at(newer.state) == {}
        assert history.entries.current == State(0, 0)


def test_damaged_old_checkpoints_are_set_aside(state):
    Path(version_1_folder(PROJECT), "store.sqlite").write_text("rubbish" * 1000)

    with closing(History(PROJECT)) as history:
        [aside] = (state / "checkpoints").iterdir()
        assert f"set aside as {aside}" in history.warning


@pytest.mark.parametrize(("own_days", "stays"), [(30, True), (14, False)])
def test_old_checkpoints_that_nobody_opens_keep_to_their_own_age_limit(own_days, stays):
    path = f"{version_1_folder(PROJECT)}/store.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE facts SET value = ? WHERE name = 'limits'", (f"[{own_days}, 1, 100, 200000]",))
    os.utime(path, (time.time() - 20 * 86_400,) * 2)
    Path(places.config_dir(), "policy.toml").write_text("[checkpoints]\nmax_days = 1")

    prune(load_policy([]))

    assert os.path.exists(path) == stays
