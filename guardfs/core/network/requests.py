"""Turns a connection that the policy does not allow into a request to the broker.

Scope `once` allows the program until it has had no connection for two seconds.
"""

from functools import cache
from typing import Any

from guardfs.base.hosts import LOCALHOST, Destination, as_address
from guardfs.base.language import tr
from guardfs.base.terms import Severity, Verdict
from guardfs.core.approval.requests import ConnectionRequest, Kind, Need
from guardfs.core.policy.hosts import HostDecision
from guardfs.core.process.tree import Actor


def connect_request(
    destination: Destination, decision: HostDecision, actor: Actor, notes: tuple[str, ...]
) -> ConnectionRequest:
    address = as_address(destination.host)
    # A local service, or a cloud's metadata service, may trust whoever reaches it.
    is_near = destination.host == LOCALHOST or (address is not None and address.is_link_local)
    return ConnectionRequest(
        destination=destination,
        severity=Severity.HIGH if is_near else Severity.MEDIUM,
        needs=(Need(Kind.NETWORK, str(destination), wider=() if address else domains_above(destination.host)),),
        explanation=decision.reason,
        actor=actor if actor.process else None,
        rule=decision.rule,
        denial=(decision.reason or tr("the policy forbids it")) if decision.verdict is Verdict.DENY else None,
        quiet=decision.quiet,
        notes=notes,
    )


def domains_above(name: str) -> tuple[str, ...]:
    """Each `*.domain` that holds the name and has one owner. A public suffix, such as github.io, has many."""
    owned = _suffixes().privatesuffix(name)
    labels = name.split(".")
    count = len(labels) - owned.count(".") if owned else 0
    return tuple("*." + ".".join(labels[start:]) for start in range(min(1, count - 1), count)) if count else ()


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()
