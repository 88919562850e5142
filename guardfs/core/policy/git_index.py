"""Moved to `guardfs.git.index`."""

from guardfs.git.index import TrackedFolders

__all__ = ["TrackedFolders"]
