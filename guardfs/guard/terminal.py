"""Connects the sandbox's terminal, and the prompt, to the user's terminal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from guardfs.guard.session import Guard
from guardfs.sandbox.running import Sandbox
from guardfs.sandbox.streams import Inheritance


@asynccontextmanager
async def attached_terminal(guard: Guard, sandbox: Sandbox, inheritance: Inheritance) -> AsyncIterator[None]:
    yield
