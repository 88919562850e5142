"""Takes the editor's streams away from the sandbox, which gets pipes to the guard in their place."""

import fcntl
import os
import select
from contextlib import suppress

from guardfs.base.errors import GuardfsError, UsageError
from guardfs.base.language import tr
from guardfs.frontends.acp import messages

_FIRST_MESSAGE_SECONDS = 1.0


class EditorStreams:
    """Puts the pipes in the place of this process's own streams, which the sandbox inherits. Make it before that."""

    def __init__(self) -> None:
        if os.isatty(0) or os.isatty(1):
            raise UsageError(tr("`guardfs acp` is for an editor to start. In a terminal, use `guardfs run`."))
        self.from_editor, self.to_editor = _copy(0), _copy(1)
        null = os.open(os.devnull, os.O_RDWR)  # if stderr was closed, this takes its place
        # Under `2>&1`, a line for the log would pass for a message.
        self.log = _copy(null if any(os.path.sameopenfile(2, each) for each in (0, 1)) else 2)
        self._null = _copy(null)
        for number in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                os.set_inheritable(number, False)  # a further pipe could be a copy of the editor's
        stdin, self.to_agent = os.pipe()
        self.from_agent, stdout = os.pipe()
        self.agent_log, stderr = os.pipe()
        for number, end in enumerate((stdin, stdout, stderr)):
            os.dup2(end, number)
            os.close(end)
        for descriptor in (self.from_editor, self.to_editor):
            os.set_blocking(descriptor, True)

    def __enter__(self) -> "EditorStreams":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close_agent_ends()
        if isinstance(error, GuardfsError):
            self._report_failure(str(error))

    def close_agent_ends(self) -> None:
        """Call this once the sandbox has its copies. This process's stderr is then the editor's log again."""
        for number, descriptor in enumerate((self._null, self._null, self.log)):
            os.dup2(descriptor, number)

    def _report_failure(self, text: str) -> None:
        """Answers the editor's first request with the reason that the run cannot start. Few people see stderr."""
        with suppress(OSError, messages.Refusal):
            if select.select([self.from_editor], [], [], _FIRST_MESSAGE_SECONDS)[0]:
                request = messages.decode(os.read(self.from_editor, 1 << 16).partition(b"\n")[0])
                failure = messages.Refusal(messages.INTERNAL_ERROR, text)
                os.write(self.to_editor, messages.encode(failure.reply_to(request.get("id"))))


def _copy(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
