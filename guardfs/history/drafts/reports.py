"""A plan to accept a draft, in words. Every line is safe to show on a terminal."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.rebuildable import is_in_rebuildable, looks_rebuildable
from guardfs.base.text import printable
from guardfs.history.checkpoints import reports
from guardfs.history.checkpoints.model import Change, Counts, ancestors
from guardfs.history.checkpoints.reports import change_lines, counted, relative
from guardfs.history.drafts.plan import Plan

_NAMED_ALIKE = 40


def plan_lines(plan: Plan, limit: int) -> list[str]:
    """What will land, and which protected files will not. `Plan.left` is not among them."""
    workspace, labels = plan.change_set.workspace, (tr("delete"), tr("change"), tr("add"))
    lines = folded_lines(plan.steps, workspace, limit, labels)
    for path in sorted(plan.merged):
        lines.append("  " + tr("{path} keeps the other changes to it.", path=relative(path, workspace)))
    for path in (step.path for step in plan.steps if step.path in plan.change_set.losing_tokens):
        text = tr(
            "{path} gets a stand-in in place of your token, since a name changed.", path=relative(path, workspace)
        )
        lines.append(f"  {text}")
    for repository in plan.repositories:
        notes = repository.notes or ([tr("The index and objects are updated.")] if repository.steps else [])
        lines += [f"  {relative(repository.folder, workspace)}: {note}" for note in notes]
    for step in (each for each in plan.steps if each.path in plan.paths and plan.change_set.is_protected(each)):
        lines.append("  " + tr("This is a protected path: {path}", path=relative(step.path, workspace)))
    lines = lines or ["  " + tr("Nothing would change.")]
    if plan.protected:
        lines.append(tr("Protected files, which land only if you name or confirm each:"))
        lines += change_lines(plan.protected, workspace, len(plan.protected), labels)
    return lines


def folded_lines(changes: Sequence[Change], workspace: str, limit: int, labels: Sequence[str] = ()) -> list[str]:
    """Where not all changes fit, each dependency folder takes one line, so that it crowds out no edit."""
    groups: defaultdict[str, list[Change]] = defaultdict(list)
    for change in changes:
        above = (change.path, *ancestors(change.path)) if len(changes) > limit else ()
        found = [each for each in above if looks_rebuildable(each) and not is_within(workspace, each)]
        groups[found[-1] if found else ""].append(change)
    lines = change_lines(groups.pop("", []), workspace, limit, labels)
    for folder, inside in [*groups.items()][:limit]:
        lines.append(f"  {relative(folder, workspace)}/ {tr('(dependencies)')}  {counted(Counts.of(inside))}")
    return lines + (["  " + tr("and {count} more", count=len(groups) - limit)] if len(groups) > limit else [])


def left_lines(plan: Plan, left: Mapping[str, str]) -> Iterator[str]:
    """What stays in the draft, and why. Each conflict is named, unless there are many in a dependency folder."""
    change_set, seen = plan.change_set, Counter[str]()
    for path, reason in left.items():
        seen[reason] += 1
        if seen[reason] <= _NAMED_ALIKE or (path in plan.left and not is_in_rebuildable(path)):
            yield from reports.left_lines({path: reason}, change_set.workspace)
            entry, layer = change_set.upper.get(path), change_set.draft.layer_of(path)
            if path in plan.left and layer and entry and entry.is_file:
                yield "  " + tr("The draft's version is {path}", path=printable(layer.upper_path(path)))
    for reason, count in seen.items():
        if count > _NAMED_ALIKE:
            yield tr("Left alone, {count} paths in all: {reason}.", count=count, reason=reason)
    if count := len(plan.protected):
        line = printable(f"guardfs accept {change_set.draft.id} --path {shlex.quote(plan.protected[0].path)}")
        yield tr("{count} protected file(s) stay in the draft. Name each, as in: {example}", count=count, example=line)
