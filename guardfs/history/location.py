"""Finds a workspace's checkpoints, without creating anything."""

import os
import zlib
from contextlib import closing

from guardfs.base import places
from guardfs.history.store import Store


def version_1_folder(workspace: str) -> str:
    """Where version 1 kept a workspace's checkpoints."""
    raw = os.fsencode(workspace)
    name = f"{os.fsdecode(os.path.basename(raw)[:64])}-{zlib.crc32(raw):08x}{zlib.crc32(raw[::-1]):08x}"
    return os.path.join(places.state_dir(), "checkpoints", name)


def has_store(workspace: str) -> bool:
    with closing(Store()) as store:
        is_known = store.number("SELECT id FROM workspaces WHERE path = ?", os.fsencode(workspace))
    return bool(is_known) or os.path.exists(f"{version_1_folder(workspace)}/store.sqlite")
