"""Asks in pi's own dialog. guardfs's extension reads JSON lines from stdout, and writes the replies to stdin."""

import json
import sys
from typing import TYPE_CHECKING

from guardfs.base import wire
from guardfs.base.language import tr
from guardfs.base.presence import someone_attends
from guardfs.base.settings import switch_from_environment
from guardfs.base.terms import Scope
from guardfs.base.wire import Message
from guardfs.hooks.calls import Ruling
from guardfs.hooks.dialects import payload_of
from guardfs.hooks.guarded import GuardedCall

if TYPE_CHECKING:
    from guardfs.hooks.unguarded import UnguardedCall

MODEL_SECONDS = 15


def ask_in_pi(call: "GuardedCall | UnguardedCall", first_look: Ruling, payload: Message) -> Ruling:
    if isinstance(call, GuardedCall):
        # pi's dialog runs inside the sandbox, so it cannot answer for the guard.
        _tell(announce=first_look.reason)
        _tell(notify=tr("The guard is asking about this call. Answer in its prompt."))
        return call.ask(None)

    needs = [[need.kind, need.name, need.folder] for need in call.request.needs]
    if all(need in payload.get("remembered", ()) for need in needs):
        return call.granted_for_session()
    if payload.get("has_ui") is not True:
        if someone_attends():
            _tell(announce=first_look.reason)
        return call.ask(None)
    _tell(announce=first_look.reason)
    choices = {tr("Allow once"): Scope.ONCE, tr("Allow for this session"): Scope.SESSION, tr("Deny"): None}
    title = "\n".join([first_look.reason, *_opinion_lines(call)])
    scope = choices.get(str(_reply_to(select=title, options=list(choices)).get("choice")))
    if scope is Scope.SESSION:
        _tell(remember=needs)
    return call.answered("pi", scope)


def _opinion_lines(call: "UnguardedCall") -> list[str]:
    """The opinion of pi's model. It follows guardfs's own text and never replaces it, since it may be wrong."""
    from guardfs.hints import model_words
    from guardfs.hints.labels import severity_label

    fields = ("risk_type", "operation", "path", "raw_command", "explanation")
    question = {name: getattr(call.request, name) for name in fields}
    if switch_from_environment("PI_WORKSPACE_GUARD_LLM") is False or not model_words.merits_a_model(question):
        return []
    wanted = {"system": model_words.instructions(), "prompt": model_words.described(question), "seconds": MODEL_SECONDS}
    opinion = model_words.read_reply(str(_reply_to(complete=wanted).get("text") or ""))
    if opinion is None:
        return []
    if opinion.rating is None:
        return ["", tr("The model:"), opinion.explanation]
    return ["", tr("The model (rates it {rating}):", rating=severity_label(opinion.rating)), opinion.explanation]


def _tell(**message: object) -> None:
    print(json.dumps(message), flush=True)


def _reply_to(**message: object) -> Message:
    """Sends a message and reads the reply, which is empty if the extension has hung up."""
    _tell(**message)
    line = sys.stdin.buffer.readline(wire.MAX_REQUEST_BYTES)
    return payload_of(line) if line else {}
