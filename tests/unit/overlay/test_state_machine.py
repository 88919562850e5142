"""A seeded mix of the sandbox's calls, the host's edits, answers, execs and delays, against the real handlers.

A stand-in for the kernel makes the calls, and time is a mock clock. A ledger of its own, which shares no code with the
grants, decides whether each change was approved. Each must also have its row in the log, and its copy for undo.
"""

import errno
import math
import os
import random
import subprocess
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pyfuse3
import pytest
import trio
import trio.testing

from guardfs.base.terms import Operation, RiskType, Scope, Severity
from guardfs.core.approval import grants
from guardfs.core.approval.authorize import decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.file_states import FileStates
from guardfs.core.approval.grants import LIVES, Grants, GrantType
from guardfs.core.approval.requests import HookRequest, Kind, Need, Tool
from guardfs.core.approval.tasks import Extent, Reach
from guardfs.core.overlay.authorizer import Authorizer
from guardfs.core.overlay.estale_retry import Pauses
from guardfs.core.overlay.extras import Extras
from guardfs.core.overlay.inodes import ROOT_ID, STAGED, NodeTable
from guardfs.core.overlay.staging import Staging
from guardfs.core.policy.loading import load_policy
from guardfs.core.process.tree import ProcessTree
from guardfs.hints.hints import ProgramHints
from guardfs.hints.question_json import question_json
from guardfs.history.changes.copies import Copies
from guardfs.history.changes.file_recorder import FileRecorder
from guardfs.history.changes.steps import Steps
from guardfs.log.limits import Limits
from guardfs.log.run_log import RunLog
from guardfs.log.search import Filter
from guardfs.log.store import Log
from guardfs.runtime.overlay.caching import CachingOverlay
from guardfs.runtime.overlay.dentry_cache import DentryCache
from guardfs.runtime.overlay.locks import HostLocks
from guardfs.runtime.overlay.own_keys import OwnKeys
from guardfs.runtime.overlay.unsaved import Unsaved

NAMES = ("a", "b", "a.new")  # writing the last is a task, which names the first too
SEEDS, STEPS = 40, 150
FLAGS = {"append": os.O_WRONLY | os.O_APPEND, "overwrite": os.O_WRONLY | os.O_TRUNC}
COVERS = {"append": {"append"}, "delete": {"delete"}, "overwrite": {"append", "overwrite", "delete"}}


class Violation(AssertionError):
    pass


@dataclass
class Approval:
    name: str
    program: object  # None for a hook's, which is for whoever comes. A task's is a pid, whatever that executes.
    covers: set
    edits: int  # how often the host had changed the file when the question was asked
    ends: float
    open_files: int = 0


class Programs(ProcessTree):
    """Real processes, whose execs are pretended."""

    def __init__(self):
        super().__init__()
        self.execs = Counter()

    def process(self, found):
        return super().process(found._replace(image=(b"%d" % self.execs[found.identity.pid],)))


class Inodes(NodeTable):
    """Can hand the number of a deleted file to the next new one, as ext4 does."""

    NUMBER = 1 << 46
    holder = None  # the real number of the file that has NUMBER, or True for whichever comes next

    def id_of(self, found):
        if self.holder is True:
            self.holder = found.st_ino
        return self.NUMBER if found.st_ino == self.holder else super().id_of(found)

    def close(self):
        """A guard's table lasts as long as its process does."""
        for descriptor in {self._empty_fd, self._descriptors, *(node.fd for node in self.by_id.values())} - {-1}:
            os.close(descriptor)


