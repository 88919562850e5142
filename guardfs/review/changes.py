"""A run's changes: those in a workspace from its checkpoints, and the approved ones from their undo steps."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any, lineage
from guardfs.base.rebuildable import CACHE_NAMES, OUTPUT_NAMES
from guardfs.history.changes.files import FileState, file_state, same
from guardfs.history.changes.steps import Stage, Steps
from guardfs.history.changes.undo import rehearse
from guardfs.history.checkpoints.edits import net_changes
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.losses import deleted_work, has_damaged_repository
from guardfs.history.checkpoints.model import Change, Gap, ancestors, leaves, parent_of
from guardfs.history.checkpoints.remedies import remedy_for
from guardfs.history.checkpoints.rewind import plan_rewind
from guardfs.history.diffs import differences
from guardfs.review.model import PathChange, Run, Verb, WorkspaceHistory


def workspace_changes(history: History, run: Run, look: bool) -> tuple[WorkspaceHistory, list[PathChange]]:
    """With `look`, it plans a real rewind, which scans the workspace. Otherwise it goes by the last scan."""
    start = history.find(session := run.recorded_as)
    plan = plan_rewind(history, start) if look else None  # its scan also records a live or killed run's last writes
    remedy = remedy_for(history, session)
    left = plan.left if plan else remedy.left if remedy else {}
    stepped = {step.path for step in plan.steps} if plan else set()
    pending = stepped | (remedy.restored if remedy else set())

    edits = history.edits.of(session)
    last_edits, commands = {edit.change.path: edit for edit in edits}, history.edits.commands(session)
    own = [change for change in net_changes(edits) if history.is_work(change.path, start.git_dirs)]
    end = history.entries.current if run.state == "running" else history.checkpoints(session)[-1].state
    others = [
        change
        for change in history.entries.changes(start.state, end)
        if change.path not in last_edits and history.is_work(change.path, start.git_dirs)
    ]

    found = []
    for change in listed(own, [history.workspace]):
        path, edit = change.path, last_edits[change.path]
        reason = "" if path in stepped else next((left[each] for each in lineage(path) if each in left), "")
        if change.dependencies:
            reason = tr("a rewind leaves it, because a tool rebuilds it")
        found.append(
            replace(
                change,
                by="run" if edit.is_certain else "unknown",
                recoverable=not reason,
                way_back=None if reason else "rewind",
                reason=reason,
                command=commands.get(edit.command) or None,
                command_number=edit.command or None,
                undone=not reason and path not in pending,
            )
        )
    found += [replace(change, by="other") for change in listed(others, [history.workspace])]
    summary = WorkspaceHistory(
        history.workspace,
        start.id,
        remedy.line if remedy and pending else None,
        tuple(path for path in left if remedy and path in last_edits),
        git_changed=not all(history.is_work(path, start.git_dirs) for path in last_edits),
        git_damaged=has_damaged_repository(history, session, start, end),
        lost_files=bool(deleted_work(leaves(change for change in own if change.gap != Gap.REBUILDABLE))),
    )
    return summary, found


def listed(changes: Sequence[Change], workspaces: Sequence[str]) -> Iterator[PathChange]:
    """Those that a review lists, each with the folders that it may be folded under."""
    whole = {change.path for change in changes if change.verb != "changed"}
    for change in leaves(changes):
        entries = [entry for entry in (change.old, change.new) if entry]
        yield PathChange(
            change.path,
            change.verb,
            "run",
            recoverable=False,
            workspace=(workspace := _holder(change.path, workspaces)),
            is_folder=entries[-1].is_folder,
            dependencies=all(entry.gap == Gap.REBUILDABLE for entry in entries),
            within=outermost_of(change.path, whole),
            build_folder=folder_named(change.path, OUTPUT_NAMES, workspace) if workspace else None,
        )


def approved_changes(store: Steps, run: Run, session: str, look: bool) -> list[PathChange]:
    """With `look`, it rehearses an undo against the files as they are now. A move is a deletion and an addition."""
    found: dict[str, PathChange] = {}
    steps = store.of(session)
    pending = [step for step in steps if step.is_pending]
    left = rehearse(store, session, pending) if look else {}
    pending_names = {name for step in pending for name in step.names}
    states: dict[str, tuple[FileState | None, FileState | None]] = {}
    for each in differences(steps):
        first, last = each.first, each.last
        after = file_state(last.path) if last.stage is Stage.OPEN and not last.target else last.after
        ends = {first.path: (first.before, after)}
        if first.target is not None:
            ends = {first.path: (first.before or after, None), first.target: (None, after or first.before)}
        for path, (old, new) in ends.items():
            states[path] = states.get(path, (old, new))[0], new
    verbs = {path: _verb(*pair) for path, pair in states.items() if not same(*pair)}
    whole, parents = {path for path, verb in verbs.items() if verb != "changed"}, set(map(parent_of, verbs))
    for path, verb in verbs.items():
        if path in parents and verb != "changed":
            continue
        reason, state = left.get(path, ""), states[path][1] or states[path][0]
        found[path] = PathChange(
            path,
            verb,
            "run",
            recoverable=not reason,
            way_back=None if reason else "undo",
            reason=reason,
            workspace=_holder(path, run.workspaces),
            is_folder=bool(state and state.is_folder),
            within=outermost_of(path, whole),
            undone=path not in pending_names,
        )
    return with_dependencies_folded([found[path] for path in sorted(found)])


def beside_checkpoints(
    approved: Sequence[PathChange], history: History, session: str, is_git_damaged: bool
) -> Iterator[PathChange]:
    """The approved changes, without what the checkpoints already tell. Both record a repository's own files."""
    checkpoints = history.checkpoints(session)
    states = checkpoints[0].state, checkpoints[-1].state, history.entries.current
    roots = history.roots(checkpoints[0].git_dirs)
    for change in approved:
        if not is_within_any(change.path, roots):
            yield change
        elif not history.is_work(change.path):
            first, last, now = (history.entries.at(change.path, state) for state in states)
            if first == last or (first and first.gap):
                yield change
            elif not (is_git_damaged and change.change == "deleted"):  # the damage is reported as one
                rewound = replace(change, recoverable=True, way_back="undo", reason="", undone=True)
                yield rewound if now == first else change


