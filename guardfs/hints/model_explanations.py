"""Adds a model's explanation to the questions that merit one. It never answers, and never changes a severity."""

from collections.abc import Callable

import trio

from guardfs.base import places
from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.settings import switch_from_environment
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.questions import Question
from guardfs.core.policy.verdicts import Policy

MAX_AT_ONCE = 2
_HEAD_START_SECONDS = 0.05  # the question is drawn before an HTTP client is imported


def explain_with_model(policy: Policy, broker: Broker, nursery: trio.Nursery) -> Callable[[], list[str]]:
    """Returns a function that tells why the model last failed, if it did."""
    # One file's table, whole: a key meant for one endpoint must not go to another file's.
    tables = [document.content["model"] for document in policy.documents if "model" in document.content]
    failure: list[str] = []
    if not tables or switch_from_environment("PI_WORKSPACE_GUARD_LLM") is False:
        return list
    turns = trio.Semaphore(MAX_AT_ONCE)

    async def explain(question: Question) -> None:
        await trio.sleep(_HEAD_START_SECONDS)
        from guardfs.hints import model_client, model_words

        if not model_words.merits_a_model(shown := broker.describe(question)):
            return
        try:
            async with turns:
                writable = (*policy.writable, places.cache_dir())
                subject = model_words.described(shown)
                reply = await model_client.consult(tables[-1], writable, model_words.instructions(), subject)
            if (opinion := model_words.read_reply(reply)) is None:
                raise model_client.ModelError(tr("its reply is empty"))
        except GuardfsError as error:
            failure[:] = [tr("The model gave no explanation ({cause}). Check [model] in your policy.", cause=error)]
            return
        question.extra |= {"model_explanation": opinion.explanation, "model_rating": opinion.rating}
        broker.updated(question)

    async def explain_while_open(question: Question) -> None:
        async with trio.open_nursery() as asking:
            asking.start_soon(explain, question)
            await question.closed.wait()
            asking.cancel_scope.cancel()

    broker.annotators.append(lambda question: nursery.start_soon(explain_while_open, question))
    return failure.copy
