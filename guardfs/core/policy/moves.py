"""A moved folder is judged by what lies beneath it, at both ends."""

import os
from collections.abc import Iterator
from functools import cache

from guardfs.base.terms import Verdict
from guardfs.core.policy.globs import State, step
from guardfs.core.policy.rules import Decision, Layer, Rule
from guardfs.core.policy.verdicts import Access, Exempt, Policy, matching, originals_of, restricts

Finding = tuple[Access, str, Decision]


def beneath_a_move(policy: Policy, source: str, target: str, exempt: Exempt | None) -> Iterator[Finding]:
    """The rules that stand against moving what `source` holds. An unreadable folder raises `OSError`."""
    at_source = {state for path in (source, *originals_of(source)) for state in policy.tree.states_at(path)}
    stack = [(source, target, at_source, policy.tree.states_at(target))]
    while stack:
        old_folder, new_folder, old_states, new_states = stack.pop()
        # Where the same built-in names apply before and after, a move plants nothing and uncovers nothing.
        if not any(map(_matters, old_states ^ new_states)) and not any(map(_binds, old_states)):
            continue
        with os.scandir(old_folder) as listing:
            entries = list(listing)
        for entry in entries:
            old, new = entry.path, f"{new_folder}/{entry.name}"
            at_old, at_new = step(old_states, entry.name), step(new_states, entry.name)
            at_old = at_old.union(*(step(old_states, name) for name in originals_of(entry.name)))
            if entry.is_dir(follow_symlinks=False):
                stack.append((old, new, at_old, at_new))
            if not entry.is_symlink() and not any(map(_restricts_here, at_old | at_new)):
                continue
            findings = at_both_ends(policy, old, new, entry.is_dir(follow_symlinks=False), entry.is_symlink(), exempt)
            yield from (
                each for each in findings if each[2].layer > Layer.ALLOWANCE and each[2].verdict is not Verdict.ALLOW
            )


def at_both_ends(
    policy: Policy, old: str, new: str, folder: bool, symlink: bool, exempt: Exempt | None
) -> Iterator[Finding]:
    """A second name for a file is a way to write it, and to read it."""
    yield "write", old, policy.judge_write(old, folder=folder, exempt=exempt, removed=True)
    yield "write", new, policy.judge_write(new, beneath=symlink, folder=folder, exempt=exempt, moved=True)
    if not folder:
        secret = policy.judge_read(old, exempt)
        if secret.verdict is not Verdict.ALLOW:
            afterwards = policy.decide("read", old, matching(policy.tree.states_at(new)), exempt)
            if afterwards.strictness < secret.strictness:
                yield "read", old, secret


@cache
def _restricts_here(state: State[Rule]) -> bool:
    return any(restricts(rule, "write") or restricts(rule, "read") for rule in state.values)


@cache
def _binds(state: State[Rule]) -> bool:
    return any(
        (restricts(rule, "write") or restricts(rule, "read")) and not rule.floating for rule in state.reachable()
    )


@cache
def _matters(state: State[Rule]) -> bool:
    return any(rule.layer is not Layer.ALLOWANCE for rule in state.reachable())
