"""What an accept, a discard or a rewind of chosen changes would do, with the function that does exactly that."""

import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from guardfs.base import own_changes
from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.paths import lineage
from guardfs.core.policy.loading import load_policy
from guardfs.history import disk_room
from guardfs.history.changes import reversible
from guardfs.history.changes.moves import moved_out, record_deletions
from guardfs.history.changes.steps import Step, Steps
from guardfs.history.changes.undo import Result, pending_steps, rehearse
from guardfs.history.checkpoints import reports
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import leaves
from guardfs.history.checkpoints.requests import policy_of, protected_in
from guardfs.history.checkpoints.rewind import Plan, plan_rewind, rewind
from guardfs.history.contents import new_hash
from guardfs.history.diffs import step_lines
from guardfs.history.drafts import reports as draft_reports
from guardfs.history.drafts.accept import accept, discard
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.plan import plan_accept
from guardfs.history.drafts.store import Draft
from guardfs.log.limits import undo_limits
from guardfs.review.model import PathChange, Review, WorkspaceHistory


class Choice(NamedTuple):
    """How a person has divided the changes that were offered."""

    taken: Sequence[PathChange]
    passed_over: Sequence[PathChange]
    git: bool | None = None  # whether the commits are taken. None if there are none to choose

    @property
    def is_whole(self) -> bool:
        return self.git is not False and all(each.protected for each in self.passed_over)

    def paths(self, among: Sequence[PathChange]) -> list[str]:
        """Some of the taken changes, with the folders that came or went with them, and none above another change."""
        needed = {folder for each in self.passed_over for folder in lineage(each.path)}
        found: dict[str, None] = {}
        for change in among:
            for path in (each for each in lineage(change.path) if each not in needed):
                if len(path) >= len(change.within or change.path):
                    found[path] = None
        return [*found]


class Outcome(NamedTuple):
    lines: list[str]
    left: list[str]  # in words, what stayed as it was
    rewinds: tuple[str, ...] = ()  # the names that `preview_reversal` takes


class Preview(NamedTuple):
    id: str  # the same for two previews that do the same to the same files
    lines: list[str]
    left: list[str]
    apply: Callable[[], Outcome] | None  # None if there is nothing to do


def preview_accept(draft_id: str, choice: Choice) -> Preview:
    """A protected file that is taken counts as confirmed."""
    change_set = ChangeSet(_idle_draft(draft_id))
    confirmed = choice.paths([each for each in choice.taken if each.protected])
    paths = [] if choice.is_whole else choice.paths([each for each in choice.taken if not each.protected])
    if not choice.is_whole:
        # Naming a path confirms it, so a folder is named only if it needs no confirmation.
        protected = {change.path for change in change_set.work if change_set.is_protected(change)}
        paths = [*(path for path in paths if path not in protected), *confirmed]
        paths += [each.folder for each in plan_accept(change_set).repositories] if choice.git else []
        if not paths:
            return _nothing_chosen()
    plan = plan_accept(change_set, paths, confirmed)

    def apply() -> Outcome:
        result = accept(plan)
        lines = [tr("Accepted. `{command}` takes that back.", command=result.way_back)] * bool(result.way_back)
        lines += [] if result.is_finished else [tr("The draft keeps the rest.")]
        return Outcome(lines or [tr("Done.")], reports.left_lines(result.left, change_set.workspace))

    worded = plan._replace(paths=(*paths, *confirmed), protected=[])
    lines, left = draft_reports.plan_lines(worded, len(plan.steps)), [*draft_reports.left_lines(worded, plan.left)]
    waiting = dict.fromkeys((step.path for step in leaves(plan.protected)), tr("it is protected, and not ticked"))
    left += reports.left_lines(waiting, change_set.workspace)
    return Preview(plan.id, lines, left, apply if plan.has_steps or plan.settled or not change_set.changes else None)


