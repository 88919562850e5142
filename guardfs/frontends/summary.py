"""Lists for the closing summary. `review_text.py` words most of it."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence

from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.terms import Operation, Scope
from guardfs.base.text import printable, shortened
from guardfs.core.approval.requests import Record, Request

_MAX_LISTED = 10
_MAX_PROTECTED = 50
_MAX_WIDTH = 300


class Approvals:
    """Notes what a person approved."""

    def __init__(self) -> None:
        self._items: Counter[str] = Counter()
        self._can_be_undone = False
        self._in_tasks: dict[str, None] = {}

    def record(self, record: Record) -> None:
        request, answer = record.request, record.answer
        if record.event == "answered" and answer and answer.allowed and answer.approver != "off":
            self._items[_described(request)] += 1
            self._can_be_undone |= request.path is not None and request.operation is not Operation.READ
        elif record.event == "passed" and answer and answer.scope is Scope.TASK:
            self._in_tasks |= dict.fromkeys(need.name for need in request.needs if need.protected)

    def task_lines(self) -> list[str]:
        """Lists the protected files that approved tasks changed, since a question may have named only their folder."""
        paths = [printable(path) for path in self._in_tasks if not os.path.isdir(path)]
        return listed(tr("Approved tasks changed these protected files:"), paths, _MAX_PROTECTED)

    def lines(self) -> list[str]:
        lines = listed(tr("Approved {count} operation(s):", count=self._items.total()), _counted(self._items))
        return [*lines, tr("`guardfs undo` takes the approved file changes back.")] if self._can_be_undone else lines


def job_lines(jobs: Sequence[list[bytes]]) -> list[str]:
    lines = (shlex.join(map(os.fsdecode, argv)) for argv in jobs if any(argv))
    commands = [shortened(mask_credentials(line), _MAX_WIDTH) for line in lines]
    return listed(tr("Ended {count} background job(s):", count=len(commands)), commands)


def _described(request: Request) -> str:
    target = f" -> {request.target}" if request.target else ""
    return f"{request.operation} {shortened(request.subject, _MAX_WIDTH)}{target}"


def _counted(items: Counter[str]) -> list[str]:
    return [line if count == 1 else f"{line} ×{count}" for line, count in items.items()]


def listed(heading: str, items: list[str], limit: int = _MAX_LISTED) -> list[str]:
    """A heading with up to `limit` items under it. With no items, nothing."""
    more = [tr("and {count} more", count=len(items) - limit)] if len(items) > limit else []
    return [heading, *(f"  {item}" for item in (*items[:limit], *more))] if items else []
