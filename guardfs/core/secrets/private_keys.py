"""Recognises a private key under any name, by a small file's first bytes."""

import os
import re
import stat
from contextlib import suppress

from guardfs.base.files import read_regular_file
from guardfs.base.paths import is_within_any
from guardfs.base.terms import Verdict
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy

_SIZES = range(64, 32 << 10)
_HEAD_BYTES = 512
# PEM and OpenPGP, also after openssl's or age's notes; PuTTY; a Google service account.
_KEY = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:(?:(?:Bag|Key) Attributes|-----BEGIN EC PARAMETERS|# created: )(?s:.*?)\n)?"
    rb'(?:-+ ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY|AGE-SECRET-KEY-1|PuTTY-User-Key-File-|\{\s*"type": ?"service_account")'
)
# The keys that packages bring are for their tests.
_IN_PACKAGE = re.compile(r"/(?:node_modules|site-packages|pkg/mod|registry/src|lib/python[\d.]+|gems)/")


def starts_like_key(descriptor: int, found: os.stat_result) -> bool:
    """For each open on the overlay, so it costs one system call at most."""
    return found.st_size in _SIZES and _KEY.match(os.pread(descriptor, _HEAD_BYTES, 0)) is not None


def is_stray_key(policy: Policy, path: str) -> bool:
    """Whether a file outside the folders that the sandbox writes freely is a private key, of which no rule knows."""
    if is_within_any(path, policy.writable) or _IN_PACKAGE.search(path):
        return False
    with suppress(OSError):
        is_small = stat.S_ISREG((found := os.lstat(path)).st_mode) and found.st_size in _SIZES
        if is_small and _KEY.match(read_regular_file(path, _HEAD_BYTES)):
            decision = policy.judge_read(path)
            return decision.verdict is Verdict.ALLOW and decision.layer is not Layer.USER
    return False
