"""Moved to `guardfs.commands.git_paths`."""

from guardfs.commands.git_paths import start_folder

__all__ = ["start_folder"]
