"""Remembers recent denials, so that a command that loops does not ask again and again."""

import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import trio

from guardfs.base.terms import Operation, Outcome
from guardfs.core.approval.requests import Answer, Request

QUIET_SECONDS = 5.0  # each repeat starts this wait anew, and each further denial makes it longer
WITHDRAWN_SECONDS = 1.0
FORGET_SECONDS = 600.0
DENIALS_PER_FOLDER = 3


@dataclass
class _Denial:
    """A refusal that is remembered for a while."""

    answer: Answer
    count: int
    quiet_seconds: float
    last: float


class Denials:
    """A denial silences only the requests to which `group_of` gives the same value."""

    def __init__(self) -> None:
        self.group_of: Callable[[Request], Hashable] = lambda _: None
        self._recent: dict[Hashable, _Denial] = {}

    def note(self, request: Request, answer: Answer) -> None:
        now = trio.current_time()
        self._recent = {key: each for key, each in self._recent.items() if now - each.last < FORGET_SECONDS}
        if answer.outcome is Outcome.WITHDRAWN:
            # A signal handler ran, and the program repeats its call.
            self._recent[_retry_key(request)] = _Denial(answer, 1, WITHDRAWN_SECONDS, now)
            return
        for key, needed in self._keys(request).items():
            count = self._recent[key].count + 1 if key in self._recent else 1
            quiet = min(QUIET_SECONDS * 4 ** min(count - needed, 8), FORGET_SECONDS) if count >= needed else 0
            self._recent[key] = _Denial(answer, count, quiet, now)

    def forgive(self, request: Request) -> None:
        for key in self._keys(request):
            self._recent.pop(key, None)

    def standing(self, request: Request) -> Answer | None:
        if not self._recent:
            return None
        now = trio.current_time()
        for key in (_retry_key(request), *self._keys(request)):
            denial = self._recent.get(key)
            if denial is not None and now - denial.last < denial.quiet_seconds:
                denial.last = now
                return Answer(Outcome.DENY, "repeat", reason=denial.answer.reason)
        return None

    def _keys(self, request: Request) -> dict[Hashable, int]:
        group = self.group_of(request)
        return {(group, key): needed for key, needed in _likenesses(request)}


def _retry_key(request: Request) -> Hashable:
    return "withdrawn", request.needs, request.actor and request.actor.identity


def _likenesses(request: Request) -> Iterator[tuple[Hashable, int]]:
    """Each way in which a later request counts as the same, with the denials that it takes to silence it."""
    lineage = request.actor.lineage if request.actor else []
    for need in request.needs:
        yield (need.kind, need.name, request.raw_command), 1
        yield (need.kind, need.name), 2
        if need.is_path and lineage:
            # One process going through a folder, or one shell starting the same program for each file.
            parent = lineage[1].identity if len(lineage) > 1 else None
            yield (need.kind, os.path.dirname(need.name), parent, lineage[0].argv[0]), DENIALS_PER_FOLDER
            if request.operation is Operation.DELETE:  # one process going through a tree
                yield (Operation.DELETE, lineage[0].identity), DENIALS_PER_FOLDER
