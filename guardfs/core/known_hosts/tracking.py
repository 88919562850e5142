"""Keeps the record of provenance up to date while a guard runs, whatever its network mode."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache

from guardfs.base.errors import StorageError
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import Effect, Kind, Record
from guardfs.core.known_hosts import endpoint_record, provenance
from guardfs.core.known_hosts.endpoints import HOME, endpoint_globs
from guardfs.core.policy.verdicts import Policy


@contextmanager
def tracking_provenance(policy: Policy, broker: Broker, report_fault: Callable[[str], None]) -> Iterator[None]:
    """A write to a settings file is refused if it cannot be noted, as it is if it cannot be logged."""
    noted = set[str]()

    def hear(record: Record) -> None:
        request = record.request
        if record.event == "passed" and not request.makes_folder and request.effect is not Effect.METADATA:
            for path in {need.name for need in request.needs if need.kind is Kind.WRITE} - noted:
                if may_name_hosts(path, policy.home):
                    provenance.note_write(path)
                    noted.add(path)
                if HOME not in noted and _leads_to(path, _endpoint_globs(policy.home)):
                    endpoint_record.watch([HOME])
                    noted.add(HOME)

    try:
        provenance.begin_run(policy.writable, policy.git_dirs)
        endpoint_record.watch([*policy.workspaces, *policy.allowed])
    except StorageError as error:
        report_fault(str(error))
    broker.recorders.append(hear)
    try:
        yield
    finally:
        with suppress(StorageError):  # the next run then accepts no new remote
            provenance.end_run(policy.git_dirs)
        with suppress(StorageError):  # the next run tries again
            endpoint_record.settle()


def may_name_hosts(path: str, home: str) -> bool:
    """Whether it is a settings file, or a folder above one, which a rename or a link can replace."""
    return path.endswith(("/.git", "/.git/config")) or _leads_to(path, _settings_globs(home))


def _leads_to(path: str, globs: set[str]) -> bool:
    above = glob.escape(path) + "/"
    return any(fnmatchcase(path, pattern) or pattern.startswith(above) for pattern in globs)


@cache
def _endpoint_globs(home: str) -> set[str]:
    return {each for pattern in endpoint_globs(home) for each in (pattern, os.path.realpath(pattern))}


@cache
def _settings_globs(home: str) -> set[str]:
    from guardfs.core.known_hosts.proxies import proxy_globs
    from guardfs.core.known_hosts.registries import settings_globs, tools
    from guardfs.core.known_hosts.remotes import rewriting_files

    globs = {pattern for tool in tools() for pattern in settings_globs(tool, home)}
    globs |= {*proxy_globs(home), *map(glob.escape, rewriting_files(home))}
    return globs | set(map(os.path.realpath, globs))
