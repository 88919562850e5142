"""`--unattended`: lets through what a checkpoint or a tool can bring back, and ends with a digest."""

import shlex

from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.terms import UNATTENDED, Operation, RiskType
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.core.approval.requests import CommandRequest, HookRequest, Kind, Record, Request
from guardfs.core.approval.unattended import REVERSIBLE, with_reversible_kind
from guardfs.frontends.summary import listed
from guardfs.history.checkpoints import reports
from guardfs.log.advice import folder_meant, is_shared, narrowest
from guardfs.runtime.guard import Guard

_MAX_LISTED = 50


class Unattended:
    """Lets recoverable commands through in an unattended run. The programs that they start are still judged."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._passed: dict[int, CommandRequest] = {}  # by the number of the command in the history
        guard.broker.is_unattended = True
        guard.broker.grants.add_kind(REVERSIBLE)
        guard.records.run_log.describers.append(self._promise)

    def require_first_checkpoints(self) -> None:
        """Nobody is there to read that the run goes on unrecorded."""
        if any(recorder.has_failed_to_start for recorder in self._guard.recorders):
            raise StorageError(
                tr("An unattended run needs its first checkpoint. Fix the cause above, or add --no-checkpoints.")
            )

    def widened(self, request: Request) -> Request:
        return with_reversible_kind(request, self._guard.policy, self._guard.recorders)

    def _promise(self, record: Record) -> Message:
        """Has the history keep a passing command's edits apart. Its row gets the number that takes them back."""
        if (
            record.event == "passed"
            and isinstance(record.request, CommandRequest)
            and REVERSIBLE in record.request.wider
        ):
            request, commands = record.request, self._guard.recorders[0].commands
            number = commands.note(request.pid or 0, request.subject, is_promised=True, destroys=bool(request.discards))
            self._passed.setdefault(number, request)
            return {"number": number}
        return {}

    def _way_back(self, number: int, request: CommandRequest) -> str:
        remedies = ((each.remedy(number, request.details["tool"] == "git"), each) for each in self._guard.recorders)
        found = [(remedy, recorder.workspace) for remedy, recorder in remedies if remedy]
        if not all(recorder.is_complete for recorder in self._guard.recorders) and not found:
            return tr("its checkpoint is missing")
        return (
            reports.remedy_line(found) if found else tr("nothing to take back: it changed at most what a tool rebuilds")
        )

    def digest(self) -> list[str]:
        passed = [
            f"{_short(request.subject)}  →  {self._way_back(number, request)}" if at < _MAX_LISTED else ""
            for at, (number, request) in enumerate(self._passed.items())
        ]
        refusals = [request for request, answer in self._guard.broker.refusals if answer.approver == UNATTENDED]
        allowed = narrowest((path for each in refusals for path in _written(each)), self._guard.policy.home)
        remedies = (f"{each.operation} {_short(each.subject)}  →  {self._remedy(each, allowed)}" for each in refusals)
        refused = list(dict.fromkeys(remedies))
        return [
            *listed(tr("Let through unattended, each with the command that takes it back:"), passed, _MAX_LISTED),
            *listed(tr("Refused unattended, each with what would allow it:"), refused, _MAX_LISTED),
        ]

    def _remedy(self, request: Request, allowed: dict[str, str]) -> str:
        if request.operation is Operation.CONNECT:
            return f"guardfs run --allow-host {shlex.quote(request.subject)}"
        if request.path is None:
            cwd = request.cwd if isinstance(request, CommandRequest | HookRequest) else None
            return tr("run it yourself, in {folder}", folder=printable(cwd or "."))
        if any(need.protected or need.kind is Kind.READ for need in request.needs):
            return tr("a run that you attend, since it is protected")
        if request.risk_type is RiskType.DANGEROUS_COMMAND:
            return tr("a run that you attend, since no copy can be kept")
        home, paths = self._guard.policy.home, dict.fromkeys(allowed[path] for path in _written(request))
        if request.makes_folder and is_shared(request.path, home):
            if (meant := folder_meant(request.path, request.raw_command, home)) == request.path:
                return printable(f"mkdir -p {shlex.quote(meant)}")
            paths = {meant: None}
        return printable(" ".join(["guardfs run", *(f"--allow {shlex.quote(path)}" for path in paths)]))


def _written(request: Request) -> list[str]:
    return [need.name for need in request.needs if need.kind is Kind.WRITE]


def _short(text: str) -> str:
    return printable(shortened(text, 200))
