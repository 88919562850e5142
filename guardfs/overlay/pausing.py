"""Makes a caller wait for an answer without making anyone else wait.

The kernel holds a folder's lock while it asks for a create, delete or rename there, so waiting in that request would
freeze all who list the folder. The request is *bounced* instead, with ESTALE. The kernel drops the lock and retries
once, starting with a `getattr` on the folder from the same thread, and that is where the caller waits.
"""

import errno
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pyfuse3
import trio

from guardfs.approval.broker import Broker
from guardfs.approval.interruptions import ask_unless_interrupted
from guardfs.approval.requests import Answer, Request
from guardfs.base.terms import Outcome

_RETRY_SECONDS = 1.0
_DELIVERY_POLL_SECONDS = 0.01
# truncate, chmod, chown, utimes and the xattr calls by path, which the kernel retries. utimensat may have none.
_BY_PATH = {
    "x86_64": {76, 90, 92, 94, 132, 188, 189, 197, 198, 235, 260, 261, 268, 280, 452},
    "aarch64": {5, 6, 14, 15, 45, 53, 54, 88, 452},
}


@dataclass(eq=False)
class Bounce:
    folders: tuple[int, ...]
    shown: object
    answer: Answer | None = None
    answered: trio.Event = field(default_factory=trio.Event)


class Pauses:
    def __init__(self, broker: Broker, nursery: trio.Nursery) -> None:
        self.bounced: dict[int, Bounce] = {}  # by thread
        self.uncached: Counter[int] = Counter()  # folders whose attributes the kernel must ask for each time
        self._waiting_in_place: set[trio.lowlevel.Task] = set()
        self._broker = broker
        self._nursery = nursery

    async def wait_here(self, request: Request) -> None:
        """Returns on approval."""
        task = trio.lowlevel.current_task()
        self._waiting_in_place.add(task)
        try:
            _raise_unless_allowed(await ask_unless_interrupted(self._broker, request))
        finally:
            self._waiting_in_place.remove(task)

    async def deliver_answers(self) -> None:
        """Returns once those who are paused now have heard their answers. A bounced caller must call again for it."""
        paused = self._paused()
        with trio.move_on_after(2 * _RETRY_SECONDS):
            while paused := paused & self._paused():
                await trio.sleep(_DELIVERY_POLL_SECONDS)

    def bounce(self, tid: int, request: Request, folders: tuple[int, ...], shown: object) -> OSError:
        """File the question, and return the error that makes the kernel retry."""
        bounce = self.bounced[tid] = Bounce(folders, shown)
        self.uncached.update(folders)
        for folder in folders:
            with suppress(FileNotFoundError):
                pyfuse3.invalidate_inode(pyfuse3.InodeT(folder), attr_only=True)
        self._nursery.start_soon(self._ask, tid, request, bounce)
        return OSError(errno.ESTALE, "bounced")

    async def wait_if_bounced(self, tid: int, folder: int) -> None:
        bounce = self.bounced[tid]
        if folder in bounce.folders:
            await bounce.answered.wait()
            if bounce.answer is not None and bounce.answer.outcome is Outcome.WITHDRAWN:
                self.bounced.pop(tid, None)
                _raise_unless_allowed(bounce.answer)

    def _paused(self) -> set[object]:
        return {*self.bounced.values(), *self._waiting_in_place}

    async def _ask(self, tid: int, request: Request, bounce: Bounce) -> None:
        try:
            bounce.answer = await ask_unless_interrupted(self._broker, request)
        finally:
            bounce.answered.set()
            self.uncached -= Counter(bounce.folders)  # in place: the overlay holds this very counter
        await trio.sleep(_RETRY_SECONDS)
        if self.bounced.get(tid) is bounce:  # the retry found that it had nothing left to do
            del self.bounced[tid]


def _raise_unless_allowed(answer: Answer) -> None:
    if not answer.allowed:
        raise OSError(errno.EINTR if answer.outcome is Outcome.WITHDRAWN else errno.EACCES, answer.reason)


def calls_by_path(tid: int) -> bool:
    """A call on a descriptor is not retried: its program would see the ESTALE."""
    try:
        with open(f"/proc/{tid}/syscall") as file:
            number, _, second_argument, *_ = file.read().split()
        return int(number) in _BY_PATH.get(os.uname().machine, ()) and (
            int(number) not in (88, 261, 280) or second_argument != "0x0"
        )
    except (OSError, ValueError):
        return False
