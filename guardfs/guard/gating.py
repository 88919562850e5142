"""Connects the exec gate to a guard."""

from guardfs.guard.session import Guard
from guardfs.sandbox.plan import MountPlan
from guardfs.sandbox.running import Sandbox


def gate_commands(guard: Guard, sandbox: Sandbox, plan: MountPlan | None = None) -> None:
    pass
