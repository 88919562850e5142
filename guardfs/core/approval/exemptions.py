"""Decides what passes with no question although a rule flags it, and records each such pass.

A hint may only claim that a command is routine. Names are the agent's to choose, so a claim holds only on a fact:
what is at stake is newer than the current command, has a copy, or is a cache by more than its name,
or an installed program started the command.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.terms import EXEMPTION, Outcome
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.programs import is_out_of_reach, runs_installed
from guardfs.core.approval.requests import Answer, Record, Request
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.birth_times import holds_nothing_older
from guardfs.core.process.tree import Process


class Claim(NamedTuple):
    """A hint's guess that a command is a tool's routine step. Paths are real."""

    at_stake: Collection[str]  # what the command would destroy. Each must have a copy
    tools_own: Collection[str] = ()  # the tool's own files. They need no copy if one of `starters` runs that tool
    starters: Sequence[Process] = ()  # the processes that may have started the command
    tools: Collection[str] = ()  # the tool's names. Only an installed program counts
    caches: Collection[str] = ()  # each must have a copy, unless it was a cache before the run or is wholly the run's
    runs_own: Collection[str] = ()  # all in each must be what this run wrote, and have a copy already


class OwnStep(NamedTuple):
    """A guess that a program is a step of its parent, whose command was judged already."""

    tools: Collection[str] = ()  # the parent must run one of these, installed
    environment: str | None = None  # or it is a Python that fills this virtual environment, a host path


def reason_for_step(step: OwnStep, lineage: Sequence[Process], policy: Policy, command_began: int) -> str | None:
    """Why the guess holds, or None. `lineage` starts with the process that is about to execute the program."""
    # A step is a fresh fork. A git hook, an alias or `rebase --exec` has executed a script or a shell already.
    if lineage[0].launch is not None:
        return None
    parent = lineage[1]
    if step.environment is None:
        holds = runs_installed(parent, policy, step.tools)
    else:
        holds = is_out_of_reach(parent.executable, policy) or holds_nothing_older([step.environment], command_began)
    return tr("it is a step of `{command}`, which was judged already", command=parent.command) if holds else None


def reason_for_removal(host_paths: Collection[str] | None, command_began: int) -> str | None:
    """Why destroying these loses nothing, or None. With None for the paths, they are not known."""
    if host_paths is None or not holds_nothing_older(host_paths, command_began):
        return None
    return tr("it destroys only temporary files, or what the current command made")


def reason_for(
    claim: Claim,
    policy: Policy,
    is_recorded: Callable[[str], bool],
    needs_no_copy: Callable[[str], bool] = lambda path: False,
    is_runs_own: Callable[[str], bool] = lambda path: False,
) -> str | None:
    """Why the claim holds, or None. `is_recorded` says whether a checkpoint holds all that lies at a path."""

    def has_copy(path: str) -> bool:
        return policy.is_private(path) or is_recorded(path)

    doubtful = [path for path in claim.caches if not needs_no_copy(path)]
    if not all(map(is_runs_own, claim.runs_own)) or not all(map(has_copy, (*claim.at_stake, *doubtful))):
        return None
    if len(doubtful) < len(claim.caches) and not claim.tools_own:
        return tr("it destroys only caches, or what a checkpoint holds or the run made")
    paths = (*claim.at_stake, *claim.tools_own, *claim.caches, *claim.runs_own)
    if paths and all(map(policy.is_private, paths)):
        return tr("it works in the sandbox's own copy of a cache")
    if all(map(has_copy, claim.tools_own)):
        return tr("it destroys only what a checkpoint holds or the run made") if paths else tr("it destroys nothing")
    tool = next((each for each in claim.starters if runs_installed(each, policy, claim.tools)), None)
    return tr("it is a routine step of the installed `{command}`", command=tool.command) if tool else None


def record_exemption(broker: Broker, request: Request, reason: str) -> bool:
    """Logs a request that is let through. False if that failed, and then it must not be."""
    try:
        broker.record(Record("passed", request, Answer(Outcome.ALLOW, EXEMPTION, reason=reason)))
    except GuardfsError:
        return False
    return True
