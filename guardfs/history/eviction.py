"""Chooses the copies to drop when the undo store is full: what a tool rebuilds, then the large before the small."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from guardfs.base.paths import lineage
from guardfs.base.rebuildable import is_in_rebuildable
from guardfs.history.changes.steps import Step, UndoStore
from guardfs.log.limits import Limits


class Lot(NamedTuple):
    """The copies of one file, or of one folder that was deleted whole."""

    is_rebuildable: bool
    size: int
    path: str
    session: str
    steps: list[Step]


def prune(store: UndoStore, limits: Limits) -> list[Lot]:
    """Holds the store to its limits, and returns what went for lack of room."""
    sizes = store.expire(limits.seconds)
    if (surplus := sum(sizes.values()) - limits.size) <= 0:
        return []
    dropped = drop(store, [lot for session in sizes for lot in lots_of(store, session)], surplus)
    for session in {lot.session for lot in dropped}:
        store.measure(session)
    return dropped


def drop(store: UndoStore, lots: list[Lot], size: int) -> list[Lot]:
    """Frees `size` bytes, if the lots hold as much. Their steps stay, so that undo can say what is missing."""
    dropped = []
    for lot in sorted(lots, key=lambda lot: (not lot.is_rebuildable, -lot.size)):
        if size > 0 and not store.is_being_undone(lot.session):
            for step in lot.steps:
                store.drop_copy(lot.session, step)
            dropped.append(lot)
            size -= lot.size
    return dropped


def lots_of(store: UndoStore, session: str) -> Iterator[Lot]:
    steps = store.steps(session)
    folders = {step.path for step in steps if step.before and step.before.is_folder}
    present: set[str] = set()
    with suppress(OSError):
        present = set(os.listdir(store.place(session)))
    grouped: defaultdict[tuple[bool, str], list[Step]] = defaultdict(list)
    for step in (step for step in steps if step.copy in present):
        top = next((path for path in [*lineage(step.path)][::-1] if path in folders), step.path)
        grouped[is_in_rebuildable(step.path), top].append(step)
    for (is_rebuildable, path), own in grouped.items():
        yield Lot(is_rebuildable, sum(step.before.size for step in own if step.before), path, session, own)
