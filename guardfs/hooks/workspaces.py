"""The workspace of an agent that runs with no guard, and so was given none."""

import json
import os
from contextlib import suppress

from guardfs.base import places
from guardfs.base.files import read_regular_file
from guardfs.base.paths import is_within
from guardfs.core.policy.trust import PROJECT_FILE
from guardfs.git.layout import find_repository
from guardfs.hooks.dialects import Event

_FIRST_RECORD_BYTES = 256 << 10


def workspaces_of(event: Event) -> list[str]:
    """Never the home or a folder above it: an agent started there has no workspace, and every write asks."""
    home = places.home()
    folders = [os.path.realpath(project) for project in event.projects]
    folders = folders or _around(os.path.realpath(_session_folder(event)), home)
    return [folder for folder in folders if not is_within(home, folder)]


def _session_folder(event: Event) -> str:
    """Codex reports the folder that its model chose for the call, which must not become the workspace."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        first_record = read_regular_file(event.transcript, _FIRST_RECORD_BYTES).partition(b"\n")[0]
        return os.path.join(event.cwd, json.loads(first_record)["payload"]["cwd"])
    return event.cwd


def _around(cwd: str, home: str) -> list[str]:
    """The repository, and each folder on the way up to it that has rules of its own."""
    repository = find_repository(cwd, home)
    if repository is None:
        return [cwd]
    folders, folder = [repository.top], cwd
    while folder != repository.top:
        if os.path.lexists(os.path.join(folder, PROJECT_FILE)):
            folders.append(folder)
        folder = os.path.dirname(folder)
    return folders
