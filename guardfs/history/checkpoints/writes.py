"""One run's writes to one workspace, from the moment that each is heard until a scan has recorded it."""

import math
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial

from guardfs.base.files import is_open_for_writing, read_regular_file
from guardfs.base.paths import is_within
from guardfs.base.rebuildable import CACHE_MARKERS
from guardfs.core.process.procfs import RUNS, WAITS_FOR_DISK, thread_state
from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.git_data import GitData
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.journal import HEARTBEAT_SECONDS, Claim, Claims, Journal
from guardfs.history.checkpoints.model import Entry, Gap, ancestors, parent_of
from guardfs.history.checkpoints.scanner import stamp_of
from guardfs.history.contents import new_hash

_LONGEST_CALL_SECONDS = 2  # a call that has changed nothing by then has failed
_REPEAT_SECONDS = 0.004
_MAX_REMEMBERED = 4096
_COMPARED_BYTES = 64 << 10


class Writes:
    """It reads the store through a connection of its own, so it never waits for a checkpoint."""

    def __init__(self, workspace: str, journal: Journal, git: GitData) -> None:
        self.journal, self.git = journal, git
        self.heard_at = self._git_heard_at = 0.0
        self._reader = History(workspace)
        self.set_caches(self._reader.entries.caches())
        self._excused = frozenset(self.caches)  # those that were caches before the run could plant a sign
        self._made: set[str] = set()  # the folders that the run made

    def close(self, is_recorded: bool) -> None:
        self.journal.close(is_recorded)
        self._reader.close()

    def set_caches(self, caches: set[str]) -> None:
        """These are the folders that checkpoints now leave out."""
        self.caches = caches
        self._cache_at = lru_cache(_MAX_REMEMBERED)(partial(_nearest, caches))

    def cache_above(self, path: str) -> str | None:
        return self._cache_at(path.rpartition("/")[0])

    def is_excused(self, path: str) -> bool:
        return path in self._excused or not self._excused.isdisjoint(ancestors(path))

    def unrecorded(self, call: FileCall, command: Command) -> Iterator[str]:
        """The paths that must be recorded before a call goes on."""
        for path, found in _names(call, with_linked=True):
            if cache := self.cache_above(path):
                if (
                    found
                    and call.action is not Action.LINK
                    and cache not in self._excused
                    and (command.destroys or cache not in self._made)
                ):
                    yield path
            elif self._is_unrecorded(call, path, found, command):
                yield path
            elif not found and path.rpartition("/")[2] in CACHE_MARKERS and parent_of(path) not in self._made:
                yield parent_of(path)  # it stays covered, if a scan has seen it with no marker

    def needs_copy(self, path: str, entry: Entry, command: Command) -> bool:
        """Whether an entry that checkpoints only list must be kept. What the run itself made need not be."""
        edits = self._reader.edits
        if not entry.gap or entry.gap == Gap.REBUILDABLE:
            return False
        if (edits.with_copy(path, entry) or entry).gap:
            return command.destroys or not edits.is_by(self.journal.session, path, entry)
        with suppress(OSError):  # the copy may be a hard link, made for a deletion that then failed
            return os.lstat(path).st_nlink > 1
        return False

    def claim(self, call: FileCall, command: Command, is_asked: bool) -> bool:
        """Returns whether a claim should be recorded soon. That of a call that waits for an answer does not lapse."""
        self.heard_at = now = time.monotonic()
        names, is_urgent, is_mode_only = _names(call), False, call.action is Action.SET_MODE
        is_tree = bool(call.target and any(found and stat.S_ISDIR(found.st_mode) for _, found in names))
        for path, found in names:
            if self.cache_above(path):
                continue
            # Nobody else's change can be taken for one of these, so the record need not compete with git.
            is_object = self.git.is_loose(path) or self.git.is_draft(path)
            if can_wait := is_object or (call.on_overlay and self.git.holds(path)):
                self._git_heard_at = self._git_heard_at if self.git.is_lock(path) else now
            is_urgent |= not can_wait
            since, stamp = math.inf if is_asked else now, stamp_of(found) if found else None
            claim = Claim(command, is_tree, since, stamp, is_mode_only, call.on_overlay, can_wait, call.tid)
            self.journal.add(path, claim)
            if not found and (is_tree or call.file_type == stat.S_IFDIR):
                self._made.add(path)
        return is_urgent

    @property
    def is_git_busy(self) -> bool:
        return time.monotonic() - self._git_heard_at < HEARTBEAT_SECONDS

    @property
    def has_urgent_claims(self) -> bool:
        return not all(claim.can_wait for claim in self.journal.copy().values())

    def count(self) -> int:
        """How many claims show that the run is busy. Those that git has left behind do not."""
        if self.is_git_busy:
            return len(self.journal.claims)
        return sum(not claim.can_wait for claim in self.journal.copy().values())

    def finished(self, open_files: Callable[[], set[str]], in_new_folders: bool = True) -> dict[str, Claim]:
        """The claims whose calls have taken effect, and whose files the run has closed."""
        lapsed = time.monotonic() - _LONGEST_CALL_SECONDS
        claims = list(self.journal.copy().items())
        if not in_new_folders:
            is_git_busy = self.is_git_busy or all(self.git.is_lock(path) for path, _ in claims)
            claims = [(path, claim) for path, claim in claims if not (is_git_busy and claim.can_wait)]
            new = {path for path, _ in claims} & self._made
            claims = [(path, claim) for path, claim in claims if new.isdisjoint((path, *ancestors(path)))]
            # A file that is written again and again stays claimed, so its next write need not wait for a scan.
            recent = time.monotonic() - _REPEAT_SECONDS
            claims = [(path, claim) for path, claim in claims if not recent < claim.time < math.inf]
        done = {path: claim for path, claim in claims if _has_returned(path, claim, claim.time < lapsed)}
        # The overlay changes a file before /proc shows its writer's descriptor.
        opening = [path for path, claim in done.items() if claim.on_overlay and is_open_for_writing(path)]
        for path in open_files().union(opening) if any(map(os.path.lexists, done)) else ():
            done.pop(path, None)
            for folder in [each for each in ancestors(path) if each in done and done[each].is_tree]:
                del done[folder]
        return done

    def _is_unrecorded(self, call: FileCall, path: str, found: os.stat_result | None, command: Command) -> bool:
        folder, _, name = path.rpartition("/")
        is_folder = found is not None and stat.S_ISDIR(found.st_mode)
        claim = self.journal.claims.get(path)
        is_new = found is None or (claim is not None and not is_folder and not claim.is_mode_only)
        if is_new and self.git.is_lock(path):
            return False
        if (found is None and self.git.is_loose(path)) or (not is_folder and self.git.is_draft(path)):
            return False
        if claim and claim.on_overlay and self.journal.is_overwritten(path):
            return True
        if claim and claim.command != command and (claim.command.is_promised or command.is_promised):
            return True
        if claim and claim.is_mode_only and not is_folder and call.action is not Action.SET_MODE:
            return True
        if is_folder and call.target:
            return claim is None or claim.stamp is not None or path not in self._made
        if (claim and call.action is not Action.REMOVE) or (found is None and folder in self._made):
            return False
        entry, stamp = self._reader.entries.listing(folder, [name]).get(name, (None, 0))
        if found is None or entry is None:
            is_own = claim or Claims("", self.journal.claims).of(path)
            return (
                not is_own and (found is not None or entry is not None) and not (found and stat.S_ISSOCK(found.st_mode))
            )
        if is_folder:
            return entry.mode != found.st_mode
        if not entry.gap:
            return stamp != stamp_of(found) and (stamp != 0 or not _holds(path, found, entry))
        is_listed = (entry.mode, entry.size, entry.digest) == (found.st_mode, found.st_size, b"%d" % found.st_mtime_ns)
        return not claim and (not is_listed or (destroys(call, path) and self.needs_copy(path, entry, command)))


