"""What passes with no question must be logged, and no hint can drop a question. No command here is ever run."""

import errno
import os
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest

from guardfs.base.errors import StorageError
from guardfs.base.terms import EXEMPTION
from guardfs.commands.classifier import Classifier
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.changes import ChangeObserver
from guardfs.core.overlay.authorizer import Authorizer
from guardfs.core.overlay.estale_retry import Pauses
from guardfs.core.policy.loading import load_policy
from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import Launch, ProcessTree
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.execgate.gate import ExecGate
from guardfs.execgate.sandbox_view import SandboxView
from guardfs.execgate.verdicts import classify_launch
from guardfs.hints.hints import ProgramHints
from guardfs.hints.question_json import question_json


class Witness:
    """A broker whose person denies everything, and whose log can refuse exemptions."""

    def __init__(self):
        self.broker = Broker("s", partial(question_json, "s", None))
        self.asked, self.passed, self.log_is_full = [], [], False
        self.broker.recorders.append(self._record)
        self.broker.listeners.append(self._deny)

    def _record(self, record):
        if record.event == "asked":
            self.asked.append(record.request.raw_command)
        elif record.answer.approver == EXEMPTION:
            if self.log_is_full:
                raise StorageError("the disk is full")
            self.passed.append(record.request.subject)

    def _deny(self, event):
        if event["event"] == "asked":
            self.broker.deny(event["question"]["id"], "test")


@pytest.fixture
def witness():
    return Witness()


async def verdict_of_gate(witness, workspace, nursery, *argv):
    """The errno that the gate gives a command, with hints that have nothing to say."""
    policy, plan = load_policy([str(workspace)]), MountPlan()
    plan.add(Kind.READ_ONLY, "/")
    plan.add(Kind.SCRATCH, "/scratch")
    view = SandboxView(plan, Sources("", "", str(workspace)))
    classifier = Classifier(policy, view)
    silent = SimpleNamespace(request_for=lambda *_: None, claim_for=lambda *_: None)
    parts = witness.broker, ProcessTree(), nursery, ChangeObserver(), pytest.fail, (), silent, lambda: None
    gate = ExecGate(policy, classifier, view, *parts)
    gate.attach(None)
    launch = Launch(f"/usr/bin/{argv[0]}", argv, str(workspace))
    report = classify_launch(classifier, launch, launch.program)
    return await gate._judge(os.getpid(), identify(os.getpid()).identity, launch, report)


async def test_the_gate_keeps_a_flagged_question_when_a_hint_returns_none(witness, workspace, nursery):
    assert await verdict_of_gate(witness, workspace, nursery, "git", "push", "-f") == errno.EACCES
    assert witness.asked == ["git push -f"]


async def test_an_exempt_command_that_cannot_be_logged_does_not_pass(witness, workspace, nursery):
    command = "rm", "-rf", "/scratch/old"
    assert await verdict_of_gate(witness, workspace, nursery, *command) == 0
    assert (witness.passed, witness.asked) == (["rm -rf /scratch/old"], [])

    witness.log_is_full = True

    assert await verdict_of_gate(witness, workspace, nursery, *command) == errno.EACCES
    assert witness.asked == ["rm -rf /scratch/old"]


async def test_a_reader_whose_pass_cannot_be_logged_is_refused(witness, home, workspace, nursery):
    secret, rules = str(home / "token"), home / "rules.toml"
    rules.write_text('[[path]]\nglob = "~/token"\nread = "deny"\nreaders = ["cat"]\n')
    policy, broker = load_policy([str(workspace)], policy_file=str(rules)), witness.broker
    authorizer = Authorizer(policy, broker, ProcessTree(), Pauses(broker, nursery), ChangeObserver(), ProgramHints())

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as reader:
        witness.log_is_full = True
        with pytest.raises(PermissionError, match="cannot be logged"):
            await authorizer.admit(reader.pid, lambda judge: judge.read([secret]))
        witness.log_is_full = False
        await authorizer.admit(reader.pid, lambda judge: judge.read([secret]))

    assert witness.passed == [secret]
