"""Connects the log, the watcher and undo to a guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from guardfs.approval.changes import ChangeObserver

if TYPE_CHECKING:
    from guardfs.guard.session import Guard


@asynccontextmanager
async def recording(guard: "Guard") -> AsyncIterator[ChangeObserver]:
    yield ChangeObserver()
