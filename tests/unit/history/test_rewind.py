"""A rewind gives a checkpoint's tree exactly, whatever was done to it."""

import errno
import os
import random
import shutil
import sqlite3
import stat
from contextlib import closing, suppress
from unittest.mock import Mock

import pytest

from guardfs.base import kernel
from guardfs.base.errors import StorageError
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Gap, Limits
from guardfs.history.checkpoints.recorder import Recorder
from guardfs.history.checkpoints.rewind import plan_rewind, rewind
from guardfs.history.eviction import thin
from guardfs.history.store import store_folder

NAMES = [
    "a",
    "b",
    "with space",
    "é",
    "中文",
    "-rf",
    "new\nline",
    os.fsdecode(b"\xff"),
    ".env",
    ".gitattributes",
    "x" * 255,
]
CONTENTS = [b"", b"* text=auto eol=lf\n", b"one\r\ntwo\r\n", b"\xef\xbb\xbfbom", b"\0\1\2", b"long" * 100_000]


def picture(top):
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[path] = mode, file.read()
            else:
                found[path] = mode, os.readlink(path) if stat.S_ISLNK(mode) else None
    return found


def remove(path):
    shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)


def damage(chance, workspace, outside):
    for _ in range(chance.randint(1, 8)):
        present = picture(workspace)
        folders = [str(workspace), *(path for path, (mode, _) in present.items() if stat.S_ISDIR(mode))]
        path = os.path.join(chance.choice(folders), chance.choice(NAMES))
        victim = chance.choice(list(present)) if present else None
        action = chance.choice(
            ["file", "file", "folder", "folder", "link", "repository", "remove", "swap", "mode", "move"]
        )
        if action in ("file", "folder", "link", "repository") and path in present:
            remove(path)
        if action == "file":
            with open(path, "wb") as file:
                file.write(chance.choice(CONTENTS) + chance.randbytes(chance.choice([0, 3])))
        elif action == "folder":
            os.mkdir(path)
        elif action == "link":
            os.symlink(chance.choice([outside, "..", "missing"]), path)
        elif action == "repository":
            os.makedirs(f"{path}/.git/refs")
            with open(f"{path}/.git/HEAD", "w") as file:
                file.write("ref: refs/heads/main\n")
        elif victim and action in ("remove", "swap"):
            remove(victim)
            if action == "swap":
                os.symlink(outside, victim)
        elif victim and action == "mode" and not os.path.islink(victim):
            os.chmod(victim, chance.choice([0o700, 0o755, 0o1777] if os.path.isdir(victim) else [0o400, 0o755]))
        elif victim and action == "move":
            with suppress(OSError):
                os.rename(victim, path)


@pytest.fixture
def history(workspace):
    with closing(History(str(workspace))) as opened:
        yield opened


def go_back(history, checkpoint, **options):
    return rewind(history, plan_rewind(history, checkpoint, **options))


@pytest.mark.parametrize("uses_inotify", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_any_checkpoint_comes_back_exactly_and_a_rewind_can_be_rewound(
    seed, uses_inotify, home, workspace, history, monkeypatch
):
    chance, outside = random.Random(seed), home / "outside"
    outside.mkdir()
    for name in NAMES:
        (outside / name).write_text("not the workspace's")
    untouched = picture(outside)
    damage(chance, workspace, outside)
    if not uses_inotify:
        monkeypatch.setattr(kernel, "inotify_on", Mock(side_effect=OSError(errno.EMFILE, "none is left")))
    recorder = Recorder(str(workspace), "run", lambda text: None)
    recorder.begin("agent", None, Limits(), lambda done, total: None)
    trees = {recorder.start.id: picture(workspace)}
    for number in range(6):
        damage(chance, workspace, outside)
        recorder.before_command(f"step {number}")
        trees[history.checkpoints()[-1].id] = picture(workspace)
    recorder.end()
    assert recorder.notices == {}

    for name in chance.sample(list(trees), len(trees)):
        present = picture(workspace)
        result = go_back(history, history.find(name))
        assert (result.left, picture(workspace)) == ({}, trees[name])
        if chance.random() < 0.5:
            go_back(history, result.before)
            assert picture(workspace) == present
    assert picture(outside) == untouched


def test_an_edit_after_the_run_stays_unless_forced(workspace, history):
    (workspace / "a").write_text("start")
    start = history.begin_run("run", "agent")
    (workspace / "a").write_text("agent's")
    history.end_run("run")
    (workspace / "a").write_text("person's")
    assert list(go_back(history, start).left) == [str(workspace / "a")]
    assert (workspace / "a").read_text() == "person's"
    go_back(history, start, force=True)
    assert (workspace / "a").read_text() == "start"


def test_planting_a_sign_of_a_cache_hides_no_covered_folder(workspace, history):
    for name in ("src/a", "node_modules/b"):
        (workspace / name).parent.mkdir()
        (workspace / name).write_text("one")
    start = history.begin_run("run", "agent")
    assert {path: entry.gap for path, entry in history.gaps(start).items()} == {
        str(workspace / "node_modules"): Gap.REBUILDABLE
    }
    (workspace / "src/CACHEDIR.TAG").write_text("")
    (workspace / "src/a").write_text("two")
    later = history.take("run", "next")
    (workspace / "src/a").unlink()
    go_back(history, later)
    assert (workspace / "src/a").read_text() == "two"


def test_thinning_keeps_the_start_and_the_newest(workspace, history):
    start = history.begin_run("run", "agent", limits=Limits(max_megabytes=2))
    for number in range(8):
        (workspace / "a").write_bytes(last := random.Random(number).randbytes(500_000))
        newest = history.take("run", f"step {number}")
        thin(history)
    assert 2 <= len(history.checkpoints()) < 6
    go_back(history, start)
    assert picture(workspace) == {}
    go_back(history, newest)
    assert (workspace / "a").read_bytes() == last


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_store_never_restores_wrong_bytes(seed, workspace):
    chance = random.Random(seed)
    contents = {workspace / f"file{number}": chance.randbytes(3000) for number in range(8)}
    with closing(History(str(workspace))) as history:
        for path, content in contents.items():
            path.write_bytes(content)
        start = history.begin_run("run", "agent")
        for path in contents:
            path.unlink()
        history.end_run("run")
    store = store_folder("history.sqlite")
    with closing(sqlite3.connect(store)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with open(store, "r+b") as file:
        raw = file.read()
        file.seek(raw.index(contents[workspace / f"file{seed % 8}"][100:116]))
        file.write(b"damage")
    try:
        with closing(History(str(workspace))) as history:
            complaints = list(go_back(history, start).left.values())
    except StorageError as error:
        complaints = [str(error)]
    assert any("damaged" in each for each in complaints)
    assert all(path.read_bytes() == content for path, content in contents.items() if path.exists())