def preview_discard(draft_id: str) -> Preview:
    change_set = ChangeSet(_idle_draft(draft_id))
    lines = [tr("This deletes the whole draft for good, whatever is ticked:")]
    lines += reports.change_lines(change_set.work, change_set.workspace, len(change_set.work))
    lines += ["  " + tr("It has changes to the git repository.")] * (len(change_set.work) < len(change_set.changes))

    def apply() -> Outcome:
        discard(draft_id)
        return Outcome([tr("Draft {id} was discarded.", id=draft_id)], [])

    return Preview(_digest(change_set.changes), lines, [], apply)


def preview_rewind(review: Review, choice: Choice) -> Preview:
    """Takes back a run's chosen changes, in its workspaces and outside them."""
    wanted = _Rewind(next(iter(review.run.workspaces), None))
    for summary in review.histories:
        own = [each for each in choice.taken if each.workspace == summary.path and each.way_back == "rewind"]
        git = bool(choice.git) and has_git_to_rewind(summary)
        if own or git:
            wanted.add_workspace(summary.checkpoint, choice, own, git, git and "--git" in (summary.rewind or ""))
    if paths := choice.paths([each for each in choice.taken if each.way_back == "undo"]):
        for session in review.undo_sessions:
            wanted.add_undo(session, paths)
    return wanted.preview() if choice.taken or choice.git else _nothing_chosen()


def preview_return(checkpoint: str, choice: Choice) -> Preview:
    """Takes back those of the chosen changes that a checkpoint's run made after it."""
    if not choice.taken:
        return _nothing_chosen()
    wanted = _Rewind(None)
    wanted.add_workspace(checkpoint, choice._replace(git=False), choice.taken)  # never more than was listed
    return wanted.preview()


def preview_reversal(rewinds: Sequence[str]) -> Preview:
    wanted = _Rewind(None)
    with closing(Steps()) as store:
        undos = reversible.recorded_undos(store)
    for name in rewinds:
        wanted.add_workspace(name, Choice((), ()), (), must_exist=name not in dict(undos))
    for name, session in (each for each in undos if each[0] in rewinds):
        wanted.add_reversal(name, session)
    return wanted.preview()


def has_git_to_rewind(summary: WorkspaceHistory) -> bool:
    return summary.rewind is not None and (summary.git_damaged or "--git" in shlex.split(summary.rewind))


def latest_rewind(review: Review) -> str | None:
    """The name of the run's newest rewind that has not been reversed."""
    found: dict[str, float] = {}
    sessions = {review.session, review.run.recorded_as}
    with suppress(StorageError):  # the review has a warning
        for history in History.naming(review.run.recorded_as):
            with closing(history):
                stands = {each.id: False for each in history.checkpoints(review.run.recorded_as)}
                for each in (each for each in history.checkpoints() if each.kind == "rewind"):
                    if (target := (each.command or "").rpartition(" ")[2]) in stands:
                        stands[each.id] = not stands[target]  # reversing a reversal is a rewind again
                        found.pop(target, None)
                        found |= {each.id: each.time} if stands[each.id] else {}
        with closing(Steps()) as store:
            for name, _ in (each for each in reversible.recorded_undos(store) if each[1] in sessions):
                found |= {name: int(name) / 1e9} if name.isdigit() else {}
    return max(found, key=found.__getitem__, default=None)


