"""Takes the editor's streams away from the sandbox, which gets pipes to the guard in their place."""

import fcntl
import os
import select
from contextlib import suppress

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.core.sandbox.streams import Inheritance, Stream
from guardfs.frontends.acp import messages

_FIRST_MESSAGE_SECONDS = 1.0


class EditorStreams:
    """Make it before any child starts: bubblewrap and the launcher would inherit this process's stdin and stdout."""

    def __init__(self) -> None:
        if os.isatty(0) or os.isatty(1):
            raise UsageError(tr("`guardfs acp` is for an editor to start. In a terminal, use `guardfs run`."))
        self.from_editor, self.to_editor = (fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, 3) for number in (0, 1))
        null = os.open(os.devnull, os.O_RDWR)  # if stderr was closed, this takes its place
        # Under `2>&1`, a line for the log would pass for a message.
        for number in (0, 1, 2) if any(os.path.sameopenfile(2, each) for each in (0, 1)) else (0, 1):
            os.dup2(null, number)
        stdin, self.to_agent = os.pipe()
        self.from_agent, stdout = os.pipe()
        self.agent_log, stderr = os.pipe()
        self._agent_ends = [stdin, stdout, stderr]
        for descriptor in (self.from_editor, self.to_editor):
            os.set_blocking(descriptor, True)

    def handed_down(self, inheritance: Inheritance) -> Inheritance:
        """What the agent inherits. It gets no further pipe, because one could be a copy of the editor's."""
        return inheritance._replace(streams=[Stream(end, is_terminal=False) for end in self._agent_ends], pipes=[])

    def close_agent_ends(self) -> None:
        while self._agent_ends:
            os.close(self._agent_ends.pop())

    def report_failure(self, text: str) -> None:
        """Answers the editor's first request with the reason that the run cannot start. Few people see stderr."""
        with suppress(OSError, messages.Refusal):
            if select.select([self.from_editor], [], [], _FIRST_MESSAGE_SECONDS)[0]:
                request = messages.decode(os.read(self.from_editor, 1 << 16).partition(b"\n")[0])
                failure = messages.Refusal(messages.INTERNAL_ERROR, text)
                os.write(self.to_editor, messages.encode(failure.reply_to(request.get("id"))))