def with_dependencies_folded(changes: Sequence[PathChange]) -> list[PathChange]:
    """One change for each dependency folder. If any of its files cannot be restored, that one speaks for it."""
    found: dict[str, PathChange] = {}
    for change in changes:
        folder = None if change.protected else folder_named(change.path, CACHE_NAMES, change.workspace or "/")
        if folder is None:
            found[change.path] = change
        elif folder not in found or (found[folder].recoverable and not found[folder].conflict):
            is_whole = change.within is not None and is_within(folder, change.within)
            found[folder] = replace(
                change,
                path=folder,
                change=change.change if is_whole else "changed",
                is_folder=True,
                dependencies=True,
                within=change.within if is_whole and change.within != folder else None,
            )
    return list(found.values())


def with_commands(changes: Sequence[PathChange], commands: Mapping[str, str]) -> list[PathChange]:
    """`commands` gives the command that was allowed to write each path."""
    return [replace(change, command=commands.get(change.path)) for change in changes]


def outermost_of(path: str, folders: Collection[str]) -> str | None:
    return next((each for each in [*ancestors(path)][::-1] if each in folders), None)


def folder_named(path: str, names: frozenset[str], top: str) -> str | None:
    """The outermost folder between `top` and a path that has one of these names. In `.git`, `build` is a branch."""
    folder = top
    for name in path[len(top) :].lstrip("/").split("/")[:-1]:
        folder = os.path.join(folder, name)
        if name in names or name == ".git":
            return None if name == ".git" else folder
    return None


def _holder(path: str, workspaces: Sequence[str]) -> str | None:
    return max((each for each in workspaces if is_within(path, each)), key=len, default=None)


def _verb(old: FileState | None, new: FileState | None) -> Verb:
    return "added" if old is None else "deleted" if new is None else "changed"
