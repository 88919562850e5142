"""Makes a caller wait for an answer without making anyone else wait.

The kernel holds a folder's lock while it asks for a create, delete or rename there, so waiting in that request would
freeze all who list the folder. The request is *bounced* instead, with ESTALE. The kernel drops the lock and retries
once, starting with a `getattr` on the folder from the same thread, and that is where the caller waits.
"""

import errno
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

import pyfuse3
import trio

from guardfs.base.errors import SetupError
from guardfs.base.kernel import syscall_number
from guardfs.base.language import tr
from guardfs.base.terms import Outcome
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.interruptions import ask_unless_interrupted
from guardfs.core.approval.requests import Answer, Request

_RETRY_SECONDS = 1.0
_DELIVERY_POLL_SECONDS = 0.01
# The calls that change attributes by path. In the last two, the path can be null.
_BY_PATH = (
    *("truncate", "chmod", "fchmodat", "fchmodat2", "chown", "lchown", "fchownat", "utime", "utimes"),
    *("setxattr", "lsetxattr", "removexattr", "lremovexattr", "futimesat", "utimensat"),
)


@dataclass(eq=False)
class Bounce:
    """A call that was sent back, so that it can wait without the folder's lock."""

    folders: tuple[int, ...]
    answer: Answer | None = None
    answered: trio.Event = field(default_factory=trio.Event)


class Pauses:
    def __init__(self, broker: Broker, nursery: trio.Nursery) -> None:
        self.bounced: dict[int, Bounce] = {}  # by thread
        self.uncached: Counter[int] = Counter()  # folders whose attributes the kernel must ask for each time
        self._waiting_in_place: set[trio.lowlevel.Task] = set()
        self._broker = broker
        self._nursery = nursery

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Surrounds a wait inside the request itself, where the kernel would not retry."""
        task = trio.lowlevel.current_task()
        self._waiting_in_place.add(task)
        try:
            yield
        finally:
            self._waiting_in_place.remove(task)

    async def is_retry(self, tid: int) -> bool:
        """Whether the thread repeats a bounced call, which cannot be bounced again. If so, waits for its answer."""
        if (bounce := self.bounced.pop(tid, None)) is not None:
            await bounce.answered.wait()
        return bounce is not None

    async def deliver_answers(self) -> None:
        """Returns once those who are paused now have heard their answers. A bounced caller must call again for it."""
        paused = self._paused()
        with trio.move_on_after(2 * _RETRY_SECONDS):
            while paused := paused & self._paused():
                await trio.sleep(_DELIVERY_POLL_SECONDS)

    def bounce(self, tid: int, request: Request, folders: tuple[int, ...]) -> OSError:
        """File the question, and return the error that makes the kernel retry."""
        bounce = self.bounced[tid] = Bounce(folders)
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
                raise OSError(errno.EINTR, "interrupted")

    def _paused(self) -> set[object]:
        return {*self.bounced.values(), *self._waiting_in_place}

    async def _ask(self, tid: int, request: Request, bounce: Bounce) -> None:
        try:
            bounce.answer = await ask_unless_interrupted(self._broker, request)
        except Exception as error:  # in this task it would end the guard
            failure = Answer(Outcome.DENY, "fault", reason=tr("guardfs failed to ask: {cause}", cause=repr(error)))
            bounce.answer = self._broker.refuse(request, failure)
        finally:
            bounce.answered.set()
            self.uncached -= Counter(bounce.folders)  # in place: the overlay holds this very counter
        await trio.sleep(_RETRY_SECONDS)
        if self.bounced.get(tid) is bounce:  # the retry found that it had nothing left to do
            del self.bounced[tid]


def calls_by_path(tid: int) -> bool:
    """Whether the thread is in a call that names a path. One on a descriptor is not retried after ESTALE."""
    try:
        with open(f"/proc/{tid}/syscall") as file:
            number, _, second_argument, *_ = file.read().split()
        name = _calls_by_number().get(int(number))
        return name is not None and (name not in _BY_PATH[-2:] or second_argument != "0x0")
    except (OSError, ValueError):
        return False


@cache
def _calls_by_number() -> dict[int, str]:
    numbers = {}
    for name in _BY_PATH:
        with suppress(SetupError):  # this architecture has no such call
            numbers[syscall_number(name)] = name
    return numbers
