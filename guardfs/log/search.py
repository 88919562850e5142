"""Turns a filter into a query of the log. SQLite cannot tell which index is selective, so this counts matches."""

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from guardfs.base.text import printable

if TYPE_CHECKING:
    from sqlite3 import Connection

FEW = 20_000  # rows that are quick to read one by one


class Filter(NamedTuple):
    session: str | None = None
    since: float | None = None
    until: float | None = None
    path: str | None = None  # this path, or one beneath it
    kind: str | None = None
    decision: str | None = None


Condition = tuple[str, list[Any]]  # SQL that one index serves, and its values
Test = list[Condition]  # passes if any of them holds


class Search:
    """Finds the rows that pass a filter, among those with `after` < id <= `through`."""

    def __init__(self, wanted: Filter, after: int, through: int) -> None:
        self.after = after
        self.through = through
        self._tests = _tests(wanted)
        self._unused = list(self._tests)
        self._rare_ids: Condition | None = None

    def find(self, connection: "Connection", count: int, newest_first: bool) -> list[Any]:
        """The nearest rows are tried first. Each time that they do not suffice, one more test narrows the search."""
        while self._unused and self._rare_ids is None and self.through - self.after > FEW:
            near = (self.through - FEW, self.through) if newest_first else (self.after, self.after + FEW)
            if len(found := self._read(connection, *near, count, newest_first)) == count:
                return found
            if len(self._unused) == len(self._tests):
                self._rare_ids = next(filter(None, (_ids_if_few(connection, test) for test in self._tests)), None)
            if self._rare_ids is None:
                first, last = _span(connection, self._unused.pop(0))
                self.after, self.through = max(self.after, first - 1), min(self.through, last)
        return self._read(connection, self.after, self.through, count, newest_first)

    def _read(self, connection: "Connection", after: int, through: int, count: int, newest_first: bool) -> list[Any]:
        conditions = [("id > ? AND id <= ?", [after, through]), *(_joined(test, " OR ") for test in self._tests)]
        where, values = _joined([*conditions, *filter(None, [self._rare_ids])], " AND ")
        query = f"SELECT * FROM records NOT INDEXED WHERE {where} ORDER BY id {'DESC' * newest_first} LIMIT ?"
        return connection.execute(query, [*values, count]).fetchall()


def _tests(wanted: Filter) -> list[Test]:
    """The filter as SQL tests, the cheapest first."""
    plain = {
        "session = ?": wanted.session and printable(wanted.session),
        "decision = ?": wanted.decision,
        "kind = ?": wanted.kind,
        "time <= ?": wanted.until,
        "time >= ?": wanted.since,
    }
    tests: list[Test] = [[(condition, [value])] for condition, value in plain.items() if value is not None]
    if wanted.path is not None:
        name = os.fsencode(wanted.path).rstrip(b"/")
        beneath = [name + b"/", name + b"0"]  # "0" is the character after "/"
        columns = ("path", "target")
        tests.append([(f"{each} = ?", [name]) for each in columns])
        tests[-1] += [(f"{each} >= ? AND {each} < ?", beneath) for each in columns]
    return tests


def _joined(conditions: list[Condition], word: str) -> Condition:
    return word.join(f"({text})" for text, _ in conditions), [value for _, values in conditions for value in values]


def _ids_if_few(connection: "Connection", test: Test) -> Condition | None:
    ids = " UNION ALL ".join(f"SELECT id FROM records WHERE {text}" for text, _ in test)
    values = _joined(test, "")[1]
    count = connection.execute(f"SELECT count(*) FROM ({ids} LIMIT {FEW})", values).fetchone()[0]
    return (f"id IN ({ids})", values) if count < FEW else None


def _span(connection: "Connection", test: Test) -> tuple[int, int]:
    """The first and the last id that pass."""
    ends = []
    for text, values in test:
        if text.endswith(" = ?"):  # an index holds the ids of one value in order, so each end is one look-up
            for wanted in ("min(id)", "max(id)"):
                ends += connection.execute(f"SELECT {wanted} FROM records WHERE {text}", values).fetchone()
        else:
            ends += _ends_of_range(connection, text, values)
    found = [end for end in ends if end is not None]
    return min(found, default=1), max(found, default=0)


def _ends_of_range(connection: "Connection", text: str, values: list[Any]) -> list[int | None]:
    """Ids mostly rise along the index. So its ends are good guesses, and one pass looks only for ids beyond them."""
    column, found = text.partition(" ")[0], f"FROM records WHERE {text}"
    guesses = [
        row[0]
        for order in ("ASC", "DESC")
        for row in connection.execute(f"SELECT id {found} ORDER BY {column} {order} LIMIT 1", values)
    ]
    if not guesses:
        return []
    beyond = connection.execute(
        f"SELECT min(id), max(id) {found} AND id NOT BETWEEN ? AND ?", [*values, *sorted(guesses)]
    )
    return [*guesses, *beyond.fetchone()]
