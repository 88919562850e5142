"""Puts a guard's questions to the caller's function, as a client of the control socket."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from guardfs.api.guard_process import log
from guardfs.api.values import Answer, Question, from_json
from guardfs.base import client, wire
from guardfs.base.errors import GuardGoneError, ProtocolError
from guardfs.base.language import tr

Approver = Callable[[Question], bool | Answer]
_NAME = "python"  # in the log


def attach(approver: Approver, session: str) -> threading.Thread:
    """Returns the thread that listens for questions. It ends with the guard."""
    path = client.control_socket(session)
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(True)
    with client.socket_address(path) as address:
        connection.connect(address)
    connection.sendall(wire.encode({"type": "watch"}))

    def listen() -> None:
        with connection, connection.makefile("rb") as lines, suppress(OSError, ProtocolError):
            for message in map(wire.decode, lines):
                if message.get("event") in ("warning", "alert"):
                    log.warning("guardfs: %s", message["text"])
                for asked in [message["question"]] if message.get("event") == "asked" else message.get("questions", ()):
                    # A thread for each, so that a call that hangs holds up no other question.
                    arguments = approver, from_json(Question, asked), path
                    threading.Thread(target=_answer, args=arguments, name="guardfs approver", daemon=True).start()

    listener = threading.Thread(target=listen, name="guardfs questions", daemon=True)
    listener.start()
    return listener


def _answer(approver: Approver, question: Question, path: str) -> None:
    answer = _ask(approver, question)
    fields = {"type": "approve", "scope": answer.scope} if answer.allow else {"type": "deny", "reason": answer.reason}
    with suppress(GuardGoneError, ProtocolError):  # it has timed out, or was withdrawn or answered elsewhere
        client.request(path, fields | {"id": question.id, "approver": _NAME}, timeout=None)


def _ask(approver: Approver, question: Question) -> Answer:
    """Anything but a clear yes is a no. The caller's exception goes to its log, and never to the sandbox."""
    try:
        given: object = approver(question)
        answer = given if isinstance(given, Answer) else Answer(False if given is None else given)  # type: ignore[arg-type]
        if not isinstance(answer.allow, bool) or not isinstance(answer.reason, str):
            raise TypeError(f"An approver returns a bool or a guardfs.Answer, not {given!r}.")
        if answer.allow and answer.scope not in question.scopes:
            raise ValueError(f"The scope {answer.scope!r} is not on offer. Choose from {question.scopes}.")
    except BaseException:
        log.exception("guardfs: the approver failed, so the answer is no")
        return Answer(False, reason=tr("the approver failed"))
    return answer
