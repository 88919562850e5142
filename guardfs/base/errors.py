"""Failures that a person can act on. The command line prints their text, with no traceback."""


class GuardfsError(Exception):
    """Its message names the cause and the remedy."""


class UsageError(GuardfsError):
    """The arguments ask for something that guardfs does not do."""


class SetupError(GuardfsError):
    """This machine lacks something that a guard needs."""


class PolicyError(GuardfsError):
    """A policy file cannot be used."""


class StorageError(GuardfsError):
    """Something that guardfs keeps on disk cannot be read or written."""


class ProtocolError(GuardfsError):
    """A socket message is malformed, or its request was refused."""


class GuardGoneError(ProtocolError):
    """Nothing answers on a guard's socket."""
