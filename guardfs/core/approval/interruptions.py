"""Withdraws a question whose caller was signalled. pyfuse3 passes on no interrupts, so even SIGKILL would wait."""

import trio

from guardfs.base.terms import Outcome
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import Answer, Request
from guardfs.core.process.procfs import is_interrupted

_POLL_SECONDS = 0.02
_POLLS_PER_SECOND = 1000  # over all waiters


async def ask_unless_interrupted(broker: Broker, request: Request) -> Answer:
    async def cancel_on_signal(tid: int, scope: trio.CancelScope) -> None:
        while not is_interrupted(tid):
            await trio.sleep(max(_POLL_SECONDS, broker.waiting / _POLLS_PER_SECOND))
        scope.cancel()

    answer = Answer(Outcome.WITHDRAWN, "process")
    async with trio.open_nursery() as nursery:
        if request.actor is not None and request.actor.process is not None:
            nursery.start_soon(cancel_on_signal, request.actor.tid, nursery.cancel_scope)
        answer = await broker.ask(request)
        nursery.cancel_scope.cancel()
    return answer
