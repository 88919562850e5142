"""Derives a token's stand-in, which is the same in each run and tells nothing of the token without the user's key.

The MAC is keyed BLAKE2. `hmac` and `hashlib` would load OpenSSL, which takes as long as a start may spend on secrets.
"""

import os
import re
from _blake2 import blake2b

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.services import prefix_of
from guardfs.base.storage import editing_store, read_store
from guardfs.base.tokens import MIN_LENGTH

VERSION = 1
_KEY_BYTES = 32
_TAG_LENGTH, _MIN_TAGGED = 8, 20
_DIGITS, _LOWER = b"0123456789", b"abcdefghijklmnopqrstuvwxyz"
_ALPHABETS = (
    _DIGITS,
    _DIGITS + _LOWER[:6],
    _DIGITS + _LOWER[:6].upper(),
    _DIGITS + _LOWER,
    _DIGITS + _LOWER.upper(),
    _DIGITS + _LOWER + _LOWER.upper(),
)


def users_key() -> bytes:
    """The key in the state folder, which no sandbox sees. It is made on first use. Raises `StorageError`."""
    path = os.path.join(places.state_dir(), "stand-in-key.json")
    if "key" not in (store := read_store(path, VERSION)):
        with editing_store(path, VERSION) as store:
            store.setdefault("key", os.urandom(_KEY_BYTES).hex())
    try:
        if len(key := bytes.fromhex(store["key"])) == _KEY_BYTES:
            return key
    except (TypeError, ValueError):
        pass
    raise StorageError(tr("{path} is damaged. Move it away to start afresh.", path=path))


def derive(key: bytes, real: bytes) -> bytes:
    """Keeps the length, the alphabet, the punctuation, a known prefix and a JWT's claims.

    A long stand-in ends in a MAC of its other characters, so that `is_derived` knows it in any later run.
    """
    positions = _secret_positions(real)
    used = {real[at] for at in positions}
    alphabet = next((each for each in _ALPHABETS if used <= set(each)), _ALPHABETS[-1])
    made = bytearray(real)
    for at, byte in zip(positions, _characters(key, b"body" + real, alphabet, len(positions)), strict=True):
        made[at] = byte
    if len(positions) >= _MIN_TAGGED:
        tag = positions[-_TAG_LENGTH:]
        for at, byte in zip(tag, _characters(key, b"tag" + made[: tag[0]], alphabet, _TAG_LENGTH), strict=True):
            made[at] = byte
    return bytes(made)


def is_derived(key: bytes, value: bytes) -> bool:
    if len(positions := _secret_positions(value)) < _MIN_TAGGED:
        return False
    tag = positions[-_TAG_LENGTH:]
    found = bytes(value[at] for at in tag)
    return any(found == _characters(key, b"tag" + value[: tag[0]], each, _TAG_LENGTH) for each in _ALPHABETS)


def _secret_positions(value: bytes) -> list[int]:
    claims = value.startswith(b"eyJ") and re.match(rb"[\w-]+\.[\w-]+\.(?=[\w-]{16,}$)", value)
    start = claims.end() if claims else len(prefix_of(value))
    positions = [at for at in range(start, len(value)) if value[at] in _ALPHABETS[-1] or value[at] > 127]
    return positions if len(positions) >= MIN_LENGTH else list(range(len(value)))


def _characters(key: bytes, message: bytes, alphabet: bytes, count: int) -> bytes:
    seed = blake2b(message, key=key).digest()
    stream = b"".join(blake2b(b"%d" % block, key=seed).digest() for block in range(count // 64 + 1))
    return bytes(alphabet[byte % len(alphabet)] for byte in stream[:count])
