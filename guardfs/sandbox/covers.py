"""Decides whether a writable folder can be bound natively, and which of its folders then need the overlay again.

Only a top-level folder can be such a *cover*. A bind over a file vanishes when the host replaces the file,
and a bind over a nested folder is sidestepped by renaming its parent.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from guardfs.base.paths import child
from guardfs.base.terms import Verdict
from guardfs.policy.rules import Rule
from guardfs.policy.verdicts import Policy, restricts


class Covering(NamedTuple):
    covers: list[str]
    watched_only: list[str]  # built-in names that no cover can hold
    obstacle: str | None = None  # a glob that keeps the whole folder on the overlay


def covering(policy: Policy, root: str, is_folder: Callable[[str], bool]) -> Covering:
    for decision in (policy.judge_write(root, folder=True), policy.judge_read(root)):
        if decision.verdict is not Verdict.ALLOW:
            return Covering([], [], decision.rule)
    covers, watched_only, unheld = set(), set(), []
    for state in policy.tree.states_at(root):
        for name, following in state.literal.items():
            path, rules = child(root, name), _restricting(following.reachable())
            if rules and is_folder(path):
                covers.add(path)
            elif rules:
                watched_only.add(path)
            if state.repeats or not is_folder(path):
                unheld += [rule for rule in rules if not rule.floating]
        for following in state.wild.values():
            rules = _restricting(following.reachable())
            unheld += [
                rule for rule in rules if not rule.floating or (rule.table.get("installable") and not state.repeats)
            ]
    if unheld:
        return Covering([], [], min(rule.glob for rule in unheld))
    return Covering(sorted(covers), sorted(watched_only))


def _restricting(rules: Iterable[Rule]) -> list[Rule]:
    return [rule for rule in rules if restricts(rule, "write") or restricts(rule, "read")]
