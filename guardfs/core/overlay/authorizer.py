"""Takes each change, and each open, through the policy and `authorize`."""

import errno
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Self

from guardfs.base.language import tr
from guardfs.base.terms import Operation
from guardfs.core.approval.authorize import Permit, RefusedError, authorize
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.changes import Change, ChangeObserver
from guardfs.core.approval.exemptions import record_exemption
from guardfs.core.approval.grants import Grants
from guardfs.core.approval.interruptions import ask_unless_interrupted
from guardfs.core.approval.requests import Answer, Request
from guardfs.core.overlay.estale_retry import Pauses
from guardfs.core.overlay.hints import Hints
from guardfs.core.overlay.intents import Intent, Judge
from guardfs.core.overlay.requests import exempt_request, request_for
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor, ProcessTree
from guardfs.core.secrets.token_files import TokenFiles

Plan = Callable[[Judge], Intent]  # describes a handler's operation, from the paths that its files have now
# Called with a change and its thread before it is made. It may return a step to await first, which can refuse it.
# The flag marks a further step of a change that was heard already.
BeforeChange = Callable[[Change, int, bool], Callable[[], Awaitable[None]] | None]


class DiscardError(PermissionError):
    """The write is refused. An operation that can should pretend that it worked."""


class Authorization:
    """An operation that may go ahead. It lasts from `begin` to `end`, and makes each system call in `applying`.

    As a context manager it does all three, for a change that takes one call.
    """

    def __init__(self, intent: Intent, permit: Permit | None, grants: Grants, observer: ChangeObserver) -> None:
        self.intent = intent
        self.permit = permit  # None where the policy allows it
        self._grants = grants
        self._observer = observer

    @property
    def approved_for(self) -> Actor | None:
        return self.permit.request.actor if self.permit else None

    @property
    def moves_to_side_file(self) -> bool:
        """Whether it renames a file to its backup's name, which the same save then removes."""
        move = self.intent.change.paths
        return self.permit is not None and any((each.owner, each.name) == move for each in self.permit.request.needs)

    def begin(self) -> Self:
        self._grants.hold(self.permit.grants if self.permit else ())
        if self.intent.change.operation is not Operation.READ:
            self._observer.begin(self.intent.change)
        return self

    def end(self, inode: int = 0) -> None:
        self._grants.release(self.permit.grants if self.permit else ())
        if self.intent.change.operation is not Operation.READ:
            self._observer.end(self.intent.change, inode)

    @contextmanager
    def applying(self, fd: int | None = None) -> Iterator[None]:
        """Surrounds one system call. `fd` is the open file that it writes."""
        with self._grants.states.changing(self.intent.change.paths):
            if fd is not None:
                self._observer.before_write(fd)
            try:
                yield
            finally:
                if fd is not None:
                    self._observer.after_write(fd)
                elif self.permit is not None:
                    self._grants.note_made(self.permit.grants, self.intent.change.paths[-1])

    def note_new_name(self) -> None:
        """Notes that the change has created a name, which its program may then remove with no question."""
        if self.permit is not None and not any(grant.folder for grant in self.permit.grants):
            self._grants.add_own_file(self.permit.request, self.intent.change.paths[-1])

    def __enter__(self) -> Self:
        self._applying = self.applying()
        self._applying.__enter__()
        return self.begin()

    def __exit__(self, *_: object) -> None:
        self._applying.__exit__(None, None, None)
        self.end()


