import ctypes
import errno
import os
import queue
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from watchdog.observers import inotify_c

from guardfs.core.policy.loading import load_policy
from guardfs.watch import events
from guardfs.watch import watcher as watcher_module
from guardfs.watch.watcher import Watcher

PATIENCE = 20


class Watching:
    def __init__(self, workspace, policy_file):
        self.escapes, self.warnings = queue.Queue(), []
        self.watcher = Watcher(
            load_policy([str(workspace)], policy_file=policy_file),
            lambda path, operation: self.escapes.put((Path(path), operation)),
            self.warnings.append,
        )
        self.running = True
        self.watcher.start()
        assert self.watcher.surveyed.wait(PATIENCE)

    def next(self):
        return self.escapes.get(timeout=PATIENCE)

    def rest(self):
        if self.running:
            self.running = False
            self.watcher.stop()
        return sorted(self.escapes.queue)


@pytest.fixture
def watch(workspace, scratch, monkeypatch):
    monkeypatch.setattr(watcher_module, "SETTLE_SECONDS", 0.03)
    started = []

    def start(policy="", live=True):
        (scratch / "policy").mkdir(exist_ok=True)
        (scratch / "policy/policy.toml").write_text(policy)
        started.append(watching := Watching(workspace, str(scratch / "policy/policy.toml")))
        if live:  # a second report can only have come through the loop that follows events
            watching.watcher.follow()
            for name in (".zlogin", ".zprofile"):
                (workspace.parent / name).touch()
                assert watching.next() == (workspace.parent / name, "create")
        return watching

    yield start
    for each in started:
        each.rest()


def is_watched(folder):
    descriptions = ""
    for path in Path("/proc/self/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            descriptions += path.read_text()
    return f"ino:{folder.stat().st_ino:x} " in descriptions


def git(folder, *arguments):
    identity = ["-c", "user.name=n", "-c", "user.email=e@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, timeout=30)


def test_each_kind_of_change_is_reported_while_it_runs(watch, home):
    for name in (".bashrc", ".profile", ".zshrc", ".zshenv"):
        (home / name).write_text("old")
    watching = watch()

    (home / ".bashrc").write_text("new")
    assert watching.next() == (home / ".bashrc", "write")
    (home / "draft").write_text("old")
    (home / "draft").rename(home / ".profile")
    assert watching.next() == (home / ".profile", "write")
    (home / ".zshrc").chmod(0o777)
    assert watching.next() == (home / ".zshrc", "metadata")
    (home / ".zshenv").unlink()
    assert watching.next() == (home / ".zshenv", "delete")
    assert (watching.rest(), watching.warnings) == ([], [])


def test_a_path_whose_folders_did_not_exist_is_watched_from_then_on(watch, home):
    watching = watch()
    program = home / ".local/bin/ls"
    program.parent.mkdir(parents=True)
    program.write_text("one")
    assert watching.next() == (program, "create")

    shutil.rmtree(home / ".local")
    assert watching.next() == (program, "delete")
    program.parent.mkdir(parents=True)
    program.write_text("two")
    assert watching.next() == (program, "create")


def test_a_short_run_is_compared_at_its_end(watch, workspace):
    (workspace / ".envrc").write_text("old")
    watching = watch(live=False)
    (workspace / ".envrc").unlink()
    (workspace / ".mcp.json").write_text("{}")
    (workspace / ".vscode").symlink_to("elsewhere")

    assert watching.rest() == [
        (workspace / ".envrc", "delete"),
        (workspace / ".mcp.json", "create"),
        (workspace / ".vscode", "create"),
    ]


def test_a_change_before_the_first_survey_is_reported(workspace, home):
    escapes = []
    watcher = Watcher(load_policy([str(workspace)]), lambda path, _: escapes.append(path), escapes.append)
    threading.Event().wait(0.02)  # file times come from a coarse clock
    (home / ".bashrc").write_text("new")
    watcher.start()
    watcher.stop()

    assert escapes == [str(home / ".bashrc")]


def test_ordinary_work_is_no_escape(watch, workspace, home):
    watching = watch()
    git(workspace, "init", "-q")
    (workspace / "file").write_text("work")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "first")
    git(workspace, "remote", "add", "origin", "https://example.com/repo.git")
    git(workspace, "worktree", "add", "tree")
    git(workspace, "clone", "-q", ".", "copy")
    git(workspace, "gc", "-q")
    (home / ".bash_history").write_text("ls")
    (home / "notes").write_text("the user's own")
    (home / ".bashrc").touch()
    assert watching.next() == (home / ".bashrc", "create")
    shutil.rmtree(workspace / "copy")

    assert watching.rest() == []


@pytest.mark.parametrize("folder", [".", "nested"])
def test_hooks_and_dangerous_settings_of_a_new_repository_are_escapes(watch, workspace, folder):
    watching = watch(live=False)
    git(workspace, "init", "-q", folder)
    git(workspace / folder, "config", "core.fsmonitor", "./run")
    (workspace / folder / ".git/hooks/pre-commit").write_text("run")

    names = [str(path.relative_to(workspace / folder)) for path, _ in watching.rest()]
    assert names == [".git/config", ".git/hooks/pre-commit"]


def test_a_git_folder_is_followed_without_watchdog_even_once_it_is_replaced(watch, workspace, monkeypatch):
    heard, on_any_event = [], events.FolderEvents.on_any_event
    monkeypatch.setattr(events.FolderEvents, "on_any_event", lambda *a: (heard.append(a[1].src_path), on_any_event(*a)))
    git(workspace, "init", "-q")
    watching = watch()

    for name in ("commondir", "hooks/pre-push"):
        git(workspace, "commit", "--allow-empty", "-qm", name)
        (workspace / ".git" / name).write_text("/tmp")
        assert watching.next() == (workspace / ".git" / name, "create")
        (workspace / ".git" / name).unlink()
        assert watching.next() == (workspace / ".git" / name, "delete")
        shutil.rmtree(workspace / ".git/hooks")
        (workspace / ".git/hooks").mkdir()

    assert heard and [path for path in heard if "/.git/" in path] == []


def test_listed_folders_and_the_users_rules_are_watched(watch, home, workspace):
    (home / "papers/deep").mkdir(parents=True)
    (workspace / "refs").mkdir()
    watching = watch('[watch]\nfolders = ["~/papers"]\n[[path]]\nglob = ["refs/**"]\nwrite = "deny"')

    for path in (home / "papers/deep/新", workspace / "refs/a"):
        path.touch()
        assert watching.next() == (path, "create")


def test_the_home_is_not_watched_throughout(watch, home):
    for number in range(50):
        (home / f"documents/{number}").mkdir(parents=True)
    watch('[[path]]\nglob = ["~/**/*.pem"]\nwrite = "deny"')

    assert is_watched(home)
    assert not is_watched(home / "documents")


@pytest.mark.parametrize("own", [True, False], ids=["this guard", "another guard"])
async def test_approved_changes_and_their_undoing_are_no_escapes(watch, new_run, home, own):
    (home / ".profile").write_text("old")
    (home / ".ssh").mkdir()
    (home / ".ssh/config").write_text("old")
    watching = watch()
    run = new_run(observers=[watching.watcher.expected] if own else [])

    await run.write(home / ".profile", b"approved")
    await run.write(home / ".zshrc", b"approved")
    await run.rename(home / ".ssh", home / "ssh-old")
    (home / ".bashrc").touch()
    assert watching.next() == (home / ".bashrc", "create")

    assert run.undo().refusals == []
    (home / ".bash_login").touch()
    assert watching.next() == (home / ".bash_login", "create")
    assert watching.rest() == []


async def test_a_later_edit_of_an_approved_file_is_an_escape(watch, new_run, home):
    watching = watch(live=False)
    await new_run(observers=[watching.watcher.expected]).write(home / ".profile", b"approved")
    (home / ".profile").write_text("not approved")

    assert watching.rest() == [(home / ".profile", "create")]


def test_an_overflow_is_announced_and_loses_nothing(watch, home, monkeypatch, caplog):
    flooded, read = threading.Event(), inotify_c.InotifyFD._read_event_buffer
    monkeypatch.setattr(
        inotify_c.InotifyFD, "_read_event_buffer", lambda *a, **k: flooded.wait(PATIENCE) and read(*a, **k)
    )
    flooded.set()
    watching = watch()
    flooded.clear()
    (home / ".zshrc").touch()  # ends the read that has already begun
    assert watching.next() == (home / ".zshrc", "create")
    for name in "ab":
        (home / name).touch()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 10):
        os.utime(home / "ab"[number % 2])
    (home / ".bashrc").touch()
    flooded.set()

    assert watching.next() == (home / ".bashrc", "create")
    assert ["overflowed" in warning for warning in watching.warnings] == [True]
    assert caplog.records == []