class _Rewind:
    """Gathers the parts of one rewind. Each is planned once, and `apply` takes only the steps that were shown."""

    def __init__(self, workspace: str | None) -> None:
        self._workspace = workspace
        self._plans: list[Plan] = []
        self._undos: list[Callable[[Steps, str], Result]] = []
        self._facts: list[object] = []
        self._lines: list[str] = []
        self._left: list[str] = []

    def add_workspace(
        self,
        checkpoint: str,
        choice: Choice,
        own: Sequence[PathChange],
        repairs: bool = False,
        git: bool = False,
        must_exist: bool = True,
    ) -> None:
        if not (histories := History.naming(checkpoint)) and must_exist:
            raise UsageError(tr("There is no checkpoint {name}. `guardfs checkpoints` lists them.", name=checkpoint))
        for history in histories:
            with closing(history):
                workspace, target = history.workspace, history.find(checkpoint)
                paths = [] if choice.is_whole else choice.paths(own)
                paths += (target.git_dirs or [f"{workspace}/.git"]) if repairs and not choice.is_whole else ()
                if not paths and not choice.is_whole:
                    continue
                plan = plan_rewind(history, target, paths, git)
                # `git status` rewrites the index at any moment, and `rewind` allows for that.
                indexes = {f"{folder}/index" for folder in target.git_dirs}
                steps = [each for each in plan.steps if each.path not in indexes]
            self._facts.append((checkpoint, steps, plan.repository))
            self._left += reports.left_lines(plan.left, workspace)
            if plan.steps:
                moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(target.time))
                self._lines.append(
                    tr("Rewind {folder} to {id}, taken {time}:", folder=workspace, id=target.id, time=moment)
                )
                self._lines += reports.plan_lines(plan, workspace, protected_in(policy_of(workspace)), len(plan.steps))
                self._plans.append(plan)

    def add_undo(self, session: str, paths: Sequence[str]) -> None:
        with closing(Steps()) as store:
            rewound = {step.path for plan in self._plans for step in plan.steps}
            steps = [step for step in pending_steps(store, session, paths) if step.target or step.path not in rewound]
            deletions = {
                key: step for key, step in moved_out(store, session, steps).items() if step.path not in rewound
            }
            self._show(store, session, steps, deletions.values())

        def undo(store: Steps, name: str) -> Result:
            limits = undo_limits(policy_of(self._workspace) if self._workspace else load_policy([]))
            record_deletions(store, session, deletions)
            return reversible.undo_reversibly(store, session, [*steps, *deletions.values()], name, limits)

        self._undos += [undo] * bool(steps)

    def add_reversal(self, name: str, session: str) -> None:
        with closing(Steps()) as store:
            record, steps = reversible.steps_to_reverse(store, name, session)
            self._show(store, record, steps)
        self._undos.append(lambda store, _: reversible.reverse(store, name, session, steps))

    def preview(self) -> Preview:
        apply = self._apply if self._plans or self._undos else None
        return Preview(
            _digest(self._facts, self._left), self._lines or [tr("There is nothing to take back.")], self._left, apply
        )

    def _show(self, store: Steps, session: str, steps: Sequence[Step], more: Iterable[Step] = ()) -> None:
        shown = [*steps, *more]
        self._facts.append([(step.id, step.path, step.stage, step.after) for step in shown])
        lines = [f"  {line}" for line in step_lines(store, session, shown, fold=True, stat=True)]
        self._lines += [tr("Outside the workspace, this takes back:"), *lines] if lines else []
        self._left += reports.left_lines(rehearse(store, session, steps), self._workspace or "\0")

    def _apply(self) -> Outcome:
        names, left = [], []
        for plan in self._plans:
            for history in History.naming(plan.target.id):
                with closing(history):
                    is_protected = protected_in(policy_of(history.workspace))
                    own_changes.announce(step.path for step in plan.steps if is_protected(step))
                    done = rewind(history, plan)
                    names.append(done.before.id)
                    left += reports.left_lines(done.left, history.workspace)
        names = names or [str(time.time_ns())]
        with closing(Steps()) as store:
            for refusal in (each for undo in self._undos for each in undo(store, names[0]).refusals):
                left += reports.left_lines({refusal.path: refusal.reason}, self._workspace or "\0")
                left += ["  " + tr("Its earlier content is in {copy}", copy=refusal.copy)] if refusal.copy else []
        return Outcome([tr("Done, except for these:") if left else tr("Done.")], left, tuple(names))


def _idle_draft(draft_id: str) -> Draft:
    disk_room.use_reserve_if_full()
    if (draft := Draft(draft_id)).is_in_use():
        raise UsageError(tr("Draft {id} is in use. Wait for its run to end, or stop it.", id=draft.id))
    return draft


def _nothing_chosen() -> Preview:
    return Preview("", [tr("Nothing is ticked.")], [], None)


def _digest(*facts: object) -> str:
    return new_hash(ascii(facts).encode()).hexdigest()
