"""Holds the store to its limits. Each owner gives up its own holds, and a content goes with the last of them.

A workspace answers only to the `[checkpoints]` limits of its own latest run. Approved changes share `[undo]`.

A full workspace gives up the copies from build folders first, and then its oldest checkpoints. The newest always stays,
and so does the start of the latest run and of any that is still going. Approved changes give up what a tool rebuilds
first, and then large copies before small ones.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.paths import lineage
from guardfs.base.rebuildable import is_in_rebuildable
from guardfs.core.policy.verdicts import Policy
from guardfs.history.changes.steps import Steps
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import DAY, MEGABYTE, Checkpoint
from guardfs.history.checkpoints.timeline import Timeline
from guardfs.history.store import GoOn, setting_aside_if_damaged, undo_folder
from guardfs.log.limits import Limits, log_limits, undo_limits
from guardfs.log.store import Log

HEADROOM = 0.1  # of a size limit: freed beyond the need, so that the next change does not evict again
_MAX_HEADROOM = 0.5
_MOMENT_SECONDS = 1.0


class EvictionGroup(NamedTuple):
    """The copies of one file that an approved change replaced, or of one folder that it deleted whole."""

    is_rebuildable: bool
    size: int
    path: str
    session: str
    holds: list[bytes]


def for_a_moment() -> GoOn:
    deadline = time.monotonic() + _MOMENT_SECONDS
    return lambda: time.monotonic() < deadline


def prune(policy: Policy, go_on: GoOn = lambda: True) -> None:
    """Holds the log and the store to their limits, as far as that needs no run. It blocks."""
    with closing(Log()) as log:
        if log.exists():
            log.prune(log_limits(policy), go_on)
    with setting_aside_if_damaged(), closing(Steps()) as steps:
        prune_changes(steps, undo_limits(policy), go_on)
        _forget_abandoned_workspaces(steps, policy.workspaces)
        _free_forgotten_owners(steps, go_on)
        steps.contents.remove_strays()
        steps.store.shrink(go_on)
        if os.path.exists(undo_folder("steps.sqlite")) or os.path.exists(f"{places.state_dir()}/checkpoints"):
            from guardfs.history import migration

            migration.remove_abandoned_checkpoints(policy.workspaces)
            migration.migrate_changes(steps, go_on)


def prune_changes(steps: Steps, limits: Limits, go_on: GoOn = lambda: True) -> list[EvictionGroup]:
    """Holds the approved changes of ended runs to the limits, and returns what went for lack of room."""
    steps.expire(limits.seconds)
    sizes = steps.sizes_of_ended_runs()
    return drop_copies(steps, sizes, sum(sizes.values()) - limits.size, go_on=go_on)


def drop_copies(
    steps: Steps, sessions: Iterable[str], size: float, only_rebuildable: bool = False, go_on: GoOn = lambda: True
) -> list[EvictionGroup]:
    """Frees `size` bytes: first what a tool rebuilds, then the largest. The steps stay, to say what is missing."""
    groups = [group for session in sessions for group in _groups(steps, session)] if size > 0 else []
    dropped = []
    for group in sorted(groups, key=lambda group: (not group.is_rebuildable, -group.size)):
        if size > 0 and (group.is_rebuildable or not only_rebuildable) and not steps.is_being_undone(group.session):
            dropped.append(group)
            is_done = steps.contents.release(group.session, group.holds, go_on) and go_on()
            size = size - group.size if is_done else 0
    return dropped


def thin(history: History, go_on: GoOn = lambda: True, room: int = 0) -> int:
    """Drops a workspace's checkpoints until its limits hold. Returns how many starts of runs went for lack of room.

    Those past the age limit go first, then earlier runs' copies of build output, then the oldest checkpoints from
    within runs, and last the oldest starts. Once a run has twice added much, those from within runs also make room for
    a third time, so that the limit holds meanwhile. `room` is freed besides.
    """
    with history.locked():
        limits, timeline, lost_starts = history.limits, history.timeline, 0
        limit, expiry = limits.max_megabytes * MEGABYTE - room, time.time() - limits.max_days * DAY
        roomy = limit - min(*history.growths, _MAX_HEADROOM * limit)
        if history.used_bytes() <= roomy and timeline.oldest_time() >= expiry:
            return 0
        starts, needed = {run.start for run in timeline.runs()}, timeline.needed()
        spare = [each for each in timeline.all() if each.id not in needed]
        expired = [each for each in spare if each.time < expiry]
        if history.used_bytes() > limit:
            history.edits.drop_kept_output(but_of=timeline.current_sessions())
        if (expired or history.used_bytes() > roomy) and not _drop_checkpoints(history, expired, go_on):
            return 0
        for are_starts, allowed in ((False, roomy), (True, limit)):
            group = [each for each in spare if each.time >= expiry and (each.id in starts) == are_starts]
            is_full = history.used_bytes() > allowed
            while group and is_full and history.used_bytes() > min(allowed, (1 - HEADROOM) * limit):
                dropped, group = group[: (count := len(group) // 4 + 1)], group[count:]
                lost_starts += are_starts * len(dropped)
                if not _drop_checkpoints(history, dropped, go_on) or not go_on():
                    return lost_starts
    history.store.shrink(for_a_moment())
    return lost_starts


def _drop_checkpoints(history: History, dropped: Sequence[Checkpoint], go_on: GoOn) -> bool:
    """Also frees what only a scan between checkpoints saw. Returns whether it got through all."""
    before, gone = history.timeline.all(), {checkpoint.id for checkpoint in dropped}
    for checkpoint in dropped:
        history.timeline.remove(checkpoint)
    remaining, thinned = [each for each in before if each.id not in gone], {each.session for each in dropped}
    history.edits.compact(remaining)
    for checkpoint in (each for each in remaining if each.session in thinned):
        history.count(checkpoint)
    versions = [*(history.timeline.fact("unattributed") or [])[:1], *(each.state.version for each in remaining)]
    if not history.entries.keep_only(versions, go_on):
        return False
    return history.contents.release(history.timeline.id, history.entries.unused_digests(), go_on)


def _groups(steps: Steps, session: str) -> list[EvictionGroup]:
    own, held = steps.of(session), steps.contents.holds(session)
    folders = {step.path for step in own if step.before and step.before.is_folder}
    grouped: defaultdict[tuple[bool, str], dict[bytes, int]] = defaultdict(dict)
    for step in own:
        if step.before and step.copy and step.copy in held:
            top = next((path for path in [*lineage(step.path)][::-1] if path in folders), step.path)
            grouped[is_in_rebuildable(step.path), top][step.copy] = step.before.size
    return [EvictionGroup(kind, sum(sizes.values()), top, session, [*sizes]) for (kind, top), sizes in grouped.items()]


def _forget_abandoned_workspaces(steps: Steps, in_use: Sequence[str]) -> None:
    """Those in which nothing has run within their own age limit."""
    for number, path in steps.store.rows("SELECT id, path FROM workspaces"):
        timeline = Timeline(steps.store, number)
        if os.fsdecode(path) not in in_use and timeline.is_abandoned():
            with suppress(StorageError), steps.store.locked(str(number), wait=False):
                if timeline.is_abandoned():
                    timeline.forget()


def _free_forgotten_owners(steps: Steps, go_on: GoOn) -> None:
    store = steps.store
    query = "SELECT owner FROM usage EXCEPT SELECT id FROM workspaces EXCEPT SELECT session FROM runs"
    for (owner,) in store.rows(query):
        if not (
            store.delete("entries", "folder, name, born", "workspace = ?", owner, go_on=go_on)
            and store.delete("folders", "id", "owner = ?", owner, go_on=go_on)
            and steps.contents.release(owner, [*steps.contents.holds(owner)], go_on)
        ):
            return
        store.run("DELETE FROM usage WHERE owner = ?", owner)
