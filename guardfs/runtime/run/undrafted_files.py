"""Saves a file that stays out of the draft although its folder is in it, as `~/.claude.json` does.

Such a file is a mount point, so the kernel would refuse the rename with which its program saves it.
"""

import os
from functools import partial

from guardfs.base.files import read_regular_file
from guardfs.base.nofollow import opened_parent
from guardfs.core.overlay.intents import Judge
from guardfs.core.overlay.staging import put_copy_in_place
from guardfs.core.policy.contents import MAX_JUDGED_BYTES
from guardfs.core.syscalls.workers import Loop
from guardfs.hints.hints import ProgramHints
from guardfs.runtime.guard import Guard
from guardfs.runtime.overlay.caching import CachingOverlay


class UndraftedFiles:
    def __init__(self, guard: Guard, overlay: CachingOverlay) -> None:
        self._guard, self._overlay, self._loop = guard, overlay, Loop(guard.nursery)

    def save(self, holder: str, path: str, tid: int) -> bool:
        """Gives the real file the content at `holder`, as the overlay would. False where that needs a question."""
        return self._loop.run(partial(self._save, holder, path, tid))

    async def _save(self, holder: str, path: str, tid: int) -> bool:
        guard, tokens = self._guard, self._overlay.tokens
        intent = Judge(guard.policy, guard.processes.actor(tid), ProgramHints(), tokens).land(holder, path)
        content = read_regular_file(holder, MAX_JUDGED_BYTES) if intent.judged is None else intent.judged
        if intent.obstacles or len(content) > MAX_JUDGED_BYTES:
            return False
        if tokens:
            tokens.remember(path)
            if tokens.keeps_login(path, content):
                return True
            content = tokens.restored(path, content)
        guard.records.begin(intent.change)
        try:
            with opened_parent(path) as (folder, name):
                landing = self._overlay.for_host(intent, content)
                put_copy_in_place(landing, os.stat(holder).st_mode, folder, os.fsencode(name), 0)
        finally:
            guard.records.end(intent.change)
        return True
