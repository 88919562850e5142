"""Asks about the temp files that a lasting mount's consumers leave behind."""

import trio

from guardfs.overlay.naming import Overlay
from guardfs.overlay.nodes import Node, NodeTable
from guardfs.overlay.staging import Staging

PATIENCE_SECONDS = 10.0  # for a closed temp file to be renamed


class _SignallingStaging(Staging):
    def __init__(self, nodes: NodeTable) -> None:
        super().__init__(nodes)
        self.changed = trio.Event()

    def stage(self, parent: Node, name: bytes, mode: int, command: str, discarded: bool = False) -> Node | None:
        self.changed.set()
        return super().stage(parent, name, mode, command, discarded)


class Settling:
    """Make it before the overlay has served anything. It sleeps while nothing is staged."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._staging = overlay.staging = _SignallingStaging(overlay.nodes)
        self._ending = trio.Event()

    async def run(self) -> None:
        """Returns after `finish`, once the last files are settled."""
        while not self._ending.is_set():
            if not self._staging.files:
                self._staging.changed = trio.Event()
                await self._staging.changed.wait()
            with trio.move_on_after(PATIENCE_SECONDS / 2):
                await self._ending.wait()
            await self._overlay.settle_staged(0 if self._ending.is_set() else PATIENCE_SECONDS)
        await self._overlay.settle_staged()

    def finish(self) -> None:
        self._ending.set()
        self._staging.changed.set()
