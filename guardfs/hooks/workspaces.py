"""The workspace of an agent that runs with no guard, and so was given none."""

import json
import os
from contextlib import suppress
from itertools import takewhile

from guardfs.base import places
from guardfs.base.files import read_regular_file
from guardfs.base.paths import is_within, lineage
from guardfs.core.policy.trust import PROJECT_FILE
from guardfs.git.layout import find_repository
from guardfs.hooks.dialects import Event

_FIRST_RECORD_BYTES = 256 << 10


def workspaces_of(event: Event) -> list[str]:
    """The agent's project folders. One started in the home or above it has none, so that every write asks."""
    home = places.home()
    folders = [os.path.realpath(project) for project in event.projects]
    folders = folders or _project_folders(os.path.realpath(_session_folder(event)), home)
    return [folder for folder in folders if not is_within(home, folder)]


def _session_folder(event: Event) -> str:
    """Where the session started. Codex's `cwd` is one that its model chose, which must not become the workspace."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        first_record = read_regular_file(event.transcript, _FIRST_RECORD_BYTES).partition(b"\n")[0]
        return os.path.join(event.cwd, json.loads(first_record)["payload"]["cwd"])
    return event.cwd


def _project_folders(cwd: str, home: str) -> list[str]:
    """The repository, and each folder on the way up to it that has rules of its own."""
    repository = find_repository(cwd, home)
    if repository is None:
        return [cwd]
    below_the_top = takewhile(lambda folder: folder != repository.top, lineage(cwd))
    return [repository.top, *(each for each in below_the_top if os.path.lexists(os.path.join(each, PROJECT_FILE)))]
