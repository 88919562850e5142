"""Checkpoints, changes and rewinds in words. Every line is safe to show on a terminal."""

import os
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.history.checkpoints.edits import Edit
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change, Checkpoint, Counts, Entry, Gap, ancestors, gap_cause, leaves

if TYPE_CHECKING:
    from guardfs.history.checkpoints.remedies import Remedy
    from guardfs.history.checkpoints.rewind import Plan, Result

_VERBS = ("deleted", "changed", "added")
_NAMED_GAPS = 5


def to_json(checkpoint: Checkpoint, workspace: str) -> Message:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(checkpoint.time))
    return {
        "id": checkpoint.id,
        "time": f"{stamp}.{int(checkpoint.time % 1 * 1000):03d}+00:00",
        "session": checkpoint.session,
        "workspace": workspace,
        "command": checkpoint.command,
        **checkpoint.counts._asdict(),
    }


def counted(counts: Counts) -> str:
    words = (
        (counts.deleted, tr("{count} deleted", count=counts.deleted)),
        (counts.changed, tr("{count} changed", count=counts.changed)),
        (counts.added, tr("{count} added", count=counts.added)),
    )
    return ", ".join(text for count, text in words if count)


def relative(path: str, workspace: str) -> str:
    return printable(os.path.relpath(path, workspace) if is_within(path, workspace) else path)


def change_lines(changes: Sequence[Change], workspace: str, limit: int, labels: Sequence[str] = ()) -> list[str]:
    """Deletions come first. A folder that came or went whole takes one line. `labels` follow the order of `_VERBS`."""
    label_of = dict(zip(_VERBS, labels or (tr("deleted"), tr("changed"), tr("added")), strict=True))
    whole = {change.path for change in changes if change.verb != "changed" and _is_folder(change)}
    tops: Counter[tuple[str, str]] = Counter()
    lost: set[str] = set()
    for change in leaves(changes):
        top = next((each for each in [*ancestors(change.path)][::-1] if each in whole), change.path)
        tops[change.verb, top] += 1
        if not labels and change.old and change.old.gap not in (Gap.NONE, Gap.REBUILDABLE):
            lost.add(top)
    width, lines = max(map(len, label_of.values())), []
    for (verb, path), count in sorted(tops.items(), key=lambda item: (_VERBS.index(item[0][0]), item[0][1]))[:limit]:
        files = "/" + (" " + tr("({count} files)", count=count) if count > 1 else "") if path in whole else ""
        lines.append(f"  {label_of[verb]:<{width}}  {relative(path, workspace)}{files}")
        if path in lost:
            lines[-1] += "  " + (tr("(not all of it has a copy)") if path in whole else tr("(no copy)"))
    return lines + (["  " + tr("and {count} more", count=len(tops) - limit)] if len(tops) > limit else [])


def plan_lines(plan: "Plan", workspace: str, is_protected: Callable[[Change], bool], limit: int) -> list[str]:
    """What a rewind would do."""
    own = (f"{workspace}/.git", f"{workspace}/.jj", *plan.target.git_dirs)
    steps = [step for step in plan.steps if not any(is_within(step.path, folder) for folder in own)]
    lines = change_lines(steps, workspace, limit, (tr("delete"), tr("restore"), tr("bring back")))
    if plan.repository == "restored":
        lines.append("  " + tr("The repository is put back: its branches, index, stashes and objects."))
    elif plan.repository == "repaired" or len(steps) < len(plan.steps):
        lines.append("  " + tr("Files in the repository's own folder are put back."))
    if plan.repository == "left" and not plan.git:
        lines.append("  " + tr("The branches and the index stay as they are. `--git` takes them back too."))
    for step in (step for step in steps if step.new and step.new.digest in plan.merged):
        lines.append("  " + tr("{path} keeps the other changes to it.", path=relative(step.path, workspace)))
    if plan.others:
        text = tr(
            "{count} path(s) that this run did not change stay as they are. `--force` takes them back too.",
            count=plan.others,
        )
        lines.append(f"  {text}")
    if plan.steps and not plan.is_certain:
        lines.append("  " + tr("The author of these changes is unknown, so your own may be among them."))
    for step in filter(is_protected, plan.steps):
        lines.append("  " + tr("This is a protected path: {path}", path=relative(step.path, workspace)))
    for change in plan.rebuildable[:limit]:
        text = tr("{path} stays as it is, because a tool rebuilds it.", path=relative(change.path, workspace))
        lines.append(f"  {text}")
    return lines


