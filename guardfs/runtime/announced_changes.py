"""Keeps the record of an approved hook's call, where neither the overlay nor the exec gate will see what follows."""

import os

from guardfs.base.terms import Operation
from guardfs.core.approval.changes import Change
from guardfs.core.approval.requests import Kind, Request
from guardfs.core.sandbox.plan import Kind as MountKind
from guardfs.history.changes.polling import changed_and_still
from guardfs.runtime.guard import Guard


async def expect(guard: Guard, request: Request) -> None:
    """Raises `GuardfsError` if a copy cannot be kept."""
    for part in () if guard.facts["exec_gate"] else request.destructive_commands:
        await guard.observer.keep_discards(part)
    for need in request.needs:
        if need.kind is Kind.WRITE and guard.plan and guard.plan.mount_at(need.name).kind is MountKind.NATIVE:
            change = Change(Operation.WRITE, need.name, folder=os.path.isdir(need.name), native=True)
            await guard.observer.keep(change)
            guard.observer.begin(change)
            guard.nursery.start_soon(_end_later, guard, change)


async def _end_later(guard: Guard, change: Change) -> None:
    await changed_and_still([change.path])
    guard.observer.end(change)
