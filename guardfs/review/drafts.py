"""What a run's draft holds, and what an accept would do with it now."""

import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace

from guardfs.base.paths import lineage
from guardfs.base.text import shortened
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.plan import plan_accept
from guardfs.history.drafts.store import Draft
from guardfs.review.changes import listed, with_dependencies_folded
from guardfs.review.model import PathChange

_MAX_COMMITS = 1000
_MAX_BYTES = 64 << 10  # of one commit


def draft_changes(draft: Draft) -> tuple[list[PathChange], list[str]]:
    """The changes, and in words the commits and what would become of them."""
    change_set = ChangeSet(draft)
    plan = plan_accept(change_set)
    protected, found = {step.path for step in plan.protected}, []
    for change in listed(change_set.work, draft.workspaces):
        conflict = next((plan.left[each] for each in lineage(change.path) if each in plan.left), "")
        marked = replace(change, protected=change.path in protected, conflict=conflict)
        found.append(replace(marked, recoverable=True, way_back="discard"))
    shown = {each for change in change_set.work for each in lineage(change.path)}
    commits = []
    for each in plan.repositories:
        commits += [f"{each.folder}: {note}" for note in each.notes]
        tips = (os.fsdecode(value) for _, value in each.moves if value)
        commits += dict.fromkeys(line for tip in tips for line in _new_commits(change_set, each.folder, tip))
    commits += [
        f"{path}: {reason}" for path, reason in plan.left.items() if path not in shown or "/.git/" in f"{path}/"
    ]
    return with_dependencies_folded(found), commits


def _new_commits(change_set: ChangeSet, git_folder: str, tip: str) -> Iterator[str]:
    """The id and subject of each commit that leads to a tip, by first parents. A packed one ends the list."""
    for _number in range(_MAX_COMMITS):
        entry = change_set.upper.get(path := f"{git_folder}/objects/{tip[:2]}/{tip[2:]}")
        if not entry or not entry.is_file or os.path.lexists(path):
            return
        try:
            text = zlib.decompressobj().decompress(change_set.read(entry, _MAX_BYTES), _MAX_BYTES)
        except zlib.error:
            return
        header, _, message = text.decode(errors="replace").partition("\n\n")
        yield f"{tip[:10]} " + shortened(message.partition("\n")[0], 100)
        tip = next(iter(re.findall(r"(?m)^parent (\w+)$", header)), "")
