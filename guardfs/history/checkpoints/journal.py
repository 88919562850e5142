"""The names that a run is changing, and that no scan has recorded yet.

Each guard notes them in a file of its own, so that a scan by another process, or after the guard was killed, still
knows whose they are. Call all but `Journal.add` with the workspace's history locked.
"""

import fcntl
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from guardfs.base import places
from guardfs.history.checkpoints.edits import Author, Command
from guardfs.history.checkpoints.model import Change, Entry, Gap, ancestors
from guardfs.history.store import store_folder

HEARTBEAT_SECONDS = 0.1  # how often a guard touches its journal while that holds a claim
_SILENCE_NANOSECONDS = 300_000_000


class Claim(NamedTuple):
    command: Command
    is_tree: bool = False  # a folder was moved, so all beneath the name is claimed too
    time: float = 0  # by the monotonic clock
    stamp: int | None = None  # of what had the name before the call
    is_mode_only: bool = False  # the content is still not the run's
    on_overlay: bool = False
    can_wait: bool = False  # for git to be quiet
    tid: int = 0  # the thread that made the call


class Claims(NamedTuple):
    session: str
    by_path: Mapping[str, Claim]
    killed_at: int | None = None  # about when its guard died, in nanoseconds
    file: str = ""
    is_overwritten: Callable[[str], bool] = lambda path: False  # as in `Journal`

    def of(self, path: str) -> Claim | None:
        above = (claim for each in ancestors(path) if (claim := self.by_path.get(each)) and claim.is_tree)
        return self.by_path.get(path) or next(above, None)


class Journal:
    """One run's claims. Any thread may use it."""

    def __init__(self, workspace_id: int, session: str) -> None:
        self.session = session
        self.claims: dict[str, Claim] = {}
        # Whether somebody else has changed a file since the overlay did.
        self.is_overwritten: Callable[[str], bool] = lambda path: False
        self.path = os.path.join(places.make_private(_folder(workspace_id)), session)
        self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._written: set[Command] = set()
        self._lock = threading.Lock()

    def add(self, path: str, claim: Claim) -> None:
        with self._lock:
            if (earlier := self.claims.get(path)) and earlier.is_tree:
                claim = claim._replace(is_tree=True)
            if earlier and claim.is_mode_only and not earlier.is_mode_only:
                claim = claim._replace(is_mode_only=False)
            self.claims[path] = claim
            if earlier is None or earlier[:2] != claim[:2]:
                self._write(self._records(path, claim))

    def copy(self) -> dict[str, Claim]:
        with self._lock:
            return dict(self.claims)

    def release(self, recorded: Mapping[str, Claim]) -> None:
        """Drops these claims, unless they were renewed meanwhile."""
        with self._lock:
            self.claims = {path: claim for path, claim in self.claims.items() if recorded.get(path) is not claim}
            self._written.clear()
            records = b"".join(self._records(*each) for each in self.claims.items())
            os.ftruncate(self._file, 0)
            self._write(records)

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._file)

    def close(self, is_recorded: bool) -> None:
        with self._lock:
            if is_recorded or not self.claims:
                with suppress(FileNotFoundError):
                    os.unlink(self.path)
            os.close(self._file)
            self._file = -1

    def _records(self, path: str, claim: Claim) -> bytes:
        command = b"" if claim.command in self._written else b"%b\0" % json.dumps(claim.command).encode()
        self._written.add(claim.command)
        return b"%b%d %d %b\0" % (command, claim.command.number, claim.is_tree, os.fsencode(path))

    def _write(self, records: bytes) -> None:
        with suppress(OSError):  # on a full disk, this guard's own scans still have the claims
            os.write(self._file, records)


def all_claims(workspace_id: int, own: Journal | None) -> list[Claims]:
    """Those of living guards come first."""
    found = [Claims(own.session, own.copy(), is_overwritten=own.is_overwritten)] if own else []
    with suppress(FileNotFoundError):
        for session in os.listdir(folder := _folder(workspace_id)):
            if not own or session != own.session:
                with suppress(FileNotFoundError):
                    found.append(_read(f"{folder}/{session}", session))
    return sorted(found, key=lambda claims: claims.killed_at is not None)


def attributed(
    changes: Sequence[Change], journals: Sequence[Claims], unheard: str | None
) -> Iterator[tuple[Change, Author]]:
    """The changes that runs made. Those that nobody claims go to `unheard`, a run whose writes are not heard."""
    unclaimed, rewritten = [], {}
    for change in changes:
        claimants = [(each, claim) for each in journals if (claim := each.of(change.path))]
        for journal, claim in claimants:
            author = Author(journal.session, claim.command)
            is_shared = len(claimants) > 1 or _changed_since(change.path, journal.killed_at)
            is_shared |= claim.on_overlay and not claim.is_tree and journal.is_overwritten(change.path)
            if is_shared and change.new and not change.new.is_folder:
                # What this run left there was never seen, so a rewind must find a conflict.
                yield change._replace(new=Entry(change.new.mode, gap=Gap.UNREADABLE)), author
            else:
                rewritten[change.old, change.new] = change.path, author
                yield change, author
        unclaimed += [] if claimants else [change]
    for change in unclaimed:
        path, author = rewritten.get((change.old, change.new), ("", Author("")))
        if path and change.old and _are_hard_links(path, change.path):
            yield change, author
        elif unheard:
            yield change, Author(unheard, is_certain=False)


def remove_abandoned(journals: Sequence[Claims]) -> None:
    """Call this once a scan of the whole workspace has been attributed."""
    for journal in journals:
        if journal.killed_at is not None:
            with suppress(FileNotFoundError):
                os.unlink(journal.file)


def _read(path: str, session: str) -> Claims:
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            killed_at: int | None = os.fstat(file.fileno()).st_mtime_ns + _SILENCE_NANOSECONDS
        except BlockingIOError:
            killed_at = None
        records = file.read().split(b"\0")[:-1]
    commands: dict[int, Command] = {}
    claims = {}
    for record in records:
        with suppress(ValueError, TypeError):  # cut short by a full disk
            if record.startswith(b"["):
                command = Command(*json.loads(record))
                commands[command.number] = command
            else:
                number, is_tree, name = record.split(b" ", 2)
                claims[os.fsdecode(name)] = Claim(commands.get(int(number), Command()), is_tree == b"1")
    return Claims(session, claims, killed_at, path)


def _changed_since(path: str, moment: int | None) -> bool:
    with suppress(OSError):
        return moment is not None and os.lstat(path).st_ctime_ns > moment
    return False


def _are_hard_links(one: str, other: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.lstat(one), os.lstat(other))
    return False


def _folder(workspace_id: int) -> str:
    return store_folder("journals", str(workspace_id))
