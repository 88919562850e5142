"""What another process has seen of a workspace counts only while it is still true."""

import os
import signal
from contextlib import closing

import pytest

from guardfs.base.forked import Forked
from guardfs.core.policy.loading import load_policy
from guardfs.history.checkpoints import scanner
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Limits
from guardfs.history.checkpoints.recorder import Recorder
from guardfs.runtime.run.survey import Survey


@pytest.fixture
def history(workspace):
    (workspace / "src").mkdir()
    (workspace / "src/a").write_text("first")
    with closing(History(str(workspace))) as history:
        history.begin_run("earlier", "agent")
        history.end_run("earlier")
        yield history


def surveyed(workspace):
    return Survey(load_policy([str(workspace)]), for_tokens=True, for_checkpoints=True).findings()


def begun(workspace, found, limits=None):
    top = str(workspace)
    recorder = Recorder(top, "run", lambda text: None, dirty=found.dirty[top])
    recorder.begin("agent", None, limits or Limits(), lambda done, total: None, found.scans[top])
    return recorder


def content(history, checkpoint, path):
    return history.read(history.entries.at(str(path), checkpoint.state))


def test_the_guard_looks_at_no_folder_again_and_hears_of_later_changes(workspace, history, monkeypatch):
    (workspace / "src/a").write_text("second")
    found = surveyed(workspace)
    monkeypatch.delattr(scanner.Scanner, "scan_all")

    recorder = begun(workspace, found)
    (workspace / "src/a").write_text("third")
    recorder.end()

    assert content(history, recorder.start, workspace / "src/a") == b"second"
    assert content(history, history.checkpoints()[-1], workspace / "src/a") == b"third"


def test_a_change_after_the_look_is_in_the_first_checkpoint(workspace, history):
    found = surveyed(workspace)
    (workspace / "src/b").write_text("late")

    (recorder := begun(workspace, found)).end()

    assert content(history, recorder.start, workspace / "src/b") == b"late"


def test_another_guards_checkpoint_meanwhile_leaves_the_store_whole(workspace, history):
    (workspace / "src/a").write_text("second")
    found = surveyed(workspace)
    history.begin_run("other", "agent")

    (recorder := begun(workspace, found)).end()

    assert recorder.notices == {}
    assert history.read(history.entries.all_at(recorder.start.state)[f"{workspace}/src/a"]) == b"second"
    assert recorder.start.state == history.find("other").state


def test_a_lower_limit_on_files_counts_at_once(workspace, history):
    (recorder := begun(workspace, surveyed(workspace), Limits()._replace(max_files=1))).end()

    assert recorder.has_failed_to_start
    assert "max_files" in next(iter(recorder.notices))


def test_token_files_from_before_and_after_the_look_are_found(workspace):
    (workspace / "app").mkdir()
    (workspace / ".env").touch()
    files = surveyed(workspace).token_files
    (workspace / "app/.env.local").touch()

    assert not files.is_quiet()
    assert files.take(lambda path: False) == {f"{workspace}/.env", f"{workspace}/app/.env.local"}


@pytest.mark.parametrize("work", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: lambda: 1])
def test_a_process_that_fails_gives_no_result(work, capfd):
    assert Forked(work).result() is None
    assert capfd.readouterr() == ("", "")
