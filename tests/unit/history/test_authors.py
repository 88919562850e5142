"""Random commands, a person's edits and limits: each remedy restores what it names, and the person's work stays."""

import os
import random
import stat
import threading
from contextlib import closing

import pytest

from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.history.checkpoints.commands import Commands
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Limits
from guardfs.history.checkpoints.observer import WriteObserver
from guardfs.history.checkpoints.recorder import Recorder
from guardfs.history.checkpoints.rewind import plan_rewind, rewind

NAMES = ["a", "b", "~", "src/c", "src/中文", "build/d", "src/build/e", "out/f"]
MIDDLE = b"".join(b"line %d\n" % number for number in range(4))


def status(path):
    return os.lstat(path) if os.path.lexists(path) else None


def contents(workspace):
    return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}


class Run:
    """Changes files as a sandbox does: each call is heard first, and one that would be a question is refused."""

    def __init__(self, workspace, limits, session="run"):
        self.commands, self.command = Commands(), Command()
        self.recorder = Recorder(str(workspace), session, lambda text: None, set, self.commands)
        self.recorder.begin("agent", None, limits, lambda done, total: None)
        self.commands.of = lambda tid: self.command
        self.observer = WriteObserver([self.recorder], self.commands, lambda path: False)

    def start_command(self, line):
        self.recorder.before_command(line)
        self.command = Command(self.command.number + 1, line, is_promised=True, destroys=True)
        return self.command.number

    def call(self, action, path, act, target=None, file_type=0):
        call = FileCall(
            action, str(path), status(path), 0, target and str(target), target and status(target), file_type
        )
        if not (self.observer.hear(call) and self.observer.keep(call)):
            with self.recorder._lock:  # the sandbox would have the file open meanwhile
                act()

    def make_folders(self, path):
        for folder in (each for each in reversed(path.parents) if not each.exists()):
            self.call(Action.CREATE, folder, folder.mkdir, file_type=stat.S_IFDIR)

    def write(self, path, content):
        self.make_folders(path)
        self.call(Action.TRUNCATE if path.exists() else Action.CREATE, path, lambda: path.write_bytes(content))

    def remove(self, path):
        for inner in sorted(path.iterdir()) if path.is_dir() else ():
            self.remove(inner)
        if not (path.is_dir() and any(path.iterdir())):
            self.call(Action.REMOVE, path, path.rmdir if path.is_dir() else path.unlink)

    def move(self, path, target):
        self.make_folders(target)
        self.call(Action.RENAME, path, lambda: path.rename(target), target)


def new_content(chance):
    if chance.random() < 0.3:
        return b"\0" + chance.randbytes(chance.choice([300_000, 1_100_000]))
    return b"first %d\n%b" % (chance.getrandbits(32), MIDDLE)


def random_step(chance, run, workspace):
    path, target = (workspace / name for name in chance.sample(NAMES, 2))
    action = chance.choice(["write", "edit", "edit", "remove", "remove folder", "move", "mode"])
    if action == "write" or not path.exists():
        run.write(path, new_content(chance))
    elif action == "edit":
        run.write(path, b"agent %d\n%b" % (chance.getrandbits(32), path.read_bytes().partition(b"\n")[2]))
    elif action == "mode":
        run.call(Action.SET_MODE, path, lambda: path.chmod(path.stat().st_mode ^ stat.S_IXUSR))
    elif action == "move":
        run.move(path, target)
    else:
        run.remove(path.parent if action == "remove folder" and path.parent != workspace else path)


def follow(workspace, line):
    _, _, name, *options = line.split()
    with closing(History(str(workspace))) as history:
        command = int(options[1]) if options else None
        return rewind(history, plan_rewind(history, history.find(name), command=command))


