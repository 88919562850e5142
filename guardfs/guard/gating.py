"""Connects the exec gate to a guard."""

from guardfs.guard.session import Guard
from guardfs.sandbox.running import Sandbox


def gate_commands(guard: Guard, sandbox: Sandbox) -> None:
    pass
