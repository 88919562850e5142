"""The bell and the terminal's own notification, for a person who is looking elsewhere. No I/O here."""

import os
from collections.abc import Mapping

from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.hints.labels import risk_title

_BELL = "\a"


def alert(question: Message, environment: Mapping[str, str], plain: bool) -> bytes:
    """`plain` is for a terminal that might print the notification's sequence as text."""
    workspace = os.path.basename(question.get("workspace") or "")
    text = risk_title(question) + (f" ({shortened(workspace, 60)})" if workspace else "")
    return _BELL.encode() if plain else notification(text, environment)


def notification(text: str, environment: Mapping[str, str]) -> bytes:
    text = printable(text).replace(";", ",")  # a semicolon separates the sequence's fields
    # Some terminals know both sequences, and would notify twice.
    marked = any(name in environment for name in ("VTE_VERSION", "KONSOLE_VERSION"))
    knows_only_777 = marked or environment.get("TERM", "").startswith("rxvt")
    sequence = f"\x1b]777;notify;guardfs;{text}\x1b\\" if knows_only_777 else f"\x1b]9;guardfs: {text}\x1b\\"
    if "TMUX" in environment:  # with `allow-passthrough`, tmux hands this to the terminal outside
        sequence = "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    return (_BELL + sequence).encode()
