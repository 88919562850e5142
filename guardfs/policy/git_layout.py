"""Finds a workspace's git folders by reading files. It never runs git, which would run the repository's code."""

import os
from typing import NamedTuple

from guardfs.base.paths import is_within
from guardfs.policy.documents import read_regular_file
from guardfs.policy.git_config import MAX_CONFIG_BYTES, GitConfigError, parse_git_config


class Repository(NamedTuple):
    top: str
    git_dir: str
    common_dir: str


def find_repository(workspace: str, home: str) -> Repository | None:
    """The repository that holds the workspace. One that tracks the whole home is not the workspace's."""
    folder = workspace
    while not is_within(home, folder):
        marker = os.path.join(folder, ".git")
        if os.path.lexists(marker):
            return _believed(folder, marker)
        folder = os.path.dirname(folder)
    return None


def _believed(top: str, marker: str) -> Repository | None:
    """The agent may have written `.git`, so a git folder elsewhere counts only if it points back."""
    if os.path.isdir(marker) and not os.path.islink(marker):
        return Repository(top, marker, marker)
    git_dir = os.path.realpath(marker) if os.path.isdir(marker) else _pointer(marker, "gitdir: ")
    if git_dir is None:
        return None
    if is_within(git_dir, top) or _configured_worktree(git_dir) == top:
        return Repository(top, git_dir, git_dir)
    common_dir = os.path.dirname(os.path.dirname(git_dir))
    if _pointer(f"{git_dir}/gitdir") == marker and _pointer(f"{git_dir}/commondir") == common_dir:
        # The agent could have built both ends in a writable folder, to have its parent's parent opened.
        in_place = os.path.basename(os.path.dirname(git_dir)) == "worktrees" and os.path.isfile(f"{common_dir}/HEAD")
        return Repository(top, git_dir, common_dir) if in_place else None
    return None


def _pointer(path: str, prefix: str = "") -> str | None:
    try:
        text = os.fsdecode(read_regular_file(path, 4096)).rstrip("\r\n")
    except OSError:
        return None
    if not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.realpath(os.path.join(os.path.dirname(path), text.removeprefix(prefix)))


def _setting(config: str, key: str) -> str | None:
    try:
        entries = parse_git_config(read_regular_file(config, MAX_CONFIG_BYTES))
    except (OSError, GitConfigError):
        return None
    return next((entry.value for entry in reversed(entries) if entry.name == key), None)


def _configured_worktree(git_dir: str) -> str | None:
    worktree = _setting(f"{git_dir}/config", "core.worktree")
    return os.path.realpath(os.path.join(git_dir, worktree)) if worktree else None


def hook_folders(repository: Repository | None, home: str) -> list[str]:
    """Where `core.hooksPath` points, in the user's settings and the repository's."""
    configs = [f"{home}/.gitconfig", f"{home}/.config/git/config"]
    if repository:
        configs += [f"{repository.common_dir}/config", f"{repository.git_dir}/config.worktree"]
    values = [os.path.expanduser(value) for config in configs if (value := _setting(config, "core.hookspath"))]
    folders = [
        os.path.normpath(os.path.join(repository.top if repository else "/", value))
        for value in values
        if repository or os.path.isabs(value)
    ]
    return [folder for folder in folders if not is_within(repository.top if repository else home, folder)]
