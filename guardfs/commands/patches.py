"""The files that an agent's `apply_patch` changes."""

import re

_HEADER = r"(?m)^[ \t]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$"


def written_and_deleted(patch: str) -> tuple[list[str], list[str]]:
    writes: list[str] = []
    deletes: list[str] = []
    for verb, path in re.findall(_HEADER, patch):
        if verb == "Move to" and writes:
            deletes.append(writes.pop())
        if path.strip():
            (deletes if verb == "Delete File" else writes).append(path.strip())
    return writes, deletes
