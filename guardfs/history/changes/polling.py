"""Tells when a change that a hook has announced is over. No process is known for it, so only the files can."""

import os
from collections.abc import Sequence

import trio

from guardfs.core.approval.grants import LIVES, GrantType

_POLL_SECONDS = 0.2
_LOOKS_A_SECOND = 5_000


async def changed_and_still(paths: Sequence[str]) -> None:
    """Returns too if nothing has happened by the time that the approval lapses."""
    pause = max(_POLL_SECONDS, len(paths) / _LOOKS_A_SECOND)

    async def look() -> list[int | None]:
        return await trio.to_thread.run_sync(lambda: [*map(_changed_at, paths)], abandon_on_cancel=True)

    earlier = now = await look()
    with trio.move_on_after(LIVES[GrantType.ANNOUNCED].unused_seconds):
        while now == earlier:
            await trio.sleep(pause)
            now = await look()
    while now != earlier:
        await trio.sleep(max(pause, LIVES[GrantType.ANNOUNCED].idle_seconds))
        earlier, now = now, await look()


def _changed_at(path: str) -> int | None:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return None
