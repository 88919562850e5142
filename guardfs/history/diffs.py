"""Shows changes as a unified diff: those between two checkpoints, and those that a run's approved steps add up to."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from guardfs.base.diffs import MAX_COMPARED_BYTES, MAX_UNFOLDED, file_diff, line_counts
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.nofollow import opened_file, opened_parent
from guardfs.base.paths import is_within
from guardfs.base.text import printable
from guardfs.history.changes.files import FileState, file_state, same
from guardfs.history.changes.open_changes import moved
from guardfs.history.changes.steps import Action, Stage, Step, Steps
from guardfs.history.checkpoints.model import Change, Counts, Entry, ancestors, gap_cause, leaves, parent_of
from guardfs.history.checkpoints.reports import counted, relative


class Source(Protocol):
    """What holds the contents of changes: a workspace's history, or a draft."""

    workspace: str

    def read(self, entry: Entry, limit: int | None = None) -> bytes: ...


def unified(history: Source, changes: Sequence[Change], fold: bool) -> Iterator[str]:
    for (path, old, new), title, is_folded in _listed(history, changes, fold):
        yield f"# {title}"
        if gap := next((entry for entry in (old, new) if entry and entry.gap), None):
            yield "# " + tr("It was not kept, because {cause}.", cause=gap_cause(gap))
        elif not is_folded:
            name = relative(path, history.workspace)
            yield from _mode_lines(old, new)
            labels = f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null"
            yield from file_diff(_content(history, old), _content(history, new), *labels)


def stat_lines(history: Source, changes: Sequence[Change], fold: bool) -> Iterator[str]:
    for change, title, is_folded in _listed(history, changes, fold):
        is_file = not is_folded and not change.gap and any(each and each.is_file for each in (change.old, change.new))
        lines = line_counts(_content(history, change.old), _content(history, change.new)) if is_file else None
        yield title + (f" | +{lines[0]} -{lines[1]}" if lines else "")
    yield counted(Counts.of(changes))


def _listed(history: Source, changes: Sequence[Change], fold: bool) -> Iterator[tuple[Change, str, bool]]:
    """Each change that gets a line, with that line, and whether it stands for a whole folder."""
    verbs = {"added": tr("added"), "changed": tr("changed"), "deleted": tr("deleted")}
    counts, shown = _folds(
        [each.path for each in changes], {each.path for each in changes if fold and each.verb != "changed"}
    )
    shown &= {each.path for each in leaves(changes)} | counts.keys()
    for change in (each for each in changes if each.path in shown):
        title = f"{verbs[change.verb]} {relative(change.path, history.workspace)}{counts.get(change.path, '')}"
        yield change, title, change.path in counts


def _content(history: Source, entry: Entry | None) -> bytes:
    content = history.read(entry, MAX_COMPARED_BYTES) if entry else b""
    return b"-> %s\n" % content if entry and entry.is_link else content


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


def step_lines(store: Steps, session: str, steps: Sequence[Step], fold: bool, stat: bool) -> Iterator[str]:
    """With `stat`, one line for each path. The new side of a diff is read from the disk, so it may hold later edits."""
    found = differences(steps)
    counts, shown = _folds(
        [each.first.path for each in found], {each.first.path for each in found if fold and each.is_whole_folder}
    )
    for difference in (each for each in found if each.first.path in shown):
        count = counts.get(difference.first.path, "")
        yield ("" if stat else "# ") + difference.summary + count
        if not stat and not count and difference.first.target is None:
            try:
                yield from _compared(store, session, difference)
            except (OSError, StorageError) as error:
                yield "# " + tr("Cannot compare it: {cause}.", cause=getattr(error, "strerror", error))


def _compared(store: Steps, session: str, difference: Difference) -> Iterator[str]:
    before, after, settled = difference.first.before, difference.last.after, difference.last.stage is Stage.SETTLED
    now = None if settled and after is None else file_state(difference.now_at)
    if settled and not same(now, after):
        yield "# " + tr("It has changed since the run. This compares with what is there now.")
    yield from _mode_lines(before, now)
    if (step := difference.content) is None:
        return
    if step.lacks_copy:
        yield "# " + tr("No copy of the earlier content was kept.")
        return
    if store.has_dropped(session, step):
        raise StorageError(tr("its copy was dropped when the undo store was full"))
    old, new = (os.fsencode(f"-> {each.content}\n") if each and each.is_link else b"" for each in (before, now))
    if step.copy:
        old = store.contents.read(step.copy, MAX_COMPARED_BYTES + 1)
    if now and now.is_file:
        with opened_parent(difference.now_at) as place, opened_file(*place) as file:
            new = os.read(file, MAX_COMPARED_BYTES + 1)
    yield from file_diff(
        old, new, difference.first.path if before else "/dev/null", difference.now_at if now else "/dev/null"
    )


def _folds(paths: Sequence[str], whole: Collection[str]) -> tuple[dict[str, str], set[str]]:
    """The large ones of the folders that came or went `whole`, each with its count of files, and the paths to show."""
    tops = {path: next((each for each in [*ancestors(path)][::-1] if each in whole), "") for path in paths}
    sizes = Counter(tops[path] for path in tops.keys() - set(map(parent_of, paths)))
    counts = {
        top: "/ " + tr("({count} files)", count=size) for top, size in sizes.items() if top and size > MAX_UNFOLDED
    }
    return counts, {path for path, top in tops.items() if top not in counts}


def _mode_lines(old: Entry | FileState | None, new: Entry | FileState | None) -> list[str]:
    return [f"old mode {old.mode:06o}", f"new mode {new.mode:06o}"] if old and new and old.mode != new.mode else []
