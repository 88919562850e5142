"""Moved to `guardfs.git.config`."""

from guardfs.git.config import Entry, GitConfigError, parse_git_config

__all__ = ["Entry", "GitConfigError", "parse_git_config"]
