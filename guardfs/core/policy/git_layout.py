"""Moved to `guardfs.git.layout`."""

from guardfs.git.layout import Repository, find_repository, read_settings

__all__ = ["Repository", "find_repository", "read_settings"]
