"""Decides whether a flagged command may run with no question, and records each one that does.

A hint may only claim that a command is routine. Names are the agent's to choose, so the claim holds on one of two
facts: a copy of all that is at stake exists, or an installed program started the command.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.terms import EXEMPTION, Outcome
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.programs import runs_installed
from guardfs.core.approval.requests import Answer, Record, Request
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Process


class Claim(NamedTuple):
    """A hint's guess that a command is a tool's routine step. Paths are real."""

    at_stake: Collection[str]  # each needs a copy
    tools_own: Collection[str] = ()  # each needs a copy too, unless one of `tools` is installed and a starter
    starters: Sequence[Process] = ()
    tools: Collection[str] = ()


def reason_for(claim: Claim, policy: Policy, is_recorded: Callable[[str], bool]) -> str | None:
    """Why the claim holds, or None. `is_recorded` says whether a checkpoint holds all that lies at a path."""

    def has_copy(path: str) -> bool:
        return policy.is_private(path) or is_recorded(path)

    if not all(map(has_copy, claim.at_stake)):
        return None
    paths = (*claim.at_stake, *claim.tools_own)
    if paths and all(map(policy.is_private, paths)):
        return tr("it works in the sandbox's own copy of a cache")
    if all(map(has_copy, claim.tools_own)):
        return tr("a checkpoint holds all that it would destroy") if paths else tr("it destroys nothing")
    tool = next((each for each in claim.starters if runs_installed(each, policy, claim.tools)), None)
    return tr("it is a routine step of the installed `{command}`", command=tool.command) if tool else None


def record_exemption(broker: Broker, request: Request, reason: str) -> bool:
    """Logs a command that is let through. False if that failed, and then it must not be."""
    try:
        broker.record(Record("passed", request, Answer(Outcome.ALLOW, EXEMPTION, reason=reason)))
    except GuardfsError:
        return False
    return True
