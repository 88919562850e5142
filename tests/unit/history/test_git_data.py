"""Git's own files are recorded only once git is quiet, and each change still goes to whoever made it."""

import os
from contextlib import closing

import pytest

from guardfs.base.terms import Operation
from guardfs.core.approval.changes import Change
from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.git.layout import find_repository
from guardfs.history.checkpoints import recorder as recorder_module
from guardfs.history.checkpoints import writes as writes_module
from guardfs.history.checkpoints.commands import Commands
from guardfs.history.checkpoints.git_data import GitData
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Limits
from guardfs.history.checkpoints.observer import WriteObserver
from guardfs.history.checkpoints.recorder import Recorder
from guardfs.history.checkpoints.rewind import plan_rewind, rewind
from guardfs.watch.expected_changes import ExpectedChanges
from tests.unit.history.test_authors import status
from tests.unit.history.test_repositories import shell

GIT = "git -c user.name=n -c user.email=e@example.com"


class Run:
    """Writes as the overlay does. Nothing is recorded until the test says so."""

    def __init__(self, workspace):
        self.workspace, self.expected, commands = str(workspace), ExpectedChanges(), Commands()
        self.recorder = Recorder(self.workspace, "run", print, set, commands, self.expected.is_overwritten)
        self.recorder.begin("agent", find_repository(self.workspace, os.environ["HOME"]), Limits(), lambda *_: None)
        self.observer = WriteObserver([self.recorder], commands, lambda path: False)

    def write(self, path, content, on_overlay=True):
        """Returns whether the write had to wait for a scan."""
        action = Action.TRUNCATE if path.exists() else Action.CREATE
        if waits := self.observer.hear(call := FileCall(action, str(path), status(path), 0, on_overlay=on_overlay)):
            assert self.observer.keep(call) is None
        self.expected.begin(change := Change(Operation.WRITE, str(path)))
        path.write_bytes(content)
        self.expected.end(change)
        return waits

    def rewind(self):
        self.recorder.end()
        with closing(History(self.workspace)) as history:
            return rewind(history, plan_rewind(history, history.find("run"), git=True))


@pytest.fixture
def commits(workspace, monkeypatch):
    """Three commits. The branch is at the first."""
    monkeypatch.setattr(recorder_module.Recorder, "_follow_writes", lambda self: None)
    commit = f"{GIT} commit -q --allow-empty -m"
    shell(
        workspace, f"git init -q --template= -b main; for n in 0 1 2; do {commit} $n; git tag $n; done; git reset -q 0"
    )
    return [(workspace / f".git/refs/tags/{number}").read_bytes() for number in range(3)]


@pytest.mark.parametrize("turns", ["run", "run run", "run person", "run person run"])
def test_a_branch_goes_back_unless_the_person_moved_it_before_the_record(workspace, commits, turns):
    run, branch = Run(workspace), workspace / ".git/refs/heads/main"
    for who in turns.split():
        if who == "run":
            run.write(branch, commits[1])
        else:
            shell(workspace, f"{GIT} update-ref refs/heads/main 2")
    last = branch.read_bytes()

    run.rewind()

    assert branch.read_bytes() == (last if "person" in turns else commits[0])


def test_a_file_in_the_workspace_is_recorded_while_git_is_busy(workspace, commits, monkeypatch):
    monkeypatch.setattr(writes_module, "HEARTBEAT_SECONDS", 1000)
    monkeypatch.setattr(writes_module, "_REPEAT_SECONDS", 0)
    run, branch = Run(workspace), workspace / ".git/refs/heads/new"
    run.write(branch, commits[1])
    run.write(workspace / "notes", b"text", on_overlay=False)

    run.recorder.record_writes(in_new_folders=False)

    assert list(run.recorder._writes.journal.claims) == [str(branch)]
    run.recorder.end()


def test_a_file_that_was_just_recorded_waits_for_a_scan_only_if_somebody_has_changed_it(workspace, commits):
    run, path = Run(workspace), workspace / "notes"
    run.write(path, b"one", on_overlay=False)
    run.recorder.record_writes()
    assert not run.write(path, b"two", on_overlay=False)
    run.recorder.record_writes()
    path.write_bytes(b"own")

    assert run.write(path, b"three", on_overlay=False)
    run.recorder.end()


def test_a_lock_that_has_come_and_gone_causes_no_scan(workspace, commits, monkeypatch):
    run, taken = Run(workspace), []
    run.recorder.before_command("first")
    monkeypatch.setattr(History, "take", lambda history, _, command, __: taken.append(command) or run.recorder.start)
    for name in ("index.lock", "other"):
        run.write(workspace / ".git" / name, b"")
        (workspace / ".git" / name).unlink()
        run.recorder.before_command(f"after {name}")

    assert taken == ["after other"]
    run.recorder.end()


def test_a_rewind_removes_the_runs_lock_and_brings_none_back(workspace, commits):
    (workspace / ".git/HEAD.lock").touch()
    run = Run(workspace)
    (workspace / ".git/HEAD.lock").unlink()
    for name in ("HEAD.lock", "index.lock"):
        run.write(workspace / ".git" / name, b"half")
    (workspace / ".git/HEAD.lock").unlink()

    run.rewind()

    assert list(workspace.glob(".git/*.lock")) == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (".git/worktrees/a/index.lock", "lock"),
        (".git/refs/heads/a/b.lock", "lock"),
        (".git/trees/a/Cargo.lock", None),
        (".git/worktrees/a/yarn.lock", None),
        ("index.lock", None),
        (f".git/objects/ab/{'c' * 38}", "loose"),
        (".git/objects/ab/tmp_obj_R97APp", "draft"),
        (".git/objects/info/alternates", None),
        ("objects/ab", None),
    ],
)
def test_only_gits_own_names_count(name, kind):
    git = GitData(["/w/.git"])
    tests = {"lock": git.is_lock, "loose": git.is_loose, "draft": git.is_draft}
    assert [each for each, test in tests.items() if test(f"/w/{name}")] == ([kind] if kind else [])
