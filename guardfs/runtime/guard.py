"""A guard's life, which is the same for every kind of guard.

1. Prepare. A function such as `prepare_run` checks the options, loads the policy and makes the guard's folders.
   It runs before this module is imported, so that a sandbox can start while trio and pyfuse3 load.
2. Start. `Guard.run` opens the broker, the records and the control socket.
3. Supervise. A subclass serves the overlay until its command or its mount has ended.
4. End. `Guard.run` closes the records and prints the summary. Leaving the first step's block removes the folders.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING

import trio

from guardfs.base import settings
from guardfs.base.errors import sole_error
from guardfs.base.listening import listen
from guardfs.base.terms import PromptMode
from guardfs.base.text import say
from guardfs.core.approval import server
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.saved_grants import SavedGrants
from guardfs.core.overlay.authorizer import BeforeChange
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.core.sandbox.plan import MountPlan
from guardfs.core.syscalls.file_calls import CallObserver
from guardfs.hints.model_explanations import explain_with_model
from guardfs.hints.question_json import offer_folder, question_json
from guardfs.hints.status import ControlApi, Facts
from guardfs.hints.stderr_notice import tell_refused
from guardfs.hints.wording import word_question
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.records import Records

if TYPE_CHECKING:
    from guardfs.history.checkpoints.recorder import Recorder
    from guardfs.review.model import Review

_MAX_FAULTS = 20
_FOLLOW_SECONDS = 0.15  # a shorter command is spared watchdog
_WARM_UP_SECONDS = 2  # until then, an agent's own start needs the cores


class Guard(ABC):
    # These exist once the guard has started.
    broker: Broker
    records: Records
    nursery: trio.Nursery  # for tasks that last until the guard ends

    def __init__(
        self,
        facts: Facts,
        policy: Policy,
        footprint: Footprint,
        processes: ProcessTree,
        prompt: PromptMode,
        timeout: float,
        plan: MountPlan | None = None,
    ) -> None:
        self.facts, self.policy, self.footprint, self.processes = facts, policy, footprint, processes
        self.session, self.command = footprint.session, facts.command
        self.plan = plan  # None where someone else starts the sandbox
        self._prompt, self._timeout = prompt, timeout
        self.control_handlers: dict[str, server.Handler] = {}
        self.ask_handlers: dict[str, server.Handler] = {}
        self.recorders: list[Recorder] = []  # of checkpoints, one for each workspace
        self.call_observers: list[CallObserver] = []  # of native folders, where a listener runs
        self.before_change: BeforeChange = lambda *_: None  # of the overlay
        self.record_workspace: Callable[[str], None] = lambda folder: None  # blocks for its first checkpoint
        self.late_writes: list[Callable[[], Awaitable[None]]] = []  # each lands what the sandbox has saved in a copy
        self.summary_parts: list[Callable[[], list[str]]] = []  # each is called once the guard has ended
        self.frontend: AbstractAsyncContextManager[None] | None = None  # takes the terminal's place, as an editor does
        self.exit_status: int | None = None
        self.faults: list[str] = []

    @abstractmethod
    def handling_signals(self) -> AbstractContextManager[None]:
        """Takes the process's signals, from before the start until the records are closed."""

    @abstractmethod
    async def supervise(self) -> None:
        """Serves the overlay until the guard's work is done, and sets `exit_status`."""

    def run(self) -> int:
        """Starts, supervises and ends the guard, and returns its exit status."""
        with sole_error():
            return trio.run(self._run)

    async def _run(self) -> int:
        with self.handling_signals():
            async with trio.open_nursery() as self.nursery:
                self.broker = self._new_broker()
                async with Records(self) as self.records:
                    self._start_services()
                    await self.supervise()
                self.nursery.cancel_scope.cancel()
        for line in self._closing_summary():
            say(line)
        assert self.exit_status is not None
        return self.exit_status

    @cached_property
    def review(self) -> "Review | None":
        """Once the guard has ended. A quiet run has none, so that it loads and reads nothing more."""
        if not self.records.has_news(to_a_person=os.isatty(2)):
            return None
        from guardfs.review.build import closing_review

        return closing_review(self.session, self.records.run_log.unstored)

    def _closing_summary(self) -> list[str]:
        """The short form of the run's review, and what only this process knows."""
        lines, warnings = [line for part in self.summary_parts for line in part()], self.records.warnings()
        if self.review is None:
            return [*lines, *warnings]
        from guardfs.frontends.review_text import pointer_lines, short_lines

        lines = [*short_lines(self.review, os.isatty(2)), *lines, *dict.fromkeys((*warnings, *self.review.warnings))]
        return [*lines, *pointer_lines(self.review)] if lines else []

    def _new_broker(self) -> Broker:
        workspace = next(iter(self.policy.workspaces), None)
        saved = SavedGrants(workspace or self.policy.guarded[-1])
        describe = partial(question_json, self.session, workspace)
        broker = Broker(self.session, describe, self._prompt, self._timeout, saved)
        broker.enabled = settings.guard_enabled()
        broker.on_refusal.append(tell_refused)
        broker.annotators += [word_question, partial(offer_folder, self.policy.home)]
        return broker

    def _start_services(self) -> None:
        self.summary_parts.append(explain_with_model(self.policy, self.broker, self.nursery))
        self.control_handlers |= ControlApi(self.broker, self.facts).handlers()
        self.nursery.start_soon(server.serve, listen(self.footprint.control_socket), self.control_handlers)

    def note_work_begun(self) -> None:
        """Call it once the command runs or the mount is served. What the start can do without is loaded after that."""
        self.nursery.start_soon(self._warm_up)

    async def _warm_up(self) -> None:
        """Starts to follow the watched files, and imports what the first question needs."""
        await trio.sleep(_FOLLOW_SECONDS)
        self.records.follow_changes()
        await trio.sleep(_WARM_UP_SECONDS)
        for module in ("psutil", "difflib", "guardfs.base.diffs", "guardfs.history.changes.recorder"):
            await trio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)

    def report_fault(self, text: str) -> None:
        """Reports a failure of the guard's own, to approvers now and in the summary later."""
        if len(self.faults) < _MAX_FAULTS and text not in self.faults:
            self.faults.append(text)
            self.broker.publish({"event": "warning", "text": text})
