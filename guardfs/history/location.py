"""Where each workspace's store lies. This imports little, for a guard's start and the hooks use it."""

import os
import zlib

from guardfs.base import places

DATABASE = "store.sqlite"


def stores_folder() -> str:
    return os.path.join(places.state_dir(), "checkpoints")


def store_folder(workspace: str) -> str:
    """A name that a person can recognise. The store holds the whole path, and checks it."""
    raw = os.fsencode(workspace)
    name = os.fsdecode(os.path.basename(raw)[:64])
    return os.path.join(stores_folder(), f"{name}-{zlib.crc32(raw):08x}{zlib.crc32(raw[::-1]):08x}")


def has_store(workspace: str) -> bool:
    return os.path.exists(os.path.join(store_folder(workspace), DATABASE))
