"""What `run` and `mount` share: a broker with its sockets, its record and its explanations."""

import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib import import_module

import trio

from guardfs.base import settings
from guardfs.base.listening import listen
from guardfs.base.masking import mask_arguments
from guardfs.base.terms import PromptMode
from guardfs.base.wire import Message
from guardfs.core.approval import server
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.control import Control
from guardfs.core.approval.saved_grants import SavedGrants
from guardfs.core.approval.stderr_notice import tell_refused
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.core.sandbox.plan import MountPlan
from guardfs.hints.model_explanations import explain_with_model
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.guard import Guard
from guardfs.runtime.records import recording

_PRELOAD_SECONDS = 0.3


@asynccontextmanager
async def open_guard(
    policy: Policy,
    footprint: Footprint,
    processes: ProcessTree,
    *,
    mode: PromptMode,
    timeout: float,
    command: Sequence[str],
    plan: MountPlan | None = None,
    facts: Message | None = None,
) -> AsyncIterator[Guard]:
    workspace = next(iter(policy.workspaces), None)
    saved = SavedGrants(workspace or policy.guarded[-1])
    broker = Broker(footprint.session, policy.home, mode, timeout, saved, workspace)
    broker.enabled = settings.guard_enabled()
    broker.on_refusal.append(tell_refused)
    identity = {"pid": os.getpid(), "started": time.time(), "command": mask_arguments(command)}
    facts = identity | {"workspaces": policy.workspaces} | (facts or {})
    async with trio.open_nursery() as nursery:
        guard = Guard(footprint.session, policy, broker, processes, footprint, nursery, command, plan, facts)
        async with recording(guard) as guard.observer:
            guard.summary_parts.append(explain_with_model(policy, broker, nursery))
            control = listen(footprint.control_socket)
            guard.control_handlers |= Control(broker, facts).handlers()
            nursery.start_soon(server.serve, control, guard.control_handlers)
            nursery.start_soon(_preload)
            yield guard
        nursery.cancel_scope.cancel()


async def _preload() -> None:
    """A short run never pays for these, and in a longer one the first question does not wait for them."""
    await trio.sleep(_PRELOAD_SECONDS)
    for module in ("psutil", "difflib", "guardfs.history.changes.recorder"):
        await trio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)
