"""Reads policy files. A file's validated form is cached, so that a warm start imports neither pydantic nor tomllib."""

import os
import sys
import zlib
from typing import Any

from guardfs import __version__
from guardfs.base import places
from guardfs.base.errors import PolicyError
from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.storage import cached

MAX_POLICY_BYTES = 1 << 20


def read_document(path: str, project: bool = False) -> dict[str, Any]:
    try:
        raw = read_regular_file(path, MAX_POLICY_BYTES)
    except OSError as error:
        raise PolicyError(
            tr("Cannot read the policy {path}: {cause}. Check its name and mode.", path=path, cause=error.strerror)
        ) from error
    if len(raw) > MAX_POLICY_BYTES:
        raise PolicyError(
            tr(
                "{path} is over {max_policy_bytes} bytes. Shorten it, with wildcards for lists of names.",
                path=path,
                max_policy_bytes=MAX_POLICY_BYTES,
            )
        )
    name = f"policy/{zlib.crc32(os.fsencode(path)):08x}"
    return cached(name, (__version__, sys.hexversion, project, raw), lambda: _checked(path, raw, project))


def _checked(path: str, raw: bytes, project: bool) -> dict[str, Any]:
    from guardfs.schema.limits import check_limits
    from guardfs.schema.policy_file import validated

    if project or not path.startswith(os.path.join(places.shipped("policy"), "")):
        check_limits(path, raw)
    return validated(path, raw, project)
