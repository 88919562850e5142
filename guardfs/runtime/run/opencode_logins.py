"""Reads the logins in an opencode database. As a script, it merges those on its input into the current folder's.

The script runs confined, with the standard library alone.
"""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

DATABASE = "opencode.db"
LAST_MERGED = "opencode.db-logins"
Logins = dict[str, list[dict[str, object]]]  # rows by table
# For each table, its primary key and the pattern of the keys that belong to logins.
_TABLES = dict.fromkeys(("credential", "account", "account_state"), ("id", "*")) | {"kv": ("key", "wellknown:*")}


def read_logins(database: sqlite3.Connection) -> Logins:
    database.row_factory = sqlite3.Row
    present = {row["name"] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    return {
        table: [dict(row) for row in database.execute(f"SELECT * FROM {table} WHERE {key} GLOB ?", [pattern])]
        for table, (key, pattern) in _TABLES.items()
        if table in present
    }


def _apply_changes(database: sqlite3.Connection, before: Logins, now: Logins) -> None:
    """Only what the host has changed is written, so a login that was made or renewed in the sandbox stays."""
    for table, (key, _) in _TABLES.items():
        old, new = before.get(table, []), now.get(table, [])
        for gone in {row[key] for row in old} - {row[key] for row in new}:
            database.execute(f"DELETE FROM {table} WHERE {key} = ?", [gone])
        for row in (row for row in new if row not in old):
            columns, marks = ", ".join(f'"{name}"' for name in row), ", ".join("?" * len(row))
            database.execute(f"REPLACE INTO {table} ({columns}) VALUES ({marks})", list(row.values()))


def _main() -> None:
    given = sys.stdin.buffer.read()
    try:
        before = json.loads(Path(LAST_MERGED).read_bytes())
    except (OSError, ValueError):
        before = {}
    with closing(sqlite3.connect(DATABASE)) as database, database:
        _apply_changes(database, before, json.loads(given))
    Path(LAST_MERGED).write_bytes(given)


if __name__ == "__main__":
    _main()
