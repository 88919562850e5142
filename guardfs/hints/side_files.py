"""The locks, backups and journals that programs put beside a file while they save it."""

from guardfs.core.overlay.hints import SideFile

LOCKS_AND_BACKUPS = (".lock", "~")
_JOURNALS = ("-journal", "-wal", "-shm")


def side_file(name: str) -> SideFile | None:
    for suffix in (*LOCKS_AND_BACKUPS, *_JOURNALS):
        if name.endswith(suffix) and name.removesuffix(suffix).strip("."):
            return SideFile(name.removesuffix(suffix), journal=suffix in _JOURNALS)
    return None
