"""`daemon`: notifications for every guard, the watcher between runs, pruning, and the journal.

It holds no question, so it can stop at any moment and lose nothing. It sleeps until something happens.
"""

import fcntl
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import cache

import trio

from guardfs.base import client, places
from guardfs.base.errors import GuardfsError, ProtocolError, SetupError, sole_error
from guardfs.base.kernel import IN_DELETE, IN_MODIFY, IN_MOVED_TO, inotify_or_timer
from guardfs.base.language import language, tr
from guardfs.base.listening import announce_ready
from guardfs.base.nofollow import closing_descriptor
from guardfs.base.text import say
from guardfs.core.policy.loading import load_policy, user_policy_file
from guardfs.core.policy.verdicts import Policy
from guardfs.frontends import attaching
from guardfs.frontends.desktop.notifications import Desktop
from guardfs.frontends.notifications_text import DENY
from guardfs.frontends.phone.pusher import Pusher
from guardfs.history.eviction import prune
from guardfs.log.journald import Forwarder, journal_socket
from guardfs.service.idle_watcher import IdleWatcher

APPROVER = "notification"
_POLL_SECONDS = 2.0
_SETTLE_SECONDS = 0.2  # a row is visible a moment after its file was written
_PRUNE_SECONDS = 24 * 3600
_FIRST_LOOK_SECONDS = 3.0
# Checking a changed policy file takes pydantic, which would stay in memory. A child leaves the result in the cache.
_CHECK_POLICY = (
    "import sys; sys.path[:] = sys.argv[1:]; from guardfs.core.policy.loading import load_policy; load_policy([])"
)


def serve_daemon() -> None:
    """Serves until SIGTERM or SIGINT. A lock keeps a second daemon from starting."""
    os.chdir("/")
    with open(os.path.join(places.make_private(places.runtime_dir()), "daemon.lock"), "ab") as lock, sole_error():
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise SetupError(tr("The daemon is running already. See: systemctl --user status guardfs")) from error
        trio.run(_run)


async def _run() -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_Daemon(nursery).run)
            await anext(signals)
            nursery.cancel_scope.cancel()


class _Daemon:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._desktop = Desktop(lambda question, key: nursery.start_soon(_send_answer, question["id"], key))
        self._phone = Pusher(
            nursery, lambda name, key: nursery.start_soon(_send_answer, name, key, "phone"), cache(say)
        )
        self._between_runs = IdleWatcher()
        self._forwarder = Forwarder(journal_socket())
        self._has_work = trio.Event()
        self._prune_due = True
        self._policy: Policy | None = None  # None while the user's file is unusable
        self._policy_stamp: object = "unread"
        self._complaints: dict[str, str] = {}

    async def run(self) -> None:
        with closing_descriptor(_watch_own_files()) as changes:
            try:
                async with attaching.attached() as events, trio.open_nursery() as nursery:
                    nursery.start_soon(self._follow_guards, events)
                    nursery.start_soon(self._desktop.run)
                    nursery.start_soon(self._phone.run)
                    nursery.start_soon(self._follow_files, changes)
                    nursery.start_soon(self._prune_daily)
                    await self._housekeeping()
                    with trio.move_on_after(_FIRST_LOOK_SECONDS):
                        await self._desktop.first_look.wait()
                    announce_ready()
                    while True:
                        await self._has_work.wait()
                        await trio.sleep(_SETTLE_SECONDS)
                        self._has_work = trio.Event()
                        await self._housekeeping()
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._between_runs.watch, None)

    async def _follow_guards(self, events: AsyncIterator[attaching.SessionEvent]) -> None:
        waiting: set[str] = set()
        async for session, event in events:
            match event.get("event"):
                case "attached":
                    self._between_runs.guard_came(event["status"])
                    self._desktop.wake()
                case "asked" | "updated":
                    waiting.add(event["question"]["id"])
                    self._desktop.show(event["question"])
                    self._phone.show(event["question"])
                case "closed":
                    waiting.discard(event["id"])
                    self._desktop.withdraw(event["id"])
                    self._phone.withdraw(event["id"])
                case "record":
                    self._has_work.set()
                    self._desktop.wake()
                case "detached":
                    self._between_runs.guard_went(session)
                    for question_id in [each for each in waiting if client.session_of(each) == session]:
                        waiting.remove(question_id)
                        self._desktop.withdraw(question_id)
                        self._phone.withdraw(question_id)
                    self._has_work.set()

    async def _follow_files(self, changes: int) -> None:
        while True:
            await trio.lowlevel.wait_readable(changes)
            with suppress(BlockingIOError):
                os.read(changes, 1 << 16)
            # Each try at a damaged log writes beside it, and would bring about the next try.
            if "forward" not in self._complaints:
                self._has_work.set()
            await trio.sleep(_SETTLE_SECONDS)

    async def _prune_daily(self) -> None:
        while True:
            await trio.sleep(_PRUNE_SECONDS)
            self._prune_due = True
            self._has_work.set()

    async def _housekeeping(self) -> None:
        language.cache_clear()
        await self._attempt("forward", self._forwarder.forward)
        if (stamp := _stamp(user_policy_file())) != self._policy_stamp:
            self._policy_stamp = stamp
            checker = [sys.executable, "-I", "-c", _CHECK_POLICY, *sys.path]
            await trio.run_process(checker, check=False, capture_stderr=True)
            await self._attempt("policy", self._reload_policy)
        if self._prune_due and (policy := self._policy) is not None:
            self._prune_due = False
            await self._attempt("prune", lambda: prune(policy))

    def _reload_policy(self) -> None:
        """After a bad edit the watcher goes on by the old rules. Pruning stops: the limits may have been raised."""
        self._policy = None
        self._policy = load_policy([])
        self._between_runs.watch(self._policy)
        self._prune_due = True

    async def _attempt(self, name: str, job: Callable[[], None]) -> None:
        """Runs a job in a thread. A failure is reported once, and stops nothing else."""
        try:
            await trio.to_thread.run_sync(job)
        except GuardfsError as error:
            if self._complaints.get(name) != str(error):
                say(str(error))
            self._complaints[name] = str(error)
        else:
            self._complaints.pop(name, None)


async def _send_answer(question_id: str, key: str, approver: str = APPROVER) -> None:
    try:
        if key == DENY:
            await attaching.deny(question_id, approver)
        else:
            await attaching.approve(question_id, approver, key)
    except ProtocolError as error:
        say(str(error))


def _watch_own_files() -> int:
    """A descriptor that becomes readable after a write to the log, the settings or the user's policy."""
    with suppress(OSError):  # so that a first policy file is noticed too
        os.makedirs(places.config_dir(), exist_ok=True)
    folders = [places.make_private(places.state_dir()), *filter(os.path.isdir, [places.config_dir()])]
    return inotify_or_timer(folders, IN_MODIFY | IN_MOVED_TO | IN_DELETE, _POLL_SECONDS)


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
