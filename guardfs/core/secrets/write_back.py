"""Puts real values back into a file that the sandbox saved with stand-ins.

A stand-in becomes real only under the key that it had in that file. Otherwise `NEXT_PUBLIC_X=<stand-in>` would
publish the token.
"""

import re
from typing import NamedTuple

_MAX_LOOK_BACK = 4096
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?://[^\n]*\s*)*\{\s*(?://[^\n]*\s*)*"')
_JSON_KEY = re.compile(rb'"([^"\n]{1,200})"\s*:')
_FIRST_NAME = re.compile(
    rb"""(?:\xef\xbb\xbf|\xff|\xfe)?[\s#;-]*+(?:(?:export|set|setenv|declare|typeset)\s++(?:-\w+\s+)*)?["']?([^\s="']*)"""
)
_URL_HOST = re.compile(rb"@[^\s/\"']*")
_ASCII_BYTES = {b"\xff\xfe": slice(0, None, 2), b"\xfe\xff": slice(1, None, 2)}


class Swap(NamedTuple):
    """One token of a file, as it is written there."""

    key: bytes
    stand_in: bytes
    real: bytes


def text_bytes(content: bytes) -> slice:
    """The bytes that spell a file's ASCII: every second one in UTF-16, which Windows PowerShell writes."""
    return _ASCII_BYTES.get(content[:2], slice(None))


def key_at(text: bytes, start: int, end: int) -> bytes:
    """What the value between two offsets is assigned to: the nearest key in JSON, or else its line's first name."""
    before = text[max(0, start - _MAX_LOOK_BACK) : start]
    host = found[0] if (found := _URL_HOST.match(text, end)) else b""
    if _JSON_START.match(text):
        return b"".join(_JSON_KEY.findall(before)[-1:]) + host
    name = _FIRST_NAME.match(before, max(before.rfind(b"\n"), before.rfind(b"\r")) + 1)
    return (name[1] if name else b"") + host


def as_git_spells(swaps: set[Swap]) -> set[Swap]:
    """The passwords in URLs again, with the escapes that git's `store` helper writes when it saves them."""

    def escaped(found: re.Match[bytes]) -> bytes:
        byte = bytes([int(found[1], 16)]) if found[1] else found[0]
        return byte if re.fullmatch(rb"[\w.~-]", byte) else b"%%%02x" % byte[0]

    def spell(password: bytes) -> bytes:
        return re.sub(rb"%([0-9A-Fa-f]{2})|[^\w.~-]", escaped, password)

    spelled = (Swap(key, spell(stand_in), spell(real)) for key, stand_in, real in swaps if b"@" in key)
    return {swap for swap in spelled if len(swap.stand_in) == len(swap.real)}


def restored(content: bytes, swaps: frozenset[Swap]) -> bytes:
    """The content with the real value for each stand-in that has kept its key. It has the same length."""
    text, result = content[part := text_bytes(content)], bytearray(content)
    changed = bytearray(text)
    for key, stand_in, real in swaps:
        end = 0
        while (start := text.find(stand_in, end)) >= 0:
            if key_at(text, start, end := start + len(stand_in)) == key:
                changed[start:end] = real
    result[part] = changed
    return bytes(result)


def orphaned(content: bytes, swaps: frozenset[Swap]) -> bool:
    """Whether a file holds a stand-in and no longer its real value, as after its key was renamed."""
    text = content[text_bytes(content)]
    return any(swap.stand_in in text and swap.real not in text for swap in swaps)
