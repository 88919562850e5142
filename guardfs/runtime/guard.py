"""The parts of one running guard, as `run` and `mount` hand them to what they wire in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from guardfs.base.wire import Message
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.changes import ChangeObserver
from guardfs.core.approval.server import Handler
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.core.sandbox.plan import MountPlan
from guardfs.runtime.footprint import Footprint

if TYPE_CHECKING:
    from guardfs.history.checkpoints.recorder import Recorder

_MAX_FAULTS = 20


@dataclass
class Guard:
    session: str
    policy: Policy
    broker: Broker
    processes: ProcessTree
    footprint: Footprint
    nursery: trio.Nursery  # for tasks that last until the guard ends
    command: Sequence[str]
    plan: MountPlan | None  # None under `mount`
    facts: Message  # for `status`
    observer: ChangeObserver = field(default_factory=ChangeObserver)
    summary_parts: list[Callable[[], list[str]]] = field(default_factory=list)
    control_handlers: dict[str, Handler] = field(default_factory=dict)
    ask_handlers: dict[str, Handler] = field(default_factory=dict)
    recorders: list["Recorder"] = field(default_factory=list)  # of checkpoints, one for each workspace
    log_traffic: Callable[[object, Message], None] = lambda key, details: None
    log_end: Callable[[], None] = lambda: None  # writes the run's last row, once
    faults: list[str] = field(default_factory=list)
    exit_status: int | None = None

    def report_fault(self, text: str) -> None:
        """A failure of the guard's own. It has refused the operation, and the closing summary will say so."""
        if len(self.faults) < _MAX_FAULTS and text not in self.faults:
            self.faults.append(text)
            self.broker.publish({"event": "warning", "text": text})