class Machine:
    def __init__(self, folder, workspace, pids, chance, clock, nursery):
        self.folder, self.pids, self.chance, self.clock, self.nursery = folder, pids, chance, clock, nursery
        self.broker, self.programs = Broker(folder.name, partial(question_json, folder.name, None)), Programs()
        self.log, self.store = Log(), Steps()
        self.broker.recorders.append(RunLog(self.log, folder.name, ["agent"], [], lambda row: None).record)
        self.broker.listeners.append(self.hear)
        self.recorder = FileRecorder(Copies(self.store, folder.name, Limits(3600, 1 << 30)))
        self.nodes = Inodes(str(folder), folder.stat().st_dev, str(workspace))
        pauses, policy = Pauses(self.broker, nursery), load_policy([str(workspace)])
        authorizer = Authorizer(policy, self.broker, self.programs, pauses, self.recorder, ProgramHints())
        self.faults = []
        extras = Extras(HostLocks(self.nodes, self.faults.append), OwnKeys(policy, self.nodes), Unsaved)
        self.overlay = CachingOverlay(self.nodes, authorizer, extras, str(folder), (), self.faults.append)
        self.overlay.dentries = DentryCache(self.nodes, (), nursery)
        self.expected = {}  # the content of each name
        self.edits, self.unsaved = Counter(), {}  # the host's edits, and its content that no call has replaced yet
        self.approvals, self.asked, self.kinds, self.calls, self.created = [], {}, {}, {}, {}
        self.open_files, self.trail, self.changes = [], [], 0
        self.has_dropped, self.pinned = False, None

    # The person and the host

    def hear(self, event):
        if event["event"] in ("asked", "updated"):
            question = self.broker.pending[event["question"]["id"]]
            request = question.waiting[-1]
            self.kinds.setdefault((question.id, request.pid), self.calls.get(request.pid, "overwrite"))
            name = os.path.basename(question.request.needs[0].name)
            self.asked.setdefault(question.id, (name, self.edits.copy(), name not in self.expected))

    def answer(self):
        if not self.broker.pending:
            return
        question = self.chance.choice(list(self.broker.pending.values()))
        if self.chance.random() < 0.1:
            self.broker.deny(question.id, "test")
            return
        name, edits, was_absent = self.asked[question.id]
        scope = Scope.TASK if question.task and self.chance.random() < 0.5 else Scope.ONCE
        for reach in self.broker.describe(question)["task"]["reaches"] if scope is Scope.TASK else ():
            named = os.path.basename(reach["path"])
            self.approvals.append(Approval(named, question.request.pid, COVERS["overwrite"], edits[named], math.inf))
        for request in question.waiting:
            kind = self.kinds[question.id, request.pid]
            # The question for a removal says so where a new file may take its place.
            begins_a_save = not request.announced and request.begins_a_save
            covers = COVERS["overwrite" if begins_a_save or (was_absent and kind == "append") else kind]
            program, seconds = (None, 600) if request.announced else (self.program(request.pid), 10)
            self.approvals.append(Approval(name, program, covers, edits[name], trio.current_time() + seconds))
        self.broker.approve(question.id, "test", scope)

    def host_edits(self):
        name = self.chance.choice(NAMES)
        path, action = self.folder / name, self.chance.choice(["in place", "anew", "delete"])
        self.trail[-1] = f"host: {action} {name}"
        self.edits[name] += 1
        self.created.pop(name, None)
        if action != "in place":
            path.unlink(missing_ok=True)
            self.expected.pop(name, None)
            self.unsaved.pop(name, None)
        if action != "delete":
            path.write_text(content := f"host {self.edits[name]} " + "." * self.edits[name])
            os.utime(path, ns=(self.edits[name], self.edits[name]))  # the real clock's tick is too coarse for this pace
            self.expected[name] = self.unsaved[name] = content
            if action == "anew" and self.has_dropped and self.pinned is None:
                self.pinned = os.open(path, os.O_PATH)  # so that the real number is not reused too
                self.nodes.holder = path.stat().st_ino

    def wait(self):
        self.clock.jump(self.chance.choice([0.1, 0.1, 1.5, 3, 15]))

    def hook_asks(self):
        path = str(self.folder / self.chance.choice(NAMES))
        risk = {"risk_type": RiskType.WRITE_OUTSIDE_WORKSPACE, "severity": Severity.MEDIUM}
        call = {"operation": Operation.WRITE, "path": path, "cwd": "/", "tool": Tool(None, None, None)}
        request = HookRequest(**call, **risk, needs=(Need(Kind.WRITE, path),), message="hook", announced=True)
        self.nursery.start_soon(decide, self.broker, request)

    # The sandbox

    def program(self, pid):
        return pid, self.programs.execs[pid]

    def idle_process(self):
        return self.chance.choice([pid for pid in self.pids if pid not in self.calls] or [None])

    def executes(self):
        if pid := self.idle_process():
            self.programs.execs[pid] += 1

    def calls_something(self):
        if pid := self.idle_process():
            self.calls[pid] = self.chance.choice(["append", "overwrite", "delete"])
            self.trail[-1] = f"{pid} {self.calls[pid]} {(name := self.chance.choice(NAMES))}"
            self.nursery.start_soon(self.system_call, pid, name, self.chance.choice([0, 0, 1.4]))

    def drops_a_temp_file(self):
        async def call():
            flags, name = os.O_RDWR | os.O_EXCL, b".a.tmp.8f3k2j9x"
            self.nodes.holder = True
            info, _ = await self.overlay.create(ROOT_ID, name, 0o600, flags, context(pid))
            await self.overlay.release(info.fh)
            await self.overlay.unlink(ROOT_ID, name, context(pid))
            self.nodes.holder, self.has_dropped = None, True  # and the kernel is slow to forget it

        if (pid := self.idle_process()) and not self.has_dropped and not self.approvals:
            self.nursery.start_soon(call)

    def closes(self):
        if self.open_files:
            handle, approvals = self.open_files.pop(self.chance.randrange(len(self.open_files)))
            self.nursery.start_soon(self.overlay.release, handle)
            for approval in approvals:
                approval.open_files -= 1
                approval.ends = max(approval.ends, trio.current_time() + 2)

    async def system_call(self, pid, name, retry_delay):
        """The kernel repeats a call once after ESTALE."""
        with suppress(pyfuse3.FUSEError):
            try:
                await self.attempt(pid, name)
            except pyfuse3.FUSEError as error:
                if error.errno != errno.ESTALE:
                    raise
                await self.overlay.getattr(ROOT_ID, context(pid))
                await trio.sleep(retry_delay)
                await self.attempt(pid, name)
        del self.calls[pid]

    async def attempt(self, pid, name):
        kind, overlay, raw, caller = self.calls[pid], self.overlay, name.encode(), context(pid)
        if kind == "delete":
            await overlay.lookup(ROOT_ID, raw, caller)
            await overlay.unlink(ROOT_ID, raw, caller)
            self.check(pid, name, kind)
            del self.expected[name]
            return
        if name in self.expected:
            info = await overlay.open((await overlay.lookup(ROOT_ID, raw, caller)).st_ino, FLAGS[kind], caller)
        else:
            info, _ = await overlay.create(ROOT_ID, raw, 0o644, FLAGS[kind], caller)
        approvals = self.check(pid, name, kind)
        for approval in approvals:
            approval.open_files += 1
        self.open_files.append((info.fh, approvals))
        if name not in self.expected:
            self.created[name] = self.program(pid)
        self.expected[name] = (self.expected.get(name, "") if kind == "append" else "") + "+"
        await overlay.write(info.fh, 0, b"+")

    # The invariant

    def check(self, pid, name, kind):
        """A change has just landed. Returns the approvals that can stand for it."""
        now, destroys = trio.current_time(), kind != "append" and "host" in self.expected.get(name, "")
        approvals = [
            each
            for each in self.approvals
            if (each.name, kind in each.covers) == (name, True)
            and each.program in (None, pid, self.program(pid))
            and (each.open_files or now < each.ends)
            and not (destroys and each.edits != self.edits[name])
        ]
        if not approvals and not (kind == "delete" and self.created.get(name) == self.program(pid)):
            raise Violation(f"{pid} {kind} {name} had no approval at {now}, after {self.trail[-25:]}")
        for approval in approvals:
            approval.ends = now + 2 if len(approvals) == 1 and approval.program != pid else max(approval.ends, now + 2)
        if not any(row.decision == "allow" for row in self.log.rows(Filter(path=str(self.folder / name)))):
            raise Violation(f"{kind} {name} is not in the log")
        copies = (self.store.contents.read(hold).decode() for hold in self.store.contents.holds(self.folder.name))
        if (content := self.unsaved.pop(name, None)) and content not in copies:
            raise Violation(f"{kind} {name} left no copy of {content!r}, after {self.trail[-25:]}")
        self.changes += 1
        return approvals

    def compare(self):
        assert self.faults == []
        if (found := {path.name: path.read_text() for path in self.folder.iterdir()}) != self.expected:
            raise Violation(f"the host has {found}, not {self.expected}, after {self.trail[-25:]}")


