"""JSON-RPC 2.0, one message a line. No I/O here.

Each message is decoded and encoded anew, so its reader cannot take a repeated key differently than the guard did.

A message of more than `MAX_LINE_BYTES` stops the agent.
"""

import json
import math
from typing import Any

from guardfs.base.language import tr
from guardfs.base.wire import Message

MAX_LINE_BYTES = 32 << 20
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603

RequestId = int | str


class Refusal(Exception):
    """A message that is not passed on."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code

    def reply_to(self, request_id: RequestId | None) -> Message:
        return {"id": request_id, "error": {"code": self.code, "message": f"guardfs: {self}"}}


def decode(line: bytes) -> Message:
    """A request or notification, with `method`, or a response, with `id` and one of `result` and `error`."""
    try:
        sent = json.loads(line.decode("utf-8-sig"), parse_float=_finite, parse_constant=_finite)
        json.dumps([[[sent]]])  # what is nested too deeply to encode must fail here
    except (ValueError, RecursionError):
        raise Refusal(PARSE_ERROR, tr("The line is not JSON.")) from None
    if isinstance(sent, dict) and (sent.get("id") is None or is_id(sent["id"])):
        if isinstance(sent.get("method"), str):
            message = {"method": sent["method"], "params": fields(sent.get("params"))}
            return message if sent.get("id") is None else {"id": sent["id"], **message}
        if "method" not in sent and isinstance(sent.get("error"), dict):
            return {"id": sent.get("id"), "error": sent["error"]}
        if "method" not in sent and "result" in sent:
            return {"id": sent.get("id"), "result": sent["result"]}
    raise Refusal(INVALID_REQUEST, tr("Send one JSON-RPC message a line, and no batches."))


def encode(message: Message) -> bytes:
    # In ASCII, no reader finds a line break inside a string.
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode("ascii") + b"\n"


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def fields(value: object) -> Message:
    """An object's fields. Any other value has none."""
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def only(value: object, *keys: str) -> Message:
    return {key: each for key, each in fields(value).items() if key in keys}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
