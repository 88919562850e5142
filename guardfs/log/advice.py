"""Names the narrowest paths for `--allow` that would let some writes through."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from guardfs.base import places
from guardfs.base.paths import is_within
from guardfs.core.policy.anchoring import XDG_DEFAULTS

_HOME_FOLDERS = ("bin", ".local/bin", ".local/lib", "Desktop", "Documents", "Downloads", "Music", "Pictures", "Videos")


def is_shared(folder: str, home: str) -> bool:
    """Whether many programs keep their files in or beneath a folder, as they do in the home and in `~/.config`."""
    return any(is_within(each, folder) for each in _shared_folders(home))


@cache
def _shared_folders(home: str) -> list[str]:
    shared = [os.path.join(home, name) for name in (*XDG_DEFAULTS.values(), *_HOME_FOLDERS)]
    return shared + [places.xdg_dir(variable, default) for variable, default in XDG_DEFAULTS.items()]


def narrowest(paths: Iterable[str], home: str) -> dict[str, str]:
    """What to allow for each path: the path itself, or its folder where several lie in one that is not shared."""
    by_folder = defaultdict(set)
    for path in paths:
        by_folder[os.path.dirname(path)].add(path)
    opened = {folder for folder, group in by_folder.items() if len(group) > 1 and not is_shared(folder, home)}
    return {path: folder if folder in opened else path for folder, group in by_folder.items() for path in group}


def folder_meant(path: str, command: str, home: str) -> str:
    """The tool's own folder, where a command such as `mkdir -p` was stopped at a missing shared one above it."""
    with suppress(ValueError):
        for word in map(os.path.normpath, shlex.split(command)):
            while is_within(word, path) and not is_shared(word, home):
                if is_shared(parent := os.path.dirname(word), home):
                    return word
                word = parent
    return path