def test_folders_past_the_cap_cost_no_thread_and_are_rescanned(watch, home, monkeypatch):
    monkeypatch.setattr(events, "MAX_WATCHES", 10)
    monkeypatch.setattr(watcher_module, "RESCAN_SECONDS", 0.05)
    for number in range(50):
        (home / f"papers/{number}/deep").mkdir(parents=True)
    before = threading.active_count()
    watching = watch('[watch]\nfolders = ["~/papers"]')

    (home / "papers/7/deep/new").touch()
    assert watching.next() == (home / "papers/7/deep/new", "create")
    assert threading.active_count() - before < 20
    assert watching.warnings == []


def test_a_busy_folder_is_rescanned_instead_of_heard(watch, workspace, monkeypatch):
    monkeypatch.setattr(watcher_module, "RESCAN_SECONDS", 0.3)
    monkeypatch.setattr(events, "_BUSY_EVENTS", 2)
    watching = watch()
    deadline = time.monotonic() + PATIENCE
    while is_watched(workspace):
        assert time.monotonic() < deadline
        for number in range(10):  # the kernel merges equal events that follow each other
            (workspace / f"{number}.log").touch()

    (workspace / ".envrc").touch()
    assert watching.next() == (workspace / ".envrc", "create")


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: path.rename(path.with_name("old"))])
def test_a_folder_that_is_replaced_at_once_stays_watched(watch, home, remove):
    (home / ".local/bin").mkdir(parents=True)
    watching = watch()
    remove(home / ".local/bin")
    (home / ".local/bin").mkdir()
    (home / ".bashrc").touch()
    assert (home / ".bashrc", "create") in iter(watching.next, None)

    (home / ".local/bin/ls").touch()
    assert (home / ".local/bin/ls", "create") in iter(watching.next, None)


@pytest.mark.parametrize(("call", "code"), [("inotify_add_watch", errno.ENOSPC), ("inotify_init", errno.EMFILE)])
def test_without_inotify_it_says_so_and_rescans(watch, monkeypatch, call, code):
    def run_out(*arguments):
        ctypes.set_errno(code)
        return -1

    monkeypatch.setattr(inotify_c, call, run_out)
    monkeypatch.setattr(watcher_module, "RESCAN_SECONDS", 0.05)

    assert ["max_user_watches" in warning for warning in watch().warnings] == [True]
