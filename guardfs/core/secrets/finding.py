"""Finds the tools' own files of credentials, which policy/services.toml describes."""

from fnmatch import fnmatchcase
from functools import cache

from guardfs.base.services import table
from guardfs.core.policy.rules import Table


@cache
def credential_files(home: str) -> list[tuple[str, Table]]:
    """Each `[[file]]` of the table, once for each of its absolute globs."""
    from guardfs.core.known_hosts.registries import expanded

    return [(glob, entry) for entry in table()["file"] for text in entry["paths"] for glob in expanded(text, home)]


def entries_for(path: str, home: str) -> list[Table]:
    return [entry for glob, entry in credential_files(home) if fnmatchcase(path, glob)] + entries_by_ending(path)


def entries_by_ending(path: str) -> list[Table]:
    return [entry for entry in table()["file"] if "endings" in entry and path.endswith(tuple(entry["endings"]))]