@pytest.mark.parametrize("seed", range(20))
def test_each_remedy_restores_exactly_what_it_names_and_the_persons_work_stays(seed, workspace):
    chance = random.Random(seed)
    for path in (workspace / name for name in chance.sample(NAMES, 6)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(new_content(chance))
    at_start, steps, persons = contents(workspace), {}, {}
    run = Run(workspace, Limits(max_megabytes=chance.choice([2, 4, 50]), max_file_megabytes=chance.choice([1, 50])))
    for turn in range(5):
        number, before = run.start_command(f"step {turn}"), contents(workspace)
        for _ in range(chance.randint(1, 3)):
            random_step(chance, run, workspace)
        steps[number] = before, contents(workspace)
        run.recorder.record_writes()
        if chance.random() < 0.6:
            path = chance.choice([workspace / f"mine{turn}", *sorted(contents(workspace))])
            with path.open("ab") as file:
                file.write(line := b"person %d\n" % turn)
            persons[line] = path
    run.recorder.end()
    at_end = contents(workspace)

    for number, (before, after) in [*steps.items(), (None, (at_start, at_end))]:
        spans = [(before, after)] if number else steps.values()
        changed = {path for old, new in spans for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
        if (remedy := run.recorder.remedy(number)) is None:
            assert not changed
            continue
        result, now = follow(workspace, remedy.line), contents(workspace)
        assert set(result.left) == set(remedy.left)
        for path in now.keys() | at_end.keys() | changed:
            if path not in changed or str(path) in remedy.left:
                assert now.get(path) == at_end.get(path)
            elif after.get(path) == at_end.get(path) and (number or path not in persons.values()):
                assert now.get(path) == before.get(path)
        for line, path in persons.items():
            if line in at_end.get(path, b"") and number is None:
                assert line in now[path]
        assert follow(workspace, f"guardfs rewind {result.before.id}").left == {}
        assert contents(workspace) == at_end


def test_a_further_step_is_the_runs_even_if_the_first_was_recorded_meanwhile(workspace):
    (path := workspace / ".env").write_bytes(b"real\n")
    run = Run(workspace, Limits())
    run.write(path, b"stand-in, edited\n")
    run.recorder.record_writes()
    path.touch()  # as for a file too fresh for its stamp to be trusted

    assert not run.observer.hear(FileCall(Action.MODIFY, str(path), status(path), 0, is_further_step=True))
    with run.recorder._lock:
        path.write_bytes(b"real, edited\n")
    run.recorder.end()

    assert (follow(workspace, run.recorder.remedy().line).left, path.read_bytes()) == ({}, b"real\n")


def test_emptying_a_build_folder_keeps_its_files_in_a_batch(workspace):
    (workspace / "build").mkdir()
    for number in range(100):
        (workspace / f"build/{number}").write_text(str(number))
    before, run = contents(workspace), Run(workspace, Limits())
    waits, keep = [], run.observer.keep
    run.observer.keep = lambda call: waits.append(call) or keep(call)

    run.remove(workspace / "build")
    run.recorder.end()

    assert len(waits) < 20
    assert (follow(workspace, run.recorder.remedy().line).left, contents(workspace)) == ({}, before)


@pytest.mark.parametrize("exists", [True, False], ids=["emptied", "made"])
def test_a_write_is_the_runs_even_if_a_scan_comes_in_the_middle_of_its_open(workspace, exists):
    path = workspace / "README"
    if exists:
        path.write_bytes(b"first\n")
    run, before = Run(workspace, Limits()), contents(workspace)
    call = FileCall(Action.TRUNCATE if exists else Action.CREATE, str(path), status(path), threading.get_native_id())

    with run.recorder._lock:
        assert not (run.observer.hear(call) and run.observer.keep(call))
        path.write_bytes(b"")
        run.recorder.record_writes()  # the calling thread is running, and /proc shows no descriptor
        path.write_bytes(b"broken\n")
    run.recorder.end()

    assert (follow(workspace, run.recorder.remedy().line).left, contents(workspace)) == ({}, before)


def test_a_file_that_the_run_made_and_deleted_comes_back_if_the_person_had_changed_it(workspace):
    run, path = Run(workspace, Limits()), workspace / "notes"
    run.write(path, b"run\n")
    run.recorder.record_writes()
    path.write_bytes(b"run\nperson\n")
    run.remove(path)
    run.recorder.end()

    with closing(History(str(workspace))) as history:
        rewind(history, plan_rewind(history, history.find("run")))

    assert path.read_bytes() == b"run\nperson\n"
