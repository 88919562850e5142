"""Decides whether a writable folder can be bound natively, and which of its folders then need the overlay again.

Only a top-level folder can be such a *cover*. A bind over a file vanishes when the host replaces the file,
and a bind over a nested folder is sidestepped by renaming its parent. The exception is an agent's file that is judged
by its keys, such as a login in an allowed folder: the agent writes it in place.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from guardfs.base.paths import child
from guardfs.base.terms import Verdict
from guardfs.core.policy.globs import State, step
from guardfs.core.policy.rules import Layer, Rule
from guardfs.core.policy.settings_keys import key_rules
from guardfs.core.policy.verdicts import Access, Policy, restricts

_ACCESSES: tuple[Access, ...] = ("read", "write")


class Covering(NamedTuple):
    covers: list[str]
    watched_only: list[str]  # built-in names that no cover can hold
    obstacle: str | None = None  # a glob that keeps the whole folder on the overlay


def covering(policy: Policy, root: str, is_folder: Callable[[str], bool], is_link: Callable[[str], bool]) -> Covering:
    for decision in (policy.judge_write(root, folder=True), policy.judge_read(root)):
        if decision.verdict is not Verdict.ALLOW:
            return Covering([], [], decision.rule)
    covers, watched_only, unheld = set(), set(), []
    states = policy.tree.states_at(root)
    for state in states:
        for name, following in state.literal.items():
            path, rules = child(root, name), _restricting(following)
            if not all(rule.floating for rule in rules):
                rules = _not_lifted(rules, (each for each in step(states, name) if each.repeats))
            if rules and (is_folder(path) or (_only_keys_count(policy, path, rules) and not is_link(path))):
                covers.add(path)
            elif rules:
                watched_only.add(path)
            if state.repeats or path not in covers:
                unheld += [rule for rule in rules if not rule.floating]
        for following in state.wild.values():
            is_whole_glob = not (following.literal or following.wild or following.deep)
            unheld += [
                rule
                for rule in _not_lifted(_restricting(following), [following] if is_whole_glob else [])
                if not rule.floating or (rule.table.get("installable") and not state.repeats)
            ]
    if unheld:
        return Covering([], [], min(rule.glob for rule in unheld))
    return Covering(sorted(covers), sorted(watched_only))


def _only_keys_count(policy: Policy, path: str, rules: list[Rule]) -> bool:
    by_keys = all(key_rules(policy, rule.table.get("content")) for rule in rules)
    return by_keys and policy.judge_write(path).content is not None


@cache
def _restricting(state: State[Rule]) -> list[Rule]:
    return [rule for rule in state.reachable() if restricts(rule, "write") or restricts(rule, "read")]


def _not_lifted(rules: list[Rule], states: Iterable[State[Rule]]) -> list[Rule]:
    """Leaves out each rule that an `override` at one of `states` lifts. They must match all that the rules match."""
    above = [rule for state in states for rule in state.values if rule.table.get("override")]

    def is_lifted(rule: Rule, access: Access) -> bool:
        return rule.layer is Layer.BUILT_IN and any(each.table.get(access) == "allow" for each in above)

    return [rule for rule in rules if any(restricts(rule, each) and not is_lifted(rule, each) for each in _ACCESSES)]
