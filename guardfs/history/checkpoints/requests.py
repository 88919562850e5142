"""What an agent may do with checkpoints: list them, and ask the person for a rewind."""

from collections.abc import Callable, Sequence
from contextlib import closing

from guardfs.base import own_changes
from guardfs.base.errors import PolicyError, ProtocolError
from guardfs.base.language import tr
from guardfs.base.terms import RiskType, Severity
from guardfs.base.wire import Message
from guardfs.core.approval.requests import Answer, ControlRequest, Kind, Need
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor
from guardfs.history.checkpoints import reports
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change
from guardfs.history.checkpoints.rewind import Plan, plan_rewind, rewind
from guardfs.history.location import has_store

_LISTED_CHECKPOINTS = 200
_LISTED_STEPS = 20


def listed(workspace: str) -> Message:
    if not has_store(workspace):
        return {"checkpoints": []}
    with closing(History(workspace)) as history:
        return {
            "checkpoints": [reports.to_json(each, workspace) for each in history.checkpoints()[-_LISTED_CHECKPOINTS:]]
        }


def policy_of(workspace: str) -> Policy:
    try:
        return load_policy([workspace])
    except PolicyError:  # a damaged .guardfs.toml may be the very thing to take back
        return load_policy([], allow=[workspace])


def protected_in(policy: Policy) -> Callable[[Change], bool]:
    def is_protected(step: Change) -> bool:
        return step.new is not None and not step.new.is_folder and policy.judge_write(step.path).protected

    return is_protected


class RewindRequest:
    """Plans as it is made. No agent can pass `--force`, so the person's own edits always stay."""

    def __init__(self, workspace: str, policy: Policy, message: Message) -> None:
        name, paths, git = message.get("checkpoint"), message.get("paths") or [], message.get("git") is True
        if not isinstance(name, str | None) or not _is_text_list(paths):
            raise ProtocolError(tr('"checkpoint" must be an id, and "paths" a list of absolute paths.'))
        if not isinstance(command := message.get("command"), int | None):
            raise ProtocolError(tr('"command" must be a number.'))
        self._workspace, self._is_protected = workspace, protected_in(policy)
        with closing(History(workspace)) as history:
            self.plan: Plan = plan_rewind(history, history.find(name), paths, git, command=command)
        self.lines = reports.plan_lines(self.plan, workspace, self._is_protected, _LISTED_STEPS)

    def request(self, actor: Actor | None) -> ControlRequest:
        name = self.plan.target.id
        return ControlRequest(
            risk_type=RiskType.DANGEROUS_COMMAND,
            severity=Severity.MEDIUM,
            message=tr("The agent wants to rewind the workspace to checkpoint {id}.", id=name),
            needs=(Need(Kind.CONTROL, f"rewind {name} {id(self)}", protected=True),),
            explanation=tr("The present state is recorded first, so a rewind can be taken back."),
            actor=actor,
            notes=tuple(line.strip() for line in self.lines),
        )

    def reply(self) -> Message:
        return {"plan": self.lines, "left": reports.left_lines(self.plan.left, self._workspace), "before": None}

    def carry_out(self, answer: Answer) -> Message:
        if not answer.allowed:
            raise ProtocolError(tr("The rewind was refused: {reason}.", reason=answer.reason or tr("the user said no")))
        own_changes.announce(step.path for step in self.plan.steps if self._is_protected(step))
        with closing(History(self._workspace)) as history:
            result = rewind(history, self.plan)
        return self.reply() | {"left": reports.left_lines(result.left, self._workspace), "before": result.before.id}


def _is_text_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str) and all(isinstance(each, str) for each in value)
