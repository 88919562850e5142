"""Pauses a flagged program as it starts.

Waking a thread costs more than most verdicts do. So the listener's own thread lets a program go on if no rule knows
it and nothing must be waited for. The gate's thread lets the other harmless ones go on. The rest reach the event loop.
"""

import errno
import os
import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import trio

from guardfs.base.language import tr
from guardfs.base.terms import RiskType, Severity, Verdict
from guardfs.base.text import printable
from guardfs.commands.agent_line import agent_line
from guardfs.commands.classifier import Classifier
from guardfs.commands.programs import program_name
from guardfs.commands.report import Finding, Report
from guardfs.core.approval.authorize import RefusedError, decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.changes import ChangeObserver
from guardfs.core.approval.exemptions import Claim, reason_for, reason_for_removal, reason_for_step, record_exemption
from guardfs.core.approval.requests import CommandRequest, Request
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.birth_times import CommandStarts, holds_nothing_older
from guardfs.core.process.procfs import Identity, identify
from guardfs.core.process.tree import Actor, Launch, ProcessTree
from guardfs.core.syscalls.call_reader import CallReader, pid_of
from guardfs.core.syscalls.seccomp import Listener, Notification
from guardfs.core.syscalls.workers import Worker
from guardfs.execgate.agent_commands import AgentCommands
from guardfs.execgate.drafted import stays_in_draft
from guardfs.execgate.requests import command_request
from guardfs.execgate.sandbox_view import SandboxView
from guardfs.execgate.verdicts import (
    classify_launch,
    destroyed_on_host,
    needs_classifier,
    own_step,
    removed_outside,
    variables_read_by,
)

_GO_ON = 0
_PRIVILEGE_RULE = "privilege"


class Checkpoints(Protocol):
    """The history of one workspace, which is told of each command before it starts."""

    def is_due(self) -> bool: ...
    def is_surely_not_due(self) -> bool: ...
    def holds(self, path: str) -> bool: ...
    def holds_own_work(self, path: str) -> bool: ...
    def is_excused(self, path: str) -> bool: ...
    def before_command(self, command: str) -> None: ...
    def note_command(self, command: str) -> None: ...
    def note_process(self, pid: int, command: str) -> None: ...


class TaskDetector(Protocol):
    """Guesses what a program will do. The first two methods are called for each exec, so they must be quick."""

    def note_start(self, pid: int, launch: Launch) -> None: ...
    def may_have_task(self, launch: Launch) -> bool: ...
    def request_for(self, launch: Launch, actor: Actor, request: CommandRequest | None) -> Request | None: ...
    def claim_for(self, finding: Finding, launch: Launch, actor: Actor, run_began: int) -> Claim | None: ...


