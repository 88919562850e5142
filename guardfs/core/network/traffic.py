"""Counts each program's connections and bytes to each host, and keeps one row of the log for them."""

from collections.abc import Callable
from dataclasses import dataclass

from guardfs.base.hosts import Destination
from guardfs.base.wire import Message


@dataclass(eq=False)
class Flow:
    """The traffic between one program and one host."""

    destination: Destination
    command: str
    connections: int = 0
    sent: int = 0
    received: int = 0

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.connections, self.sent, self.received

    def count_sent(self, size: int) -> None:
        self.sent += size

    def count_received(self, size: int) -> None:
        self.received += size


class Traffic:
    """`store` gets a key and its row, anew whenever the row has changed."""

    def __init__(self, store: Callable[[object, Message], None]) -> None:
        self._store = store
        self._flows: dict[tuple[Destination, str], Flow] = {}
        self._stored: dict[Flow, tuple[int, int, int]] = {}

    def connection(self, destination: Destination, command: str) -> Flow:
        flow = self._flows.setdefault((destination, command), Flow(destination, command))
        flow.connections += 1
        return flow

    def has_news(self) -> bool:
        return any(self._stored.get(flow) != flow.counts for flow in self._flows.values())

    def flush(self) -> None:
        for flow in list(self._flows.values()):
            if self._stored.get(flow) != (counts := flow.counts):
                self._stored[flow] = counts
                fields = dict(zip(("connections", "sent", "received"), counts, strict=True))
                self._store(flow, {**flow.destination._asdict(), "command": flow.command, **fields})
