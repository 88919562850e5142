"""Copies the log's decisions to the systemd journal, as structured fields."""

import json
import os
import socket
import struct
import sys

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.storage import read_store, replace_file
from guardfs.base.text import printable, shortened
from guardfs.log.search import Filter
from guardfs.log.store import Log, Row

SOCKET_VARIABLE = "GUARDFS_JOURNAL_SOCKET"
CURSOR_VERSION = 1
_USUAL_SOCKET = "/run/systemd/journal/socket"
_SEND_SECONDS = 5.0
_MAX_FIELD = 4096
_WARNING, _NOTICE, _INFO = 4, 5, 6
_DETAILS = (
    *("event", "operation", "command", "pid", "risk_type", "severity"),
    *("rule", "question", "approver", "scope", "reason"),
)


def journal_socket() -> str | None:
    """The journal's address, if stderr leads there. JOURNAL_STREAM is inherited, so it is compared with stderr."""
    if named := os.environ.get(SOCKET_VARIABLE):
        return named
    stderr = os.fstat(2)
    return _USUAL_SOCKET if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}" else None


def fields_of(row: Row) -> dict[str, str]:
    values = {"time": row.to_json()["time"], "session": row.session, "kind": row.kind, "decision": row.decision}
    values |= {"path": row.path, "target": row.target} | {name: row.details.get(name) for name in _DETAILS}
    shown = {name: shortened(str(value), _MAX_FIELD) for name, value in values.items() if value not in (None, "")}
    words = (
        shown.get("decision") or shown.get("event"),
        shown.get("operation"),
        shown.get("path") or shown.get("command"),
        f"-> {shown['target']}" if "target" in shown else None,
        f"({shown['approver']})" if "approver" in shown else None,
    )
    priority = _WARNING if row.kind == "escape" else _INFO if row.decision in (None, "allow") else _NOTICE
    return {
        "MESSAGE": printable(" ".join(filter(None, words))),
        "PRIORITY": str(priority),
        "SYSLOG_IDENTIFIER": "guardfs",
        **{f"GUARDFS_{name.upper()}": value for name, value in shown.items()},
    }


def encoded(fields: dict[str, str]) -> bytes:
    """Each value goes with its length, so that a newline in a path cannot start a field of its own."""
    values = {name: value.encode(errors="backslashreplace") for name, value in fields.items()}
    return b"".join(b"%b\n%b%b\n" % (name.encode(), struct.pack("<Q", len(v)), v) for name, v in values.items())


class Forwarder:
    """Sends new rows to the journal, or to stderr without one. A stored cursor lets it catch up after a stop."""

    def __init__(self, address: str | None) -> None:
        self._address = address
        self._cursor_file = os.path.join(places.state_dir(), "journal-cursor.json")
        self._log = Log()  # It stays open: closing it would write to it, and so wake the daemon again.

    def forward(self) -> None:
        """Sends the rows since the cursor. After a `StorageError`, the next call goes on where this one stopped."""
        stored = read_store(self._cursor_file, CURSOR_VERSION)
        start = position = self._position(stored.get("id"), stored.get("time"))
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
                journal.settimeout(_SEND_SECONDS)
                for row in self._log.rows(Filter(), after=start[0]):
                    if row.details.get("event") != "asked":  # its answer replaces it
                        self._send(journal, fields_of(row))
                    position = row.id, row.time
        except OSError as error:
            cause = error.strerror or error
            raise StorageError(
                tr(
                    "Cannot write to the journal at {address}: {cause}. Check journald.",
                    address=self._address,
                    cause=cause,
                )
            ) from error
        finally:
            if position != (stored.get("id"), stored.get("time")):
                self._save(*position)

    def _position(self, identifier: object, moment: object) -> tuple[int, float]:
        """The id and time of the last row that was sent, given what the cursor holds."""
        if not isinstance(identifier, int) or not isinstance(moment, float):  # the first start sends no history
            return next(((row.id, row.time) for row in self._log.last_rows(Filter(), 1)), (0, 0.0))
        is_another_log = self._log.newest_id() < identifier or any(
            row.id == identifier and row.time != moment for row in self._log.last_rows(Filter(), 1, through=identifier)
        )
        return (0, 0.0) if is_another_log else (identifier, moment)

    def _send(self, journal: socket.socket, fields: dict[str, str]) -> None:
        if self._address is None:
            print(fields["MESSAGE"], file=sys.stderr, flush=True)
        else:
            journal.sendto(encoded(fields), self._address)

    def _save(self, identifier: int, moment: float) -> None:
        cursor = {"version": CURSOR_VERSION, "id": identifier, "time": moment}
        try:
            replace_file(self._cursor_file, json.dumps(cursor).encode())
        except OSError as error:
            raise StorageError(
                tr(
                    "Cannot save {cursor_file}: {cause}. Free some space, or check its folder.",
                    cursor_file=self._cursor_file,
                    cause=error.strerror,
                )
            ) from error
