"""The changes between two states, as a unified diff or as a table of lines added and removed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from guardfs.base.diffs import MAX_COMPARED_BYTES, MAX_UNFOLDED, file_diff, line_counts
from guardfs.base.language import tr
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change, Counts, Entry, ancestors, leaves
from guardfs.history.checkpoints.reports import counted, relative
from guardfs.history.checkpoints.rewind import gap_cause


def unified(history: History, changes: Sequence[Change], fold: bool) -> Iterator[str]:
    for change, count in _folded(changes, fold):
        name, old, new = relative(change.path, history.workspace), change.old, change.new
        yield f"# {_verb(change)} {name}{_files(count)}"
        if gap := next((entry for entry in (old, new) if entry and entry.gap), None):
            yield "# " + tr("It was not kept, because {cause}.", cause=gap_cause(gap))
        elif not count:
            if old and new and old.mode != new.mode:
                yield f"old mode {old.mode:06o}"
                yield f"new mode {new.mode:06o}"
            labels = f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null"
            yield from file_diff(_content(history, old), _content(history, new), *labels)


def stat_lines(history: History, changes: Sequence[Change], fold: bool) -> Iterator[str]:
    for change, count in _folded(changes, fold):
        is_file = not count and not change.gap and any(each and each.is_file for each in (change.old, change.new))
        lines = line_counts(_content(history, change.old), _content(history, change.new)) if is_file else None
        detail = f" | +{lines[0]} -{lines[1]}" if lines else _files(count)
        yield f"{_verb(change)} {relative(change.path, history.workspace)}{detail}"
    yield counted(Counts.of(changes))


def _folded(changes: Sequence[Change], fold: bool) -> Iterator[tuple[Change, int]]:
    whole = {each.path: each for each in changes if fold and each.verb != "changed"}
    listed = leaves(changes)
    tops = [next((path for path in [*ancestors(each.path)][::-1] if path in whole), "") for each in listed]
    sizes = Counter(tops)
    for change, top in zip(listed, tops, strict=True):
        if not top or sizes[top] <= MAX_UNFOLDED:
            yield change, 0
        elif top in whole:
            yield whole.pop(top), sizes[top]


def _content(history: History, entry: Entry | None) -> bytes:
    content = history.read(entry, MAX_COMPARED_BYTES) if entry and not entry.is_folder else b""
    return b"-> %s\n" % content if entry and entry.is_link else content


def _verb(change: Change) -> str:
    return {"added": tr("added"), "changed": tr("changed"), "deleted": tr("deleted")}[change.verb]


def _files(count: int) -> str:
    return "/ " + tr("({count} files)", count=count) if count else ""
