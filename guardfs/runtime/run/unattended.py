"""`--unattended`: lets through what a checkpoint or a tool can bring back, and ends with a digest."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any, lineage
from guardfs.base.terms import KIND_PREFIX, UNATTENDED, Operation, RiskType
from guardfs.base.text import printable, shortened
from guardfs.commands.report import PROJECT_INSTALL
from guardfs.core.approval.requests import CommandRequest, HookRequest, Kind, Record, Request
from guardfs.frontends.summary import listed
from guardfs.log.advice import folder_meant, is_shared, narrowest
from guardfs.runtime.guard import Guard

REVERSIBLE = KIND_PREFIX + "reversible"
_MAX_LISTED = 50
_CACHE_NAMES = ("node_modules", "__pycache__")
_CACHE_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")


class Unattended:
    """Lets recoverable commands through in an unattended run. The programs that they start are still judged."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._passed: dict[object, tuple[str, str]] = {}  # each command, with the checkpoint before it
        guard.broker.is_unattended = True
        guard.broker.grants.add_kind(REVERSIBLE)
        guard.broker.recorders.append(self._note)

    def widened(self, request: Request) -> Request:
        """Marks a request as reversible if it is, so that the run's grant covers it. Blocks for a fresh checkpoint."""
        if not isinstance(request, CommandRequest) or request.opens or not self._is_reversible(request):
            return request
        return replace(request, needs=tuple(need._replace(wider=(*need.wider, REVERSIBLE)) for need in request.needs))

    def _is_reversible(self, request: CommandRequest) -> bool:
        recorders, policy = self._guard.recorders, self._guard.policy
        if not recorders or not all(recorder.holds(recorder.workspace) or recorder.latest for recorder in recorders):
            return False
        if KIND_PREFIX + PROJECT_INSTALL in request.wider:
            return True
        if request.risk_type is not RiskType.DANGEROUS_COMMAND or len(request.needs) > 1 or not request.discards:
            return False
        # Its removal would stop halfway, at the first protected file.
        takes_the_repository = any(is_within(each, path) for each in policy.git_dirs for path in request.discards)
        if takes_the_repository and request.details["tool"] not in ("git", "find"):
            return False
        # A name such as `build` says nothing about what a folder holds.
        caches = [path for path in request.discards if request.wider and _is_cache(path, policy.workspaces)]
        return all(self._guard.is_recorded(path) for path in set(request.discards) - set(caches))

    def _note(self, record: Record) -> None:
        if (
            record.event == "passed"
            and isinstance(record.request, CommandRequest)
            and REVERSIBLE in record.request.wider
        ):
            cwd, recorders = record.request.cwd or "", self._guard.recorders
            recorder = next((each for each in recorders if is_within(cwd, each.workspace)), recorders[0])
            passed = record.request.subject, recorder.latest.id if recorder.latest else ""
            self._passed.setdefault((record.request.pid, record.request.needs), passed)  # npm starts twice

    def digest(self) -> list[str]:
        passed = [f"{_short(command)}  →  guardfs rewind {name}" for command, name in self._passed.values()]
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
        home, paths = self._guard.policy.home, dict.fromkeys(allowed[path] for path in _written(request))
        if request.makes_folder and is_shared(request.path, home):
            if (meant := folder_meant(request.path, request.raw_command, home)) == request.path:
                return printable(f"mkdir -p {shlex.quote(meant)}")
            paths = {meant: None}
        return printable(" ".join(["guardfs run", *(f"--allow {shlex.quote(path)}" for path in paths)]))


def _written(request: Request) -> list[str]:
    return [need.name for need in request.needs if need.kind is Kind.WRITE]


def _is_cache(path: str, workspaces: Sequence[str]) -> bool:
    """Whether a path is, or lies in, a folder that only a tool fills."""
    return any(
        os.path.basename(folder) in _CACHE_NAMES or any(os.path.isfile(f"{folder}/{name}") for name in _CACHE_MARKERS)
        for folder in lineage(path)
        if is_within_any(os.path.dirname(folder), workspaces)
    )


def _short(text: str) -> str:
    return printable(shortened(text, 200))
