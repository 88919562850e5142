"""The one shape of every tool's result: `{ok, exitCode, output, error?}`."""

from typing import Any

from pydantic_core import from_json

from guardfs.base.wire import Message

MAX_CHARACTERS = 8192
_KEPT_BYTES = 4 * (MAX_CHARACTERS + 2)  # always more than MAX_CHARACTERS of UTF-8

# As timeout(1) and `guardfs run` have them.
TIMED_OUT, NOT_STARTED, NOT_EXECUTABLE, NOT_FOUND = 124, 125, 126, 127

SCHEMA = {
    "type": "object",
    "properties": {
        "ok": {"type": "boolean"},
        "exitCode": {"type": "integer", "description": "124: timed out. 125: not started, as for bad arguments."},
        "output": {"description": "What the tool printed: parsed if it is JSON, and otherwise text."},
        "error": {"type": "string"},
    },
    "required": ["ok", "exitCode", "output"],
}


def success(output: Any) -> Message:
    return {"ok": True, "exitCode": 0, "output": output}


def failure(exit_code: int, error: str, output: Any = "") -> Message:
    return {"ok": False, "exitCode": exit_code, "output": output, "error": error}


class Capture:
    """Keeps both ends of a stream, however long it is."""

    def __init__(self) -> None:
        self.size = 0
        self._head = b""
        self._tail = b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._head += chunk[: _KEPT_BYTES - len(self._head)]
        self._tail = (self._tail + chunk)[-_KEPT_BYTES:]

    def as_output(self) -> Any:
        text = self._head.decode("utf-8-sig", errors="replace")
        if len(text) > MAX_CHARACTERS:
            return f"{text[:MAX_CHARACTERS]}\n{self._mark()}"
        try:
            # Unlike json.loads, it refuses what the reply could not carry: lone surrogates and deep nesting.
            return from_json(text, allow_inf_nan=False)
        except ValueError:
            return text

    def as_error(self) -> str:
        """A program names its failure last."""
        text = self._tail.decode(errors="replace")
        return (f"{self._mark()}\n{text[-MAX_CHARACTERS:]}" if len(text) > MAX_CHARACTERS else text).strip()

    def _mark(self) -> str:
        return f"[truncated: {self.size} bytes in all]"
