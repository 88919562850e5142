"""A plan to accept a draft, in words. Every line is safe to show on a terminal."""

from guardfs.base.language import tr
from guardfs.history.checkpoints.reports import change_lines, relative
from guardfs.history.drafts.plan import Plan


def plan_lines(plan: Plan, limit: int) -> list[str]:
    """What will land, and which protected files will not. `Plan.left` is not among them."""
    workspace, labels = plan.change_set.workspace, (tr("delete"), tr("change"), tr("add"))
    lines = change_lines(plan.steps, workspace, limit, labels)
    for path in sorted(plan.merged):
        lines.append("  " + tr("{path} keeps the other changes to it.", path=relative(path, workspace)))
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
