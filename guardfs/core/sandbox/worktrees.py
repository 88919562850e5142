"""Finds the repository's worktrees that lie outside the workspace, so that an approved one can be native."""

import os
from collections.abc import Iterator
from contextlib import suppress

from guardfs.base.files import HOST
from guardfs.base.paths import is_within, is_within_any
from guardfs.core.approval.saved_grants import all_saved
from guardfs.core.policy.own_files import can_be_opened
from guardfs.core.policy.verdicts import Policy
from guardfs.git.layout import find_repository

_MADE_TOGETHER_NANOSECONDS = 10 * 10**9


def outside_worktrees(policy: Policy) -> Iterator[tuple[str, int]]:
    """Each one's real path, and when it was made.

    The agent can make any folder that it may write look like a worktree. It cannot choose when a file was born, so a
    folder counts only if it was made together with its `.git` file.
    """
    from guardfs.core.process.birth_times import birth_time

    for git_dir in policy.git_dirs:
        for name in HOST.names_in(f"{git_dir}/worktrees"):
            marker = os.fsdecode(HOST.data(f"{git_dir}/worktrees/{name}/gitdir", 4096) or b"").rstrip("\r\n")
            with suppress(OSError, ValueError):
                top = os.path.dirname(os.path.realpath(os.path.join(git_dir, "worktrees", name, marker)))
                if is_within_any(top, policy.writable) or is_within(policy.home, top) or not can_be_opened(top):
                    continue
                found, born, linked = find_repository(top, policy.home), birth_time(top), birth_time(f"{top}/.git")
                is_linked = found is not None and (found.top, found.common_dir) == (top, git_dir)
                if is_linked and born and linked and linked - born < _MADE_TOGETHER_NANOSECONDS:
                    yield top, born


def always_approved(policy: Policy) -> list[str]:
    """The worktrees that the person has approved with `always` for this workspace."""
    saved = (grant for grant in all_saved() if grant["workspace"] == policy.workspaces[0])
    folders = {grant["name"] for grant in saved if grant["kind"] == "write" and grant["folder"]}
    return [top for top, _ in outside_worktrees(policy) if top in folders] if folders else []
