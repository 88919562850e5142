"""The errors that only the Python interface raises."""

from guardfs.api.values import Result
from guardfs.base import errors
from guardfs.base.errors import GuardfsError
from guardfs.base.wire import Message


class SandboxClosedError(GuardfsError):
    """The sandbox was closed, or its guard has ended."""


class IncompleteError(GuardfsError):
    """`changes`, `rewind`, `accept` or `discard` could not do all that was asked."""


class RefusedError(GuardfsError, PermissionError):
    """The guard refused `read_file` or `write_file`."""


class CommandTimeoutError(GuardfsError, TimeoutError):
    """A command was killed at its time-out. `result` holds its output until then."""

    result: Result


def error_from(reply: Message) -> GuardfsError:
    """The error that the guard's process reported, in its own class."""
    kind: type[GuardfsError] = getattr(errors, reply["kind"], GuardfsError)
    return kind(reply["error"])