@dataclass
class ExecGate:
    """Classifies each paused exec, and answers it: go on, or fail with an errno."""

    policy: Policy
    classifier: Classifier
    view: SandboxView
    broker: Broker
    processes: ProcessTree
    nursery: trio.Nursery
    observer: ChangeObserver
    report_fault: Callable[[str], None]
    checkpoints: Sequence[Checkpoints]
    detector: TaskDetector
    catch_up: Callable[[], None]  # returns once the sandbox sees all that the host has changed
    is_caught_up: Callable[[], bool] = lambda: False  # never waits

    def attach(self, listener: Listener) -> None:
        self._listener = listener
        self._starts = CommandStarts(self.processes)
        self._commands = AgentCommands(self.processes)
        self._loop = trio.lowlevel.current_trio_token()
        self._reader = CallReader()
        self._screening, self._checkpointing = Worker("exec gate"), Worker("checkpoints before commands")

    def screen(self, notification: Notification) -> None:
        """For the listener's thread, which never waits for the overlay or a checkpoint."""
        self._refuse_on_error(self._screen_here_if_quick, notification)

    def _screen_here_if_quick(self, notification: Notification) -> None:
        # Only this thread gives the gate's thread work, so the two never screen at once.
        if not (self._screening.is_idle and self.is_caught_up() and self._screen_if_unknown(notification)):
            self._screening.submit(partial(self._refuse_on_error, self._screen, notification))

    def _screen_if_unknown(self, notification: Notification) -> bool:
        """Deals with a program that no rule knows. False leaves the call to the gate's thread."""
        try:
            launch, pid = self._reader.read(notification), pid_of(notification.tid)
            real_program, failure = self.view.find_program(launch.program)
        except OSError:
            return False
        if needs_classifier(self.classifier, launch, real_program) or self.detector.may_have_task(launch):
            return False
        if failure:
            self._listener.answer(notification, _GO_ON)
            return True
        can_tell_later = self._commands.is_new_child(pid) and self._is_surely_not_due()
        is_command = not can_tell_later and self.checkpoints and self._commands.is_command(pid, launch)
        if is_command and not self._is_surely_not_due():
            self._take_checkpoints_later(notification, pid, launch, Report())
            return True
        self.detector.note_start(pid, launch)
        self._starts.note_launch(pid, launch)
        self._listener.answer(notification, _GO_ON)
        # The rest matters only once the program changes a file or starts another, for which it needs this thread.
        # So one that is gone already has done neither.
        self._starts.note_time(pid)
        if is_command or (can_tell_later and self.checkpoints and self._commands.began_command(pid, launch)):
            self._note_command(pid, launch)
        return True

    def _refuse_on_error(self, step: Callable[..., None], notification: Notification, *arguments: object) -> None:
        try:
            step(notification, *arguments)
        except Exception as error:
            self._listener.answer(notification, errno.EACCES)
            self._on_loop(self._report, error)

    def _screen(self, notification: Notification) -> None:
        self.catch_up()
        reader = self._reader
        try:
            launch, pid = reader.read(notification), pid_of(notification.tid)
            real_program, failure = self.view.find_program(launch.program)
            if names := variables_read_by(self.classifier, launch, real_program):
                launch = launch._replace(variables=reader.variables(notification, names))
        except PermissionError as error:
            self._judge_on_loop(notification, self._refuse_unread, notification.tid, error)
            return
        except OSError as error:
            self._listener.answer(notification, error.errno or errno.EACCES)
            return
        report = classify_launch(self.classifier, launch, real_program)
        if not failure and self.checkpoints and self._commands.is_command(pid, launch, bool(report.findings)):
            if report.findings or not self._is_surely_not_due():
                self._take_checkpoints_later(notification, pid, launch, report)
                return
            self._note_command(pid, launch)
        self._pass_or_judge(notification, pid, launch, report, failure)

    def _is_surely_not_due(self) -> bool:
        """Whether a harmless command needs no checkpoint, as far as that is known without waiting."""
        for checkpoints in self.checkpoints:
            if not self._checkpointing.is_idle or not checkpoints.is_surely_not_due():
                return False
        return True

    def _note_command(self, pid: int, launch: Launch) -> None:
        line = agent_line(launch.argv)
        for checkpoints in self.checkpoints:
            checkpoints.note_command(line)
        self.checkpoints[0].note_process(pid, line)

    def _note_start(self, pid: int, launch: Launch) -> None:
        self._starts.note_launch(pid, launch)
        self._starts.note_time(pid)

    def _pass_or_judge(
        self, notification: Notification, pid: int, launch: Launch, report: Report, failure: int | None = None
    ) -> None:
        if not failure:
            self.detector.note_start(pid, launch)
        if not report.findings and (failure or not self.detector.may_have_task(launch)):
            if not failure:
                self._note_start(pid, launch)
            self._listener.answer(notification, _GO_ON)
        elif failure and self._shares_sandbox_mounts(notification.tid):
            # A search along PATH. Were the call to go on, a file that appeared meanwhile would run unjudged.
            self._listener.answer(notification, failure)
        elif found := identify(pid):
            self._judge_on_loop(notification, self._judge, notification.tid, found.identity, launch, report)
        else:
            self._listener.answer(notification, errno.ESRCH)

    def _take_checkpoints_later(self, notification: Notification, pid: int, launch: Launch, report: Report) -> None:
        arguments = notification, pid, launch, report
        self._checkpointing.submit(partial(self._refuse_on_error, self._take_checkpoints, *arguments))

    def _take_checkpoints(self, notification: Notification, pid: int, launch: Launch, report: Report) -> None:
        """Records the command while its program still waits, because a quick one would be gone afterwards."""
        line = agent_line(launch.argv)
        for checkpoints in self.checkpoints:
            if report.findings or checkpoints.is_due():
                checkpoints.before_command(line)
            else:
                checkpoints.note_command(line)
        self.checkpoints[0].note_process(pid, line)  # they share one table of commands
        self._pass_or_judge(notification, pid, launch, report)

    def _shares_sandbox_mounts(self, tid: int) -> bool:
        """Whether the thread has the sandbox's mounts. In a nested sandbox it has others."""
        try:
            return os.readlink(f"/proc/{tid}/ns/mnt") == os.readlink(f"/proc/{self.view.init_pid}/ns/mnt")
        except OSError:
            return False

    def _on_loop(self, function: Callable[..., None], *arguments: object) -> None:
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(function, *arguments)

    def _judge_on_loop(
        self, notification: Notification, judge: Callable[..., Awaitable[int]], *arguments: object
    ) -> None:
        """Runs `judge` on the event loop, and answers the call with its errno. A failure refuses the call."""

        async def respond() -> None:
            code = errno.EACCES
            try:
                code = await judge(*arguments)
            except Exception as error:
                self._report(error)
            finally:
                self._listener.answer(notification, code)

        def start() -> None:
            with suppress(RuntimeError):  # the guard is ending, and the sandbox with it
                self.nursery.start_soon(respond)

        self._on_loop(start)

    def _report(self, error: Exception) -> None:
        self.report_fault(tr("The exec gate failed, and refused a command: {cause}", cause=repr(error)))

    async def _refuse_unread(self, tid: int, error: OSError) -> int:
        reason = tr(
            "the exec gate cannot read this command ({cause}). Use --no-exec-gate to run it", cause=error.strerror
        )
        actor = self.processes.actor(tid)
        risk_type, severity = RiskType.UNPARSED_COMMAND, Severity.MEDIUM
        return await self._decide(
            CommandRequest(needs=(), actor=actor, risk_type=risk_type, severity=severity, denial=reason)
        )

    async def _judge(self, tid: int, identity: Identity, launch: Launch, report: Report) -> int:
        """Drops the exempt findings and asks about the rest. Returns the call's errno, or 0."""
        actor = self.processes.actor(tid)
        reasons = await trio.to_thread.run_sync(self._exemptions, report, launch, actor, abandon_on_cancel=True)
        if actor.identity != identity:
            return errno.ESRCH
        report = self._without_exempt(report, reasons, launch, actor)
        flagged = self._request(report, launch, actor) if report.findings else None
        request: Request | None = flagged
        if self.broker.enabled:
            widen = partial(self.detector.request_for, launch, actor, flagged)
            # A hint never drops a question.
            request = await trio.to_thread.run_sync(widen, abandon_on_cancel=True) or flagged
        code = await self._decide(request) if request else _GO_ON
        if code == _GO_ON:
            self._note_start(identity.pid, launch)
        return code

    def _exemptions(self, report: Report, launch: Launch, actor: Actor) -> dict[Finding, str]:
        """The findings that need no question, each with the reason."""
        began = self._starts.of_command(actor.lineage)
        step = own_step(launch, actor.lineage[1], self.view) if report.findings and actor.lineage[1:] else None
        if step and (reason := reason_for_step(step, actor.lineage, self.policy, began)):
            return dict.fromkeys(report.findings, reason)
        reasons = {}
        for finding in report.findings:
            if stays_in_draft(finding, self.view.plan):
                reasons[finding] = tr("its whole effect stays in the draft")
                continue
            if finding.verdict is not Verdict.ASK or finding.risk_type is RiskType.PROJECT_RULE:
                continue
            reason = reason_for_removal(destroyed_on_host(finding, launch, self.view), began)
            if not reason and (claim := self.detector.claim_for(finding, launch, actor, self.view.began)):
                reason = reason_for(claim, self.policy, self._is_recorded, self._needs_no_copy, self._is_runs_own)
            if reason:
                reasons[finding] = reason
        return reasons

    def _is_recorded(self, path: str) -> bool:
        """Whether a checkpoint holds all that lies at a path now. It blocks while a fresh one is taken."""
        return any(checkpoints.holds(path) for checkpoints in self.checkpoints)

    def _is_runs_own(self, path: str) -> bool:
        is_new = holds_nothing_older([path], self.view.began)
        return is_new and any(checkpoints.holds_own_work(path) for checkpoints in self.checkpoints)

    def _needs_no_copy(self, cache: str) -> bool:
        """Whether a folder was a cache before the run could plant a sign, or holds only what was made since."""
        was_cache = any(checkpoints.is_excused(cache) for checkpoints in self.checkpoints)
        return was_cache or holds_nothing_older([cache], self.view.began)

    def _without_exempt(self, report: Report, reasons: dict[Finding, str], launch: Launch, actor: Actor) -> Report:
        """Logs each exempt finding. One that cannot be logged stays in the report."""

        def passes(finding: Finding) -> bool:
            request = command_request(Report((finding,)), _command_line(launch), launch.cwd, actor)
            return record_exemption(self.broker, request, reasons[finding])

        return Report(tuple(each for each in report.findings if each not in reasons or not passes(each)))

    def _request(self, report: Report, launch: Launch, actor: Actor) -> CommandRequest:
        request = command_request(report, _command_line(launch), launch.cwd, actor)
        notes, real_program = request.notes, self.view.real_path(launch.program)
        if request.details["tool"] == program_name(real_program) != program_name(launch.argv[0]):
            notes += (tr("The file that would run is {path}.", path=printable(real_program)),)
        removes = removed_outside(report, self.policy, self.view)
        for path in removes:
            notes += (tr("Approving also lets it delete {path}, outside the workspace.", path=printable(path)),)
        plan = self.view.plan
        discards = tuple(path for path in request.discards if plan.shows_host(path) and not plan.layer_at(path))
        return replace(request, notes=notes, discards=discards, removes=removes, denial=_denial(report, request))

    async def _decide(self, request: Request) -> int:
        answer = await decide(self.broker, request, keep=self._keep if request.destructive_commands else None)
        return _GO_ON if answer.allowed else RefusedError(answer).errno

    async def _keep(self, request: Request) -> None:
        for command in request.destructive_commands:
            await self.observer.keep_discards(command)


def _command_line(launch: Launch) -> str:
    """The line that a question shows, with the variables that differ from the guard's own."""
    own = [(name, value) for name, value in launch.variables if value != os.environ.get(name)]
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in own), shlex.join(launch.argv)])


def _denial(report: Report, request: Request) -> str | None:
    if any(finding.rule == _PRIVILEGE_RULE for finding in report.findings):
        return tr("no program can become another user inside the sandbox. Run it yourself, outside guardfs")
    return request.explanation if report.decision is Verdict.DENY else None