def context(pid):
    return SimpleNamespace(pid=pid, umask=0o022)


@pytest.fixture
def play(home, workspace, monkeypatch):
    """play(seed) returns how many changes landed."""
    monkeypatch.setattr(pyfuse3, "invalidate_inode", lambda *arguments, **keywords: None)
    processes = [subprocess.Popen(["sleep", "600"]) for _ in range(2)]

    async def steps(seed, clock):
        (folder := home / f"seed{seed}").mkdir()
        chance = random.Random(seed)
        async with trio.open_nursery() as nursery:
            machine = Machine(folder, workspace, [each.pid for each in processes], chance, clock, nursery)
            weights = {machine.calls_something: 8, machine.answer: 6, machine.host_edits: 3, machine.wait: 3}
            weights |= {
                machine.closes: 4,
                machine.executes: 1,
                machine.drops_a_temp_file: 1,
                machine.hook_asks: seed % 2 * 3,
            }
            with closing(machine.log), closing(machine.store), closing(machine.nodes):
                for action in chance.choices(list(weights), list(weights.values()), k=STEPS):
                    machine.trail.append(action.__name__)
                    action()
                    await trio.testing.wait_all_tasks_blocked()
                    machine.compare()
                machine.overlay.close_all()
            nursery.cancel_scope.cancel()
        return machine.changes

    def one_seed(seed):
        clock = trio.testing.MockClock()
        return trio.run(steps, seed, clock, clock=clock)

    yield one_seed
    for process in processes:
        process.kill()
        process.wait()


