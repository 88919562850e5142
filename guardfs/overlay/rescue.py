"""Keeps a staged file that did not land. Its program believes it written, and may have removed the original."""

import os
import shutil
import time
from contextlib import suppress

from guardfs.base import places

KEPT_DAYS = 14


def rescue(holder: str, name: str) -> str:
    """Returns where the content now is."""
    shelf = places.make_private(os.path.join(places.state_dir(), "unsaved"))
    for old in os.scandir(shelf):
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > KEPT_DAYS * 86400:
                shutil.rmtree(old)
    kept = os.path.join(places.make_private(os.path.join(shelf, os.urandom(4).hex())), name)
    shutil.copyfile(holder, kept)
    return kept
