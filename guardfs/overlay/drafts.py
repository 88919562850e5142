"""The names that programs give a file while they save another."""

import os
import re

from guardfs.approval.grants import COMPANION_SUFFIXES

_TEMP_NAME = r"""(?xsa)
    sed[A-Za-z0-9]{6} | \.?(tmp[._-]?|temp[._-])\w{6,}(\.\w+)? | \.goutputstream-\w{6} | XX[A-Za-z0-9]{6}
    | .*[._-]te?mp([._-].*|\w{6,})?                 # name.tmp, name.tmp.1234
    | \..*\.sw[a-px]x? | 4913                       # vim's swap files, and its probe of a folder
"""
_MAYBE_TEMP_NAME = r"""(?xsa)
    (\..+\.|zi|st)(?![a-z]+$)[A-Za-z0-9]{6}         # rsync, zip, binutils
    | .*[._-](?=[a-zA-Z]*[0-9]|\w*[a-z]\w*[A-Z]|[A-Z]\w*[A-Z]\w*[a-z])[A-Za-z0-9]{6,}   # a random ending
"""
_ORDINARY_ENDING = r"(?s).*[._-]([a-z]+\d{1,3}|20\d{6}|([A-Z][a-z]{2,})+)"
_MAX_SUFFIXES = 3


def is_temp_name(name: str) -> bool:
    if re.fullmatch(_TEMP_NAME, name):
        return True
    return re.fullmatch(_MAYBE_TEMP_NAME, name) is not None and re.fullmatch(_ORDINARY_ENDING, name) is None


def can_be_staged(name: str, exclusive: bool) -> bool:
    """Node's programs leave out O_EXCL where the name is unique anyway."""
    unique = re.fullmatch(_TEMP_NAME, name) and re.search(r"[._-](?=[a-f]*\d)[0-9a-f]{8}", name)
    return is_temp_name(name) if exclusive else bool(unique)


def saved_by(path: str, exclusive: bool) -> str | None:
    """The file whose save begins with creating `path`: its lock, its backup, or a draft named after it."""
    folder, name = os.path.split(path)
    for suffix in COMPANION_SUFFIXES if exclusive else ():
        if name.endswith(suffix) and name.removesuffix(suffix).strip("."):
            return path.removesuffix(suffix)
    if not is_temp_name(name):
        return None
    stems = [name.rsplit(".", count)[0] for count in range(1, _MAX_SUFFIXES + 1)]
    candidates = [os.path.join(folder, each) for stem in stems for each in (stem, stem.lstrip(".")) if stem.strip(".")]
    existing = next((each for each in candidates if each != path and os.path.isfile(each)), None)
    return existing or (candidates[0] if candidates and name.endswith(".tmp") else None)