def remedy_line(remedies: Sequence[tuple["Remedy", str]]) -> str:
    """One line for a shell, from each workspace's remedy, with a comment on what they would leave."""
    line = "; ".join(remedy.line for remedy, _ in remedies)
    left = ", ".join(named([*remedy.left], workspace) for remedy, workspace in remedies if remedy.left)
    return f"{line}  # {tr('except for {paths}', paths=left)}" if left else line


def named(paths: Sequence[str], workspace: str) -> str:
    names = [relative(path, workspace) for path in paths[:_NAMED_GAPS]]
    return ", ".join([*names, "…"] if paths[_NAMED_GAPS:] else names)


def outcome_line(plan: "Plan", result: "Result") -> str:
    if len(result.done) >= len(plan.steps):
        return tr("Done. `guardfs rewind {id}` takes this rewind back.", id=result.before.id)
    return tr(
        "Only {done} of {total} steps were taken. Run it again for the rest, or `guardfs rewind {id}` to reverse them.",
        done=len(result.done),
        total=len(plan.steps),
        id=result.before.id,
    )


def left_lines(left: Mapping[str, str], workspace: str) -> list[str]:
    return [
        tr("Left alone: {path}: {reason}.", path=relative(path, workspace), reason=reason)
        for path, reason in left.items()
    ]


def gap_lines(gaps: Mapping[str, Entry], workspace: str) -> list[str]:
    lines = [
        tr("Checkpoints do not cover {path}, because {cause}.", path=relative(path, workspace), cause=gap_cause(entry))
        for path, entry in list(gaps.items())[:_NAMED_GAPS]
    ]
    more = len(gaps) - len(lines)
    return [*lines, tr("and {count} more: `guardfs checkpoints` lists them", count=more)] if more else lines


def destruction(before: Checkpoint, deleted: int, is_repository_damaged: bool) -> str:
    facts = [tr("{count} files were just deleted.", count=deleted)] if deleted else []
    facts += [tr("The git repository has been damaged.")] if is_repository_damaged else []
    return " ".join([*facts, tr("`guardfs rewind {id}` takes that back.", id=before.id)])


def thinned(runs: int) -> str:
    return tr(
        "For lack of room, {count} earlier run(s) can no longer be rewound. "
        "Raise `max_megabytes` under [checkpoints] in your policy.",
        count=runs,
    )


def timeline_lines(history: History, checkpoints: Sequence[Checkpoint]) -> Iterator[str]:
    """Each checkpoint of one run, with the command that ran next, and beneath it what each command then changed."""
    moments = {"start": tr("start"), "end": tr("end"), "rewind": tr("before a rewind"), "command": ""}
    lines = history.edits.commands(session := checkpoints[0].session)
    edits: defaultdict[int, defaultdict[int, list[Edit]]] = defaultdict(lambda: defaultdict(list))
    numbers = [each.number for each in history.checkpoints(session)]
    for edit in history.edits.of(session):
        edits[numbers[max(bisect_right(numbers, edit.after) - 1, 0)]][edit.command].append(edit)
    for checkpoint in checkpoints:
        command = checkpoint.command and tr("then: {command}", command=shortened(printable(checkpoint.command), 100))
        clock = time.strftime("%H:%M:%S", time.localtime(checkpoint.time))
        yield f"  {checkpoint.id}  {clock}  " + "; ".join(filter(None, (moments[checkpoint.kind], command)))
        for number, own in edits[checkpoint.number].items():
            changed = counted(Counts.of(history.work_of(own, checkpoint.git_dirs)))
            is_git = not all(history.is_work(edit.change.path, checkpoint.git_dirs) for edit in own)
            if changed or is_git:
                by = tr(
                    "by command {number}: {command}",
                    number=number,
                    command=shortened(printable(lines.get(number, "")), 100),
                )
                yield f"      {changed or tr('git only')} {by if number else ''}".rstrip()


def _is_folder(change: Change) -> bool:
    return any(entry and entry.is_folder for entry in (change.old, change.new))
