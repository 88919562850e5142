"""The names that programs give temp files, locks, backups and journals while they save a file."""

import os
import re
import stat

from guardfs.base.long_paths import status
from guardfs.core.overlay.hints import SideFile

_TEMP_NAME = r"""(?xsa)
    \.?(tmp[._-]?|temp[._-])\w{6,}(\.\w+)? | \.goutputstream-\w{6}
    | .*[._-]tmp([._-].*|\w{6,})? | .*\.temp([._-].*)?      # name.tmp, name.tmp.1234
    | \..*\.sw[a-px]x? | 4913                               # vim's swap files, and its probe of a folder
"""
# mkstemp's patterns, which a word can match too. Its files are private, and others are seldom so.
_PRIVATE_TEMP_NAME = r"(?xsa) (sed|XX)[A-Za-z0-9]{6} | (\..+\.|zi|st)(?![a-z]+$)[A-Za-z0-9]{6}"
_RANDOM_ENDING = r"(?sa).*[._-](?=[a-zA-Z]*[0-9]|\w*[a-z]\w*[A-Z]|[A-Z]\w*[A-Z]\w*[a-z])[A-Za-z0-9]{6,}"
_ORDINARY_ENDING = r"(?s).*[._-]([a-z]+\d{1,3}|20\d{6}|([A-Z][a-z]{2,})+|[A-Z]?\d{1,2}[a-z]{5,})"
_UNIQUE_PART = r"[._-](?=[a-f]*\d)[0-9a-f]{8}"
_MAX_SUFFIXES = 3
_JOURNALS = ("-journal", "-wal", "-shm")


def side_file(name: str) -> SideFile | None:
    for suffix in (".lock", "~", *_JOURNALS):
        if name.endswith(suffix) and name.removesuffix(suffix).strip("."):
            return SideFile(name.removesuffix(suffix), journal=suffix in _JOURNALS)
    return None


def is_temp_name(name: str) -> bool:
    """Whether a temp file could have this name."""
    return bool(re.fullmatch(_TEMP_NAME, name) or re.fullmatch(_PRIVATE_TEMP_NAME, name)) or (
        re.fullmatch(_RANDOM_ENDING, name) is not None and re.fullmatch(_ORDINARY_ENDING, name) is None
    )


def can_be_staged(path: str, exclusive: bool, private: bool) -> bool:
    """Whether a new file is a temp file. A name that only looks random needs a second sign."""
    name = os.path.basename(path)
    if re.fullmatch(_TEMP_NAME, name):
        return exclusive or re.search(_UNIQUE_PART, name) is not None  # Node's programs leave out O_EXCL there
    return exclusive and is_temp_name(name) and (private or _namesake(path) is not None)


def saved_by(path: str, exclusive: bool) -> str | None:
    """The file whose save begins with creating `path`: its lock, its backup, or a temp file named after it."""
    folder, name = os.path.split(path)
    if exclusive and (side := side_file(name)) and not side.journal:
        return os.path.join(folder, side.owner)
    if not is_temp_name(name):
        return None
    return _namesake(path) or (next(iter(_stems(path)), None) if name.endswith(".tmp") else None)


def _namesake(path: str) -> str | None:
    """The file that a temp file is named after. A link is not followed: it could lead into the guard's own mount."""
    for stem in _stems(path):
        if stem != path and (found := status(stem)) and not stat.S_ISDIR(found.st_mode):
            return stem
    return None


def _stems(path: str) -> list[str]:
    folder, name = os.path.split(path)
    stems = [name.rsplit(".", count)[0] for count in range(1, _MAX_SUFFIXES + 1)]
    return [os.path.join(folder, each) for stem in stems for each in (stem, stem.lstrip(".")) if stem.strip(".")]
