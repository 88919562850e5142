"""Asks about the temp files that a lasting mount's consumers leave behind."""

import trio

from guardfs.core.overlay.dir_ops import Overlay

PATIENCE_SECONDS = 10.0  # for a closed temp file to be renamed


class TempFileReaper:
    """It sleeps while nothing is staged."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._staging = overlay.staging
        self._ending = trio.Event()

    async def run(self) -> None:
        """Returns after `finish`, once the last files are settled."""
        while not self._ending.is_set():
            if not self._staging.files:
                self._staging.grown = trio.Event()
                await self._staging.grown.wait()
            with trio.move_on_after(PATIENCE_SECONDS / 2):
                await self._ending.wait()
            await self._overlay.settle_staged(0 if self._ending.is_set() else PATIENCE_SECONDS)
        await self._overlay.settle_staged()

    def finish(self) -> None:
        self._ending.set()
        self._staging.grown.set()
