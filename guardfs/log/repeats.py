"""Finds what a person has approved again and again, and says how to stop the asking."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator

from guardfs.base.hosts import Destination
from guardfs.base.language import tr
from guardfs.base.terms import KIND_PREFIX
from guardfs.base.text import printable, shortened
from guardfs.log.advice import is_shared, narrowest
from guardfs.log.store import Row

OFTEN = 3
_MAX_HINTS = 3


def repeat_hints(rows: Iterable[Row], home: str) -> Iterator[str]:
    """A hint for each frequent approval. Protected paths and dangerous commands get none: they should still ask."""
    approved = [row for row in rows if row.details.get("event") == "answered" and row.decision == "allow"]
    allowed = narrowest(filter(None, map(_written, approved)), home)
    remedies: Counter[str] = Counter()
    examples = {}
    for row in approved:
        if remedy := _remedy(row, allowed, home):
            remedies[remedy] += 1
            examples[remedy] = row.path or row.details.get("host") or row.details["command"]
    for remedy, count in remedies.most_common(_MAX_HINTS):
        if count >= OFTEN:
            example = printable(shortened(examples[remedy], 80))
            yield tr(
                "You approved `{example}` or its like {count} times. To stop the asking: {remedy}",
                example=example,
                count=count,
                remedy=printable(remedy),
            )


def _remedy(row: Row, allowed: dict[str, str], home: str) -> str | None:
    details = row.details
    if details.get("host"):
        return f"guardfs run --allow-host {shlex.quote(str(Destination(details['host'], details['port'])))}"
    if str(details.get("wider")).startswith(KIND_PREFIX):
        return f"guardfs grant {details['wider'].removeprefix(KIND_PREFIX)}"
    if (path := _written(row)) and not is_shared(path, home):
        return f"guardfs run --allow {shlex.quote(allowed[path])}"
    return None


def _written(row: Row) -> str | None:
    """The path outside the workspace that a row is about. A symlink's `target` is only its text."""
    if row.details.get("risk_type") != "write_outside_workspace":
        return None
    return row.target if row.target and row.details.get("operation") == "rename" else row.path
