"""Adds up a run's rows of the log: what was allowed, refused and left waiting, and the traffic to each host."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count

from guardfs.base.hosts import Destination
from guardfs.base.language import tr
from guardfs.base.terms import UNATTENDED, Operation, Outcome, RiskType, Scope
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.remedies import remedy_for
from guardfs.history.checkpoints.reports import remedy_line
from guardfs.log.advice import folder_meant, is_shared, narrowest
from guardfs.log.store import Row
from guardfs.review.model import Decision, Host

NOBODY = (UNATTENDED, "nobody", "timeout")  # the approvers of a question that no person saw


def is_request(row: Row) -> bool:
    return row.details.get("event") in ("asked", "answered", "refused", "passed")


def written_paths(row: Row) -> list[str]:
    """The paths whose writing needed approval. An older row names only one. A symlink's `target` is only its text."""
    if "writes" in row.details:
        return list(row.details["writes"])
    if row.path is None or row.details.get("operation") == Operation.READ:
        return []
    return [row.target if row.target and row.details.get("operation") == Operation.RENAME else row.path]


def destination(row: Row) -> Destination | None:
    return Destination(row.details["host"], row.details["port"]) if "host" in row.details else None


def allowed(
    rows: Sequence[Row], histories: Sequence[History], has_all_checkpoints: bool, limit: float
) -> tuple[Decision, ...]:
    """Only the first `limit` commands that an unattended run let through get their way back, which is slow to find."""
    found_so_far = count(1)

    def way_back(row: Row) -> str:
        if "number" not in row.details:
            return ""
        if next(found_so_far) > limit:
            return f"guardfs review {row.session}"
        number, index = row.details["number"], row.details.get("tool") == "git"
        remedies = ((remedy_for(each, row.session, number, index), each.workspace) for each in histories)
        if found := [(remedy, workspace) for remedy, workspace in remedies if remedy]:
            return remedy_line(found)
        if not has_all_checkpoints:
            return tr("its checkpoint is missing")
        return tr("nothing to take back: it changed at most what a tool rebuilds")

    numbered: dict[int, Row] = {}  # a wrapper and its program have one number
    own = [row for row in rows if is_request(row) and row.decision == Outcome.ALLOW]
    return _merged(
        (row for row in own if numbered.setdefault(row.details.get("number", -row.id), row) is row), way_back
    )


def refused(rows: Sequence[Row], home: str, guard: str) -> tuple[Decision, ...]:
    """`guard` is the subcommand that takes `--allow`."""
    own = [row for row in rows if is_request(row) and row.decision not in (None, Outcome.ALLOW)]
    unseen = [row for row in own if row.details.get("approver") in NOBODY]
    openings = narrowest((path for row in unseen for path in written_paths(row)), home)
    return _merged(own, lambda row: _remedy(row, openings, home, guard) if row.details["approver"] in NOBODY else "")


def unanswered(rows: Sequence[Row]) -> tuple[Decision, ...]:
    return _merged((row for row in rows if is_request(row) and row.decision is None), lambda row: "")


def protected_by_tasks(rows: Sequence[Row]) -> list[str]:
    in_tasks = (row for row in rows if row.decision == Outcome.ALLOW and row.details.get("scope") == Scope.TASK)
    return list(dict.fromkeys(path for row in in_tasks for path in row.details.get("protected", ())))


def hosts(rows: Sequence[Row]) -> tuple[Host, ...]:
    """The one that was sent the most comes first."""
    flows = defaultdict(list)
    for row in rows:
        if row.details.get("event") == "connected":
            flows[row.details["host"], row.details["port"]].append(row.details)
    found = []
    for (host, port), own in flows.items():
        connections, sent, received = (sum(each[key] for each in own) for key in ("connections", "sent", "received"))
        found.append(Host(host, port, connections, sent, received, tuple(each["command"] for each in own)))
    return tuple(sorted(found, key=lambda each: -each.sent))


def _merged(rows: Iterable[Row], remedy: Callable[[Row], str]) -> tuple[Decision, ...]:
    counts: Counter[Decision] = Counter()
    commands: dict[Decision, str] = {}
    for row in rows:
        details = row.details
        said_no = row.decision not in (None, Outcome.ALLOW)
        decision = Decision(
            details["operation"],
            str(destination(row) or row.path or details["command"]),
            row.path,
            row.target,
            "",
            details["risk_type"],
            details.get("approver", ""),
            details.get("reason") or (tr("the user said no") if said_no else ""),
            asked=details["event"] in ("asked", "answered"),
            remedy=remedy(row),
        )
        counts[decision] += 1
        commands.setdefault(decision, details["command"])
    return tuple(replace(decision, count=times, command=commands[decision]) for decision, times in counts.items())


def _remedy(row: Row, openings: dict[str, str], home: str, guard: str) -> str:
    details = row.details
    if host := destination(row):
        return f"guardfs run --allow-host {shlex.quote(str(host))}"
    if details["risk_type"] == RiskType.RESOURCE_LIMIT:
        return tr("make room on the disk, or lower that limit")  # the other limits never ask
    if row.path is None:
        return tr("run it yourself, in {folder}", folder=details.get("cwd") or ".")
    if details["risk_type"] == RiskType.DANGEROUS_COMMAND and not details.get("protected"):
        return tr("a run that you attend, since no copy can be kept")
    if details.get("protected") or details["risk_type"] != RiskType.WRITE_OUTSIDE_WORKSPACE:
        return tr("a run that you attend, since it is protected")
    paths = dict.fromkeys(openings[path] for path in written_paths(row))
    if details.get("makes_folder") and is_shared(row.path, home):
        if (meant := folder_meant(row.path, details["command"], home)) == row.path:
            return f"mkdir -p {shlex.quote(meant)}"
        paths = {meant: None}
    return " ".join([f"guardfs {guard}", *(f"--allow {shlex.quote(path)}" for path in paths)])