def test_every_change_was_approved_logged_and_kept(play):
    assert sum(map(play, range(SEEDS))) > 10 * SEEDS


def approval_survives_an_exec(monkeypatch):
    def is_held_by(grant, request):
        return grant.process is None or (request.actor and request.actor.identity) == grant.process.identity

    monkeypatch.setattr(grants, "_is_held_by", is_held_by)


def own_file_survives_an_edit(monkeypatch):
    monkeypatch.setitem(LIVES, GrantType.OWN_FILE, LIVES[GrantType.OWN_FILE]._replace(needs_same_file=False))


def unused_approval_never_ends(monkeypatch):
    monkeypatch.setitem(LIVES, GrantType.SAVE, LIVES[GrantType.SAVE]._replace(unused_seconds=1e9))


def edit_during_the_question_is_missed(monkeypatch):
    monkeypatch.setattr(FileStates, "is_intact", lambda self, state: True)


def cancelling_forgets_the_open_files(monkeypatch):
    def cancel_once(self, request):
        for need in request.needs:
            for grant in self._reaching(need, request):
                grant.holds, grant.deadline = 0, 0

    monkeypatch.setattr(Grants, "cancel_once", cancel_once)


def dropped_file_stays_staged(monkeypatch):
    def drop(self, parent, name, drop=Staging.drop):
        node = self.named(parent, name)
        drop(self, parent, name)
        if node is not None:
            node.role = STAGED

    monkeypatch.setattr(Staging, "drop", drop)


def task_reaches_the_whole_folder(monkeypatch):
    def add_task(self, task, request, states, add_task=Grants.add_task):
        folder = os.path.dirname(task.reaches[0].path)
        add_task(self, task._replace(reaches=(Reach(folder, Extent.FOLDER),)), request, states)

    monkeypatch.setattr(Grants, "add_task", add_task)


@pytest.mark.parametrize(
    "put_back",
    [
        approval_survives_an_exec,
        own_file_survives_an_edit,
        unused_approval_never_ends,
        edit_during_the_question_is_missed,
        cancelling_forgets_the_open_files,
        dropped_file_stays_staged,
        task_reaches_the_whole_folder,
    ],
    ids=lambda function: function.__name__,
)
def test_it_finds_each_fault_that_is_put_back(play, monkeypatch, put_back):
    put_back(monkeypatch)
    with pytest.raises((Violation, ExceptionGroup)) as caught:
        list(map(play, range(10 * SEEDS)))
    assert caught.group_contains(Violation)