class Authorizer:
    """Judges the overlay's operations. Each handler calls `admit` before it touches the host's files."""

    def __init__(
        self,
        policy: Policy,
        broker: Broker,
        processes: ProcessTree,
        pauses: Pauses,
        observer: ChangeObserver,
        hints: Hints,
        before_change: BeforeChange = lambda *_: None,
        tokens: TokenFiles | None = None,
    ) -> None:
        self.tokens = tokens  # None where the sandbox sees real tokens
        self.processes = processes
        self.pauses = pauses
        self.hints = hints
        self.policy = policy
        self._broker = broker
        self._logged_exemptions: set[tuple[str, str, str]] = set()
        self._observer = observer
        self._before_change = before_change

    def announce(self, change: Change, tid: int) -> None:
        """Tells the history that an admitted change has a further step, which is the same caller's."""
        self._before_change(change, tid, True)

    async def admit(
        self, tid: int, plan: Plan, bounce_at: tuple[int, ...] = (), command: str | None = None
    ) -> Authorization:
        """Returns when the operation may go ahead, which it must do before its next `await`.

        `bounce_at` holds the inodes of the folders that the kernel has locked, if it retries this call after ESTALE.
        `command` is the command line to show, where the process has ended.
        """
        if await self.pauses.is_retry(tid):
            bounce_at = ()
        judge = self._judge(tid)
        intent: Intent

        def request() -> Request | None:
            nonlocal intent
            judge.exempted.clear()
            intent = plan(judge)
            return request_for(intent, judge, command)

        async def wait(request: Request) -> Answer:
            if bounce_at and tid:
                raise self.pauses.bounce(tid, request, bounce_at)
            with self.pauses.in_place():
                return await ask_unless_interrupted(self._broker, request)

        async def keep(request: Request) -> None:
            for command in request.destructive_commands:
                await self._observer.keep_discards(command)
            if intent.change.operation is not Operation.READ:
                await self._observer.keep(intent.change)
            await record_first()

        async def record_first() -> bool:
            """Lets the history copy a workspace's file first. True if that waited, so that it must be judged anew."""
            is_read = intent.change.operation is Operation.READ
            if is_read or not (waiting := self._before_change(intent.change, tid, False)):
                return False
            with self.pauses.in_place():
                await waiting()
            return True

        try:
            permit = await authorize(self._broker, request, wait=wait, keep=keep)
            if permit is None and await record_first():
                permit = await authorize(self._broker, request, wait=wait, keep=keep)
        except RefusedError as refusal:
            if refusal.answer.approver == "policy" and intent.is_discarded:
                raise DiscardError(errno.EACCES, refusal.answer.reason) from None
            raise OSError(refusal.errno, refusal.answer.reason) from None
        self._log_exemptions(intent, judge)
        return Authorization(intent, permit, self._broker.grants, self._observer)

    def reads_freely(self, path: str) -> bool:
        """Whether no rule restricts reading this path, so that its open can skip `admit`."""
        return not self.policy.has_read_rule(path)

    def would_ask(self, tid: int, plan: Plan) -> bool:
        request = self._request(tid, plan)
        return request is not None and request.may_be_asked and self._broker.covering(request) is None

    def is_granted(self, tid: int, plan: Plan) -> bool:
        request = self._request(tid, plan)
        return request is not None and request.may_be_asked and self._broker.covering(request) is not None

    async def refuse_if_denied(self, tid: int, plan: Plan) -> None:
        request = self._request(tid, plan)
        if request is not None and request.denial is not None and (self._broker.enabled or request.denied_while_off):
            await self.admit(tid, plan)

    def _log_exemptions(self, intent: Intent, judge: Judge) -> None:
        """Logs, once for each path, that a rule exempted this program. If the log fails, the operation is refused."""
        for finding, program in judge.exempted:
            access, path, decision = finding
            if (program, access, path) in self._logged_exemptions:
                continue
            if decision.readers:
                reason = tr("the rule names the installed `{program}` as a reader", program=program)
            else:
                reason = tr("the rule names `{program}` as a generator", program=program)
            if not record_exemption(self._broker, exempt_request(finding, intent, judge.actor), reason):
                raise OSError(errno.EACCES, "the exemption cannot be logged")
            self._logged_exemptions.add((program, access, path))

    def _judge(self, tid: int) -> Judge:
        return Judge(self.policy, self.processes.actor(tid), self.hints, self.tokens)

    def _request(self, tid: int, plan: Plan) -> Request | None:
        judge = self._judge(tid)
        return request_for(plan(judge), judge)
