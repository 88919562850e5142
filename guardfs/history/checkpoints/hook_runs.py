"""Checkpoints where no guard runs. An agent's session is the run, and each hook's call takes one."""

from contextlib import closing

from guardfs.core.policy.verdicts import Policy
from guardfs.git.layout import find_repository
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Limits
from guardfs.history.checkpoints.scanner import TooManyFilesError
from guardfs.history.eviction import thin
from guardfs.history.store import setting_aside_if_damaged


def take_for_hook(policy: Policy, workspace: str, agent: str, session: str, command: str | None) -> bool:
    """A call with no `command` only begins the run. Returns whether it took a checkpoint after the run's first."""
    with setting_aside_if_damaged(), closing(History(workspace)) as history:
        if history.timeline.fact("too_big") == session:
            return False
        try:
            if has_begun := history.timeline.start_of(session):
                if command is None:
                    return False
                history.take(session, command)
            else:
                limits = Limits.from_table(policy.section("checkpoints"))
                history.begin_run(session, agent, find_repository(workspace, policy.home), limits)
                if command is not None:
                    history.name_command(session, command)
        except TooManyFilesError:
            history.timeline.set_fact("too_big", session)
            raise
        thin(history)
        return bool(has_begun)
