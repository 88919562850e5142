"""`--unattended`: lets through what a checkpoint or a tool can bring back, and ends with a digest."""

import os
import shlex
from dataclasses import replace

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import KIND_PREFIX, UNATTENDED, Operation, RiskType
from guardfs.base.text import printable, shortened
from guardfs.core.approval.requests import Record, Request
from guardfs.runtime.guard import Guard

REVERSIBLE = KIND_PREFIX + "reversible"
_MAX_LISTED = 50


class Unattended:
    """A pass is a grant for a kind of command, so it opens no folder and the command's children are still judged."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._passed: dict[object, tuple[str, str]] = {}  # each command, with the checkpoint before it
        guard.broker.is_unattended = guard.facts[UNATTENDED] = True
        guard.broker.grants.add_kind(REVERSIBLE)
        guard.broker.recorders.append(self._note)

    def widened(self, request: Request) -> Request:
        """The same request, of the reversible kind if it is so. It blocks for a fresh checkpoint."""
        if request.operation is not Operation.EXEC or request.opens or not self._is_reversible(request):
            return request
        return replace(request, needs=tuple(need._replace(wider=(*need.wider, REVERSIBLE)) for need in request.needs))

    def _is_reversible(self, request: Request) -> bool:
        recorders, policy = self._guard.recorders, self._guard.policy
        if not recorders or not all(recorder.holds(recorder.workspace) or recorder.latest for recorder in recorders):
            return False
        if request.wider:
            return True
        if request.risk_type is not RiskType.DANGEROUS_COMMAND or len(request.needs) > 1 or not request.discards:
            return False
        # Its removal would stop halfway, at the first protected file.
        takes_the_repository = any(is_within(each, path) for each in policy.git_dirs for path in request.discards)
        if takes_the_repository and request.extra["tool"] not in ("git", "find"):
            return False
        return all(any(recorder.covers(path) for recorder in recorders) for path in request.discards)

    def _note(self, record: Record) -> None:
        if record.event == "passed" and REVERSIBLE in record.request.wider:
            cwd, recorders = record.request.cwd or "", self._guard.recorders
            recorder = next((each for each in recorders if is_within(cwd, each.workspace)), recorders[0])
            passed = record.request.raw_command, recorder.latest.id if recorder.latest else ""
            self._passed.setdefault((record.request.pid, record.request.needs), passed)  # npm starts twice

    def digest(self) -> list[str]:
        passed = [f"{_short(command)}  →  guardfs rewind {name}" for command, name in self._passed.values()]
        refusals = [request for request, answer in self._guard.broker.refusals if answer.approver == UNATTENDED]
        refused = list({f"{each.operation} {_short(each.subject)}  →  {self._remedy(each)}": 0 for each in refusals})
        lines = []
        for heading, items in (
            (tr("Let through unattended, each with the command that takes it back:"), passed),
            (tr("Refused unattended, each with what would allow it:"), refused),
        ):
            more = [tr("and {count} more", count=len(items) - _MAX_LISTED)] if items[_MAX_LISTED:] else []
            lines += [heading, *(f"  {item}" for item in (*items[:_MAX_LISTED], *more))] if items else []
        return lines

    def _remedy(self, request: Request) -> str:
        if request.operation is Operation.CONNECT:
            return f"guardfs run --allow-host {shlex.quote(request.subject)}"
        if request.path is None:
            return tr("run it yourself, in {folder}", folder=printable(request.cwd or "."))
        if any(need.protected for need in request.needs):
            return tr("a run that you attend, since it is protected")
        folder = os.path.dirname(request.path)
        allowed = request.path if is_within(self._guard.policy.home, folder) else folder
        return printable(f"guardfs run --allow {shlex.quote(allowed)}")


def _short(text: str) -> str:
    return printable(shortened(text, 200))
