"""What a run's steps add up to, as a list and as a unified diff."""

import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from guardfs.base.diffs import MAX_COMPARED_BYTES, MAX_UNFOLDED, file_diff
from guardfs.base.language import tr
from guardfs.base.paths import is_within, lineage
from guardfs.base.text import printable
from guardfs.history.changes.files import FileState, file_state, opened_file, opened_parent, same
from guardfs.history.changes.open_changes import moved
from guardfs.history.changes.steps import Action, Stage, Step, UndoStore


@dataclass
class Difference:
    """All that happened to one name, or one move."""

    first: Step
    last: Step
    now_at: str
    content: Step | None = None  # the first step that could change the content

    @property
    def is_whole_folder(self) -> bool:
        before, after = self.first.before, self.last.after
        state = before or after
        return self.first.target is None and (before is None or after is None) and bool(state and state.is_folder)

    @property
    def summary(self) -> str:
        before, after, path = self.first.before, self.last.after, printable(self.first.path)
        if self.first.target is not None:
            return tr("moved    {path} -> {target}", path=path, target=printable(self.first.target))
        if before is None:
            return tr("created  {path}", path=path)
        return tr("deleted  {path}", path=path) if after is None else tr("changed  {path}", path=path)


def differences(steps: Sequence[Step]) -> list[Difference]:
    found: list[Difference] = []
    by_name: dict[str, Difference] = {}
    for step in steps:
        if step.target is not None:
            found.append(Difference(step, step, step.target))
            _follow(by_name, step, step.target)
            continue
        if step.path not in by_name:
            by_name[step.path] = Difference(step, step, step.path)
            found.append(by_name[step.path])
        difference = by_name[step.path]
        difference.last = step
        difference.content = difference.content or (step if step.action is Action.CHANGE else None)
    return [each for each in found if _matters(each)]


def folded(found: Sequence[Difference]) -> list[tuple[Difference, int]]:
    """A large folder that came or went whole stands for all in it. Each comes with the number that it stands for."""
    whole = {each.first.path for each in found if each.is_whole_folder}
    tops = [next((path for path in [*lineage(each.first.path)][::-1] if path in whole), None) for each in found]
    sizes = Counter(tops)
    return [
        (each, sizes[top] - 1 if top and sizes[top] > MAX_UNFOLDED else 0)
        for each, top in zip(found, tops, strict=True)
        if top in (None, each.first.path) or sizes[top] <= MAX_UNFOLDED
    ]


def _follow(by_name: dict[str, Difference], move: Step, target: str) -> None:
    ends = move.names
    holds_more = move.action is Action.EXCHANGE or bool(move.before and move.before.is_folder)
    names = [name for name in by_name if any(is_within(name, end) for end in ends)] if holds_more else ends
    for name, difference in [(name, by_name.pop(name)) for name in names if name in by_name]:
        if is_within(name, move.path):
            difference.now_at = moved(name, move.path, target)
        elif move.action is Action.EXCHANGE:
            difference.now_at = moved(name, target, move.path)
        else:
            continue
        by_name[difference.now_at] = difference


def _matters(difference: Difference) -> bool:
    first, last = difference.first, difference.last
    return first.target is not None or last.stage is not Stage.SETTLED or not same(first.before, last.after)


def unified(store: UndoStore, session: str, difference: Difference) -> Iterator[str]:
    """Lines that are safe to show. The new side is read from the disk, so it may hold later edits too."""
    yield f"# {difference.summary}"
    if difference.first.target is not None:
        return
    before, after = difference.first.before, difference.last.after
    try:
        settled = difference.last.stage is Stage.SETTLED
        now = None if settled and after is None else file_state(difference.now_at)
        if settled and not same(now, after):
            yield "# " + tr("It has changed since the run. This compares with what is there now.")
        if before and now and before.mode != now.mode:
            yield f"old mode {before.mode:06o}"
            yield f"new mode {now.mode:06o}"
        if difference.content is None:
            return
        if difference.content.lacks_copy:
            yield "# " + tr("No copy of the earlier content was kept.")
            return
        if store.has_dropped(session, difference.content):
            yield "# " + tr(
                "Cannot compare it: {cause}.", cause=tr("its copy was dropped when the undo store was full")
            )
            return
        old = _content(before, os.path.realpath(store.place(session, difference.content.copy or "")))
        new = _content(now, difference.now_at)
    except OSError as error:
        yield "# " + tr("Cannot compare it: {cause}.", cause=error.strerror)
        return
    labels = (
        path if state else "/dev/null" for path, state in ((difference.first.path, before), (difference.now_at, now))
    )
    yield from file_diff(old, new, *labels)


def _content(state: FileState | None, path: str) -> bytes:
    if state is None or not stat.S_ISREG(state.mode):
        return os.fsencode(f"-> {state.content}\n") if state and state.is_link else b""
    with opened_parent(path) as (folder, name), opened_file(folder, name) as file:
        return os.read(file, MAX_COMPARED_BYTES + 1)
