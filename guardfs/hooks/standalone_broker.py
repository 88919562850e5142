"""Decides one hook's call where no guard runs. Its question waits on a control socket, like a guard's.

The question waits for `MAX_SECONDS` at most, or until just before the hook's time-out in the agent's settings.
"""

import os
import signal
import threading
import time
from contextlib import closing, nullcontext, suppress
from functools import partial

import trio

from guardfs.base import client, places
from guardfs.base.errors import GuardfsError, sole_error
from guardfs.base.language import tr
from guardfs.base.listening import listen
from guardfs.base.presence import someone_attends
from guardfs.base.terms import HOOK_SESSION_PREFIX, Outcome, PromptMode, Scope
from guardfs.base.wire import Message
from guardfs.core.approval import server
from guardfs.core.approval.authorize import Wait, WouldAskError, decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.questions import Question
from guardfs.core.approval.requests import Answer, Record, Request
from guardfs.core.approval.saved_grants import SavedGrants
from guardfs.core.policy.verdicts import Policy
from guardfs.hints.question_json import offer_folder, question_json
from guardfs.hints.status import ControlApi, Facts
from guardfs.log.run_log import RunLog
from guardfs.log.store import Log

MAX_SECONDS = 300
_FAREWELL_SECONDS = 0.05


class StandaloneBroker:
    """Each public method takes the request through `decide`, and differs only in who answers."""

    def __init__(self, policy: Policy, agent: str, request: Request, enabled: bool, run: str | None = None) -> None:
        self._policy, self._agent, self._request = policy, agent, request
        self._run = run  # the agent's session, under which its checkpoints are taken
        self._workspace = next(iter(policy.workspaces), None)
        session = HOOK_SESSION_PREFIX + os.urandom(4).hex()[1:]
        saved = SavedGrants(self._workspace or policy.home)
        describe = partial(question_json, session, self._workspace)
        self._broker = Broker(session, describe, PromptMode.SOCKET, MAX_SECONDS, saved)
        self._broker.enabled = enabled

    def without_asking(self, handed_over: bool) -> Answer | None:
        """The answer, or None if a person must be asked. A question `handed_over` to the agent is logged as open."""

        async def stop(request: Request) -> Answer:
            if handed_over:
                with suppress(GuardfsError):
                    self._broker.record(Record("asked", request))
            raise WouldAskError

        try:
            return self._decide(stop)
        except WouldAskError:
            return None

    def ask(self, seconds: float | None) -> Answer:
        self._broker.timeout = round(min(seconds or MAX_SECONDS, MAX_SECONDS), 1)
        if not someone_attends():
            self._broker.mode = PromptMode.AUTO
        try:
            return self._decide(self._serve)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(client.control_socket(self._broker.session))

    def answered(self, approver: str, scope: Scope | None) -> Answer:
        def answer(event: Message) -> None:
            if event["event"] == "asked" and scope:
                with suppress(GuardfsError):  # the broker has then closed the question with a denial
                    self._broker.approve(event["question"]["id"], approver, scope)
            elif event["event"] == "asked":
                self._broker.deny(event["question"]["id"], approver)

        self._broker.listeners.append(answer)
        return self._decide(self._broker.ask)

    def granted_for_session(self) -> Answer:
        async def grant(request: Request) -> Answer:
            self._broker.grants.add_lasting(request, Scope.SESSION)
            return Answer(Outcome.ALLOW, "grant", Scope.SESSION)

        return self._decide(grant)

    def _decide(self, wait: Wait) -> Answer:
        async def main() -> Answer:
            return await decide(self._broker, self._request, wait=wait, keep=self._keep)

        with closing(Log()) as log, sole_error():
            command = ["guardfs", "hook", self._agent]
            run_log = RunLog(
                log, self._broker.session, command, self._policy.workspaces, lambda row: None, run=self._run
            )
            self._broker.recorders[:] = [run_log.record]
            return trio.run(main)

    async def _keep(self, request: Request) -> None:
        if request.destructive_commands:
            from guardfs.history.changes.recorder import keep_with_no_guard

            await trio.to_thread.run_sync(keep_with_no_guard, request, self._broker.session, self._policy)

    async def _serve(self, request: Request) -> Answer:
        from guardfs.hints.model_explanations import explain_with_model
        from guardfs.history.changes.recorder import notes_with_no_guard

        broker, policy = self._broker, self._policy
        broker.annotators[:] = [
            _offer_no_session,
            partial(offer_folder, policy.home),
            lambda question: question.notes.extend(notes_with_no_guard(request, policy)),
        ]
        places.make_private(places.runtime_dir())
        _remove_stale_sockets()
        control = ControlApi(broker, Facts("hook", [self._agent], policy.workspaces))
        answer = Answer(Outcome.WITHDRAWN, "process", reason=tr("it was interrupted while it waited"))
        # Only the main thread can take signals.
        is_main = threading.current_thread() is threading.main_thread()
        endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        with trio.open_signal_receiver(*endings) if is_main else nullcontext() as signals:
            async with trio.open_nursery() as nursery:
                waiting = trio.CancelScope()

                async def withdraw_on_a_signal() -> None:
                    await (anext(signals) if signals else trio.sleep_forever())
                    waiting.cancel()

                listener = listen(client.control_socket(broker.session))  # It replaces that of an earlier round.
                nursery.start_soon(server.serve, listener, control.handlers())
                nursery.start_soon(withdraw_on_a_signal)
                explain_with_model(policy, broker, nursery)
                with waiting:
                    answer = await broker.ask(request)
                await trio.sleep(_FAREWELL_SECONDS)  # the approver's reply is still on its way out
                nursery.cancel_scope.cancel()
        return answer


def _offer_no_session(question: Question) -> None:
    """Leaves out the scope `session`: this broker ends with its question, and such a grant would end with it."""
    question.scopes = [Scope.ONCE, Scope.ALWAYS]


def _remove_stale_sockets() -> None:
    """Removes the sockets of hooks that were killed before they could do so."""
    for session in client.sessions():
        with suppress(OSError):
            path = client.control_socket(session)
            if session.startswith(HOOK_SESSION_PREFIX) and time.time() - os.stat(path).st_mtime > 2 * MAX_SECONDS:
                os.unlink(path)