def destroys(call: FileCall, path: str) -> bool:
    """Whether a call takes the content away from a path, or lets a later write under another name do so."""
    names = [] if call.action is Action.SET_MODE else _names(call, with_linked=True)
    return any(found and is_within(path, name) for name, found in names)


def _names(call: FileCall, with_linked: bool = False) -> list[tuple[str, os.stat_result | None]]:
    """Each name that a call changes, and what has it now."""
    if call.target is None:
        return [(call.path, call.found)]
    if call.action is Action.LINK and not with_linked:
        return [(call.target, call.replaced)]
    return [(call.target, call.replaced), (call.path, call.found)]


def _holds(path: str, found: os.stat_result, entry: Entry) -> bool:
    """Compares a small file with its record. One that was recorded just after a write has no stamp to go by."""
    if (found.st_mode, found.st_size, found.st_nlink) != (entry.mode, entry.size, 1) or entry.size > _COMPARED_BYTES:
        return False
    with suppress(OSError):
        return entry.is_file and new_hash(read_regular_file(path, entry.size)).digest() == entry.digest
    return False


def _nearest(folders: set[str], path: str) -> str | None:
    return next((each for each in (path, *ancestors(path)) if each in folders), None)


def _has_returned(path: str, claim: Claim, has_lapsed: bool) -> bool:
    """Whether a call is over. An `open` makes or empties its file before /proc shows the descriptor."""
    found = None
    with suppress(OSError):
        found = os.lstat(path)
    if (stamp_of(found) if found else None) == claim.stamp:
        return has_lapsed and thread_state(claim.tid) != WAITS_FOR_DISK
    if found and stat.S_ISREG(found.st_mode) and not found.st_size:
        state = thread_state(claim.tid)
        return state != WAITS_FOR_DISK and (state != RUNS or has_lapsed)
    return True
