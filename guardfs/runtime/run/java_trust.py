"""Adds the relay's authority to Java's trust store, which no variable can name without a notice at each start."""

import binascii
import os
import re
import struct
from collections.abc import Mapping
from functools import partial

from guardfs.base.files import HOST
from guardfs.base.storage import cached
from guardfs.core.sandbox.bubblewrap import flat_name
from guardfs.core.sandbox.plan import Kind, MountPlan

_SYSTEM_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
_JKS_HEAD, _DIGEST_BYTES = b"\xfe\xed\xfe\xed\0\0\0\2", 20
_DIGEST_SALT = b"\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"  # the stock password in UTF-16, and the format's constant
# In a PKCS #12 store without a password, as JDK 18 and later have: the type x509Certificate, and then the length.
_CERTIFICATE_BAG = rb"(?s)\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01\xa0\x82..\x04\x82(..)"
_MAX_BYTES = 4 << 20


def mount_java_trust(plan: MountPlan, folder: str, authority: bytes, variables: Mapping[str, str]) -> None:
    """Covers the system's store, and those of JAVA_HOME and of the `java` in PATH, with copies made in `folder`."""
    programs = (f"{each}/java" for each in variables.get("PATH", "").split(":"))
    java = os.path.realpath(next(filter(os.path.exists, programs), "/"))
    homes = filter(None, (variables.get("JAVA_HOME"), os.path.dirname(os.path.dirname(java))))
    stores = (*_SYSTEM_STORES, *(f"{home}/lib/security/cacerts" for home in homes))
    for path in dict.fromkeys(map(os.path.realpath, filter(os.path.isfile, stores))):
        if plan.mount_at(path).kind in (Kind.READ_ONLY, Kind.OVERLAY):
            found, name = os.stat(path), flat_name(path)[-200:]
            key = (authority, found.st_ino, found.st_ctime_ns)
            if content := cached(f"certificates/{name}", key, partial(_store_with, path, authority)):
                with open(copy := os.path.join(folder, name), "wb") as file:
                    file.write(content)
                plan.add(Kind.READ_ONLY, path, copy)


def _store_with(path: str, authority: bytes) -> bytes | None:
    """A JKS store, which every Java reads. None for a store whose certificates are encrypted."""
    from hashlib import sha1

    store = HOST.data(path, _MAX_BYTES) or b""
    added = [binascii.a2b_base64(b"".join(authority.splitlines()[1:-1]))]
    if store.startswith(_JKS_HEAD):
        count, entries = int.from_bytes(store[8:12]), store[12:-_DIGEST_BYTES]
    elif bags := list(re.finditer(_CERTIFICATE_BAG, store)):
        count, entries = 0, b""
        added += [store[bag.end() : bag.end() + int.from_bytes(bag[1])] for bag in bags]
    else:
        return None
    for number, certificate in enumerate(added):
        # A trusted certificate's tag, its alias, a date, its type and its length.
        entries += struct.pack(">IH13sQH5sI", 2, 13, b"guardfs-%05d" % number, 0, 5, b"X.509", len(certificate))
        entries += certificate
    content = _JKS_HEAD + (count + len(added)).to_bytes(4) + entries
    return content + sha1(_DIGEST_SALT + content, usedforsecurity=False).digest()
