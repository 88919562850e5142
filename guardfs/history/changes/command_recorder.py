"""Keeps what an approved command is about to destroy in a native folder, where the overlay sees nothing."""

import math
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from guardfs.base.nofollow import opened_parent
from guardfs.base.paths import child, is_within_any, outermost
from guardfs.base.rebuildable import is_in_rebuildable, looks_rebuildable
from guardfs.core.approval.requests import CommandRequest
from guardfs.core.policy.verdicts import Policy
from guardfs.history.changes.copies import Copies
from guardfs.history.changes.files import file_state, same
from guardfs.history.changes.steps import Stage, Step
from guardfs.history.git_queries import cleans, git_command, lost_to_git

MAX_ENTRIES = 50_000


class Stakes(NamedTuple):
    names: list[str]  # a folder comes after its entries, as when they are removed
    beyond: list[str]  # what is too big to keep, or cannot be read
    size: int = 0  # of what can be kept


class CommandRecorder:
    """Its methods block, and belong in a thread."""

    def __init__(self, copies: Copies, policy: Policy) -> None:
        self._copies = copies
        self._writable = policy.writable
        self._git_dirs = policy.git_dirs

    def glance(self, request: CommandRequest, seconds: float) -> Stakes | None:
        """A survey, unless it would take longer than that."""
        with suppress(TimeoutError):
            return None if git_command(request.raw_command) else self.survey(request, time.monotonic() + seconds)
        return None

    def survey(self, request: CommandRequest, deadline: float = math.inf) -> Stakes:
        """Where not all fits, a person's files come before what a tool rebuilds, and small ones before large."""
        names: list[str] = []
        beyond: dict[str, None] = {}
        files: list[tuple[bool, int, str, str]] = []
        for root, skipped in (*self._roots(request), *((path, "") for path in request.removes)):
            first = len(names)
            for path, found in _tree(root, skipped):
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(names) >= MAX_ENTRIES:
                    beyond[root] = None
                    break
                names.append(path)
                if found and stat.S_ISREG(found.st_mode):
                    files.append((is_in_rebuildable(path), found.st_size, path, root))
                if found and not stat.S_ISLNK(found.st_mode) and not os.access(path, os.R_OK):
                    beyond[path] = None
            names[first:] = names[first:][::-1]
        room, total, left_out = self._copies.room_for(""), 0, set()
        for is_rebuildable, size, path, root in sorted(files):
            if total + size <= (min(room, self._copies.room()) if is_rebuildable else room):
                total += size
            else:
                left_out.add(path)
                beyond[root if is_rebuildable else path] = None
        return Stakes([name for name in names if name not in left_out], list(beyond), total)

    def keep(self, request: CommandRequest, progress: Callable[[int, int], None] = lambda *_: None) -> list[Step]:
        stakes = self.survey(replace(request, removes=()))  # the overlay keeps those as they go
        steps: list[Step] = []
        try:
            for name in stakes.names:
                steps.append(self._copies.take(name))
                steps[-1].stage = Stage.OPEN
                progress(len(steps), len(stakes.names))
            self._copies.add(steps)
        except BaseException:
            self._copies.remove(steps)
            raise
        self._copies.missed.update(dict.fromkeys(stakes.beyond))
        return steps

    def settle(self, request: CommandRequest, steps: list[Step]) -> None:
        """Call this when the command has ended. Copies of what it left alone are dropped."""
        git = git_command(request.raw_command)
        only_removes = git is None or cleans(git)
        for step in steps:
            with suppress(OSError):
                step.after, step.stage = file_state(step.path), Stage.SETTLED
            if only_removes and step.stage is Stage.SETTLED and not same(step.before, step.after):
                step.after = None  # whatever is there now came from a later command
        self._copies.update([step for step in steps if step.is_pending])
        self._copies.remove([step for step in steps if not step.is_pending])

    def _roots(self, request: CommandRequest) -> list[tuple[str, str]]:
        """Each with the name of a folder in it that the command leaves alone, if any."""
        named = [child(os.path.realpath(os.path.dirname(path)), os.path.basename(path)) for path in request.discards]
        if (git := git_command(request.raw_command)) is None:
            return [(root, "") for root in self._native_parts(named)]
        roots = []
        for top in (top for top in named if self._native_parts([top])):
            listed = lost_to_git(top, self._git_dirs, git)
            if listed is None:
                roots += [(root, child(top, ".git")) for root in self._native_parts([top])]
            else:
                roots += [(root, "") for root in self._native_parts(listed)]
        return roots

    def _native_parts(self, paths: list[str]) -> list[str]:
        inside = [path for path in paths if is_within_any(path, self._writable)]
        return outermost(inside + [each for each in self._writable if is_within_any(each, paths)])


def _tree(root: str, skipped: str) -> Iterator[tuple[str, os.stat_result | None]]:
    """A folder comes before its entries. A missing root counts: git may be about to put it back."""
    try:
        with opened_parent(root) as (folder, name):
            found = os.lstat(name, dir_fd=folder)
    except OSError:
        yield root, None
        return
    yield root, found
    unread = deque([root] if stat.S_ISDIR(found.st_mode) else [])
    while unread:
        with suppress(OSError), os.scandir(unread.pop()) as entries:
            for entry in (entry for entry in entries if entry.path != skipped):
                with suppress(FileNotFoundError):
                    yield entry.path, entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        (unread.appendleft if looks_rebuildable(entry.path) else unread.append)(entry.path)
