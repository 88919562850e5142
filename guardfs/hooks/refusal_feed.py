"""Collects refusals until the run's hook passes them to the agent's model."""

import os
from contextlib import suppress

from guardfs.base.language import tr
from guardfs.base.terms import UNATTENDED
from guardfs.base.wire import Message
from guardfs.core.approval.requests import Answer, Request
from guardfs.core.approval.server import Connection
from guardfs.hints.stderr_notice import refusal_line
from guardfs.hooks.supply import FOLDER_NAME, REFUSED_FLAG

MAX_LINES = 10


class RefusalFeed:
    def __init__(self, scratch: str) -> None:
        self._flag = os.path.join(scratch, FOLDER_NAME, REFUSED_FLAG)
        self._lines: list[str] = []
        self._left_out = 0
        self._is_unattended = False

    def note(self, request: Request, answer: Answer) -> None:
        if request.actor is None:  # a hook asked, and has passed the answer on
            return
        self._is_unattended |= answer.approver == UNATTENDED
        line = refusal_line(request, answer)
        if line in self._lines:
            return
        if len(self._lines) < MAX_LINES:
            self._lines.append(line)
            with suppress(OSError):  # a run with no hook has no such folder
                os.close(os.open(self._flag, os.O_WRONLY | os.O_CREAT, 0o600))
        else:
            self._left_out += 1

    async def take(self, message: Message, connection: Connection) -> Message:
        """The text for the model, which is empty if nothing was refused since the last call."""
        lines = [*self._lines, *([f"(+{self._left_out})"] if self._left_out else ())]
        self._lines, self._left_out = [], 0
        with suppress(OSError):
            os.unlink(self._flag)
        advice = tr(
            "That is why the system said Permission denied: nothing is broken. "
            "Do not try another way to the same end; ask the user."
        )
        if self._is_unattended:
            advice = tr("Nothing is broken, and nobody can be asked. Do not try another way to the same end.")
        return {"text": "\n".join([*lines, advice]) if lines else ""}
