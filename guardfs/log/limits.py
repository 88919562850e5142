"""How much the log and the undo store may hold."""

from typing import NamedTuple

from guardfs.core.policy.verdicts import Policy

MEGABYTE = 1 << 20
_DAY = 86_400


class Limits(NamedTuple):
    seconds: float
    size: int


def log_limits(policy: Policy) -> Limits:
    return _limits(policy, "log", days=90, megabytes=512)


def undo_limits(policy: Policy) -> Limits:
    return _limits(policy, "undo", days=14, megabytes=512)


def _limits(policy: Policy, section: str, days: int, megabytes: int) -> Limits:
    table = policy.section(section)
    return Limits(table.get("max_days", days) * _DAY, table.get("max_megabytes", megabytes) * MEGABYTE)
