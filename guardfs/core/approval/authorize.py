"""The one way in which anything that the policy does not allow goes ahead.

The overlay, the exec gate, the hooks and the network each describe what they want as a `Request`. `authorize` then
takes the same steps for all: refuse what the policy denies, find grants or ask, keep a copy, and record.
"""

import errno
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.terms import Outcome
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.grants import Grant
from guardfs.core.approval.interruptions import ask_unless_interrupted
from guardfs.core.approval.requests import Answer, Record, Request

Plan = Callable[[], Request | None]
Wait = Callable[[Request], Awaitable[Answer]]
Keep = Callable[[Request], Awaitable[None]]
_MAX_ROUNDS = 6


class Permit(NamedTuple):
    """A request that may go ahead. It has no grants while the guard is off."""

    request: Request
    grants: list[Grant]
    answer: Answer  # the person's if this call asked, and otherwise one that says why it passed


class RefusedError(Exception):
    def __init__(self, answer: Answer) -> None:
        super().__init__(answer.reason)
        self.answer = answer
        self.errno = errno.EINTR if answer.outcome is Outcome.WITHDRAWN else errno.EACCES


class WouldAskError(Exception):
    """For a `wait` to raise, where its caller only wants to know whether a question would be needed."""


async def authorize(broker: Broker, plan: Plan, *, wait: Wait | None = None, keep: Keep | None = None) -> Permit | None:
    """Returns when the planned request may go ahead, which it must do before its next `await`.

    `plan` builds the request from the present state of the files. It is called anew after each wait, so an approval
    holds only for what was shown. Where nothing needs approval it returns None, and so does this.
    `wait` puts the question to the broker. `keep` copies what the request would destroy, and refuses it by raising
    `GuardfsError`. A refusal raises `RefusedError`.
    """
    wait = wait or partial(ask_unless_interrupted, broker)
    asked: Answer | None = None
    kept: Request | None = None
    for round_number in range(_MAX_ROUNDS):
        if (request := plan()) is None:
            return None
        if request.denial is not None and (broker.enabled or request.denied_while_off):
            raise _refusal(broker, request, Answer(Outcome.DENY, "policy", reason=request.denial))
        if request.announced and not round_number:
            broker.grants.cancel_once(request)
        if (grants := broker.covering(request)) is None:
            asked = await _ask(broker, request, wait)
            continue
        try:
            if keep is not None and kept != request:
                await _keep(broker, request, grants, keep)
                kept = request
                continue
            scope = next((grant.scope for grant in grants if grant.scope), None)
            passed = Answer(Outcome.ALLOW, "grant" if grants else "off", scope)
            if not request.announced:  # a hook's grant is logged and used up later, by the real exec or write
                broker.record(Record("passed", request, passed))
                broker.grants.spend(request, grants)
        except GuardfsError as error:
            raise RefusedError(broker.refuse(request, Answer(Outcome.DENY, "log", reason=str(error)))) from error
        return Permit(request, grants, asked or passed)
    assert request is not None
    raise _refusal(
        broker, request, Answer(Outcome.DENY, "changing", reason=tr("it keeps changing while you are asked"))
    )


async def decide(broker: Broker, request: Request, *, wait: Wait | None = None, keep: Keep | None = None) -> Answer:
    """`authorize` for a request that cannot change. A refusal is returned like any answer."""
    try:
        permit = await authorize(broker, lambda: request, wait=wait, keep=keep)
    except RefusedError as refusal:
        return refusal.answer
    assert permit is not None
    return permit.answer


async def _ask(broker: Broker, request: Request, wait: Wait) -> Answer:
    if request.quiet:
        raise RefusedError(Answer(Outcome.DENY, "policy"))
    answer = broker.refuse_without_asking(request) or await wait(request)
    if not answer.allowed:
        raise RefusedError(answer)
    return answer


async def _keep(broker: Broker, request: Request, grants: list[Grant], keep: Keep) -> None:
    broker.grants.hold(grants)  # so that they do not expire during a large copy
    try:
        await keep(request)
    finally:
        broker.grants.release(grants)


def _refusal(broker: Broker, request: Request, answer: Answer) -> RefusedError:
    return RefusedError(answer if request.quiet else broker.refuse(request, answer))
