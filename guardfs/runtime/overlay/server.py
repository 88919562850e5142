"""Puts the overlay together for a guard, and serves it."""

import errno
import logging
import os
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

import pyfuse3
import trio

from guardfs.base.language import tr
from guardfs.compat.pyfuse3_loop import patch_loop
from guardfs.core.approval.broker import MAX_WAITING
from guardfs.core.approval.changes import Change
from guardfs.core.overlay.authorizer import Authorizer
from guardfs.core.overlay.device import is_mounted
from guardfs.core.overlay.estale_retry import Pauses
from guardfs.core.overlay.extras import Extras
from guardfs.core.overlay.inodes import NodeTable
from guardfs.core.policy.own_files import hidden_folders
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.hints.hints import ProgramHints
from guardfs.runtime.guard import Guard
from guardfs.runtime.overlay.caching import CachingOverlay
from guardfs.runtime.overlay.dentry_cache import DentryCache
from guardfs.runtime.overlay.locks import HostLocks
from guardfs.runtime.overlay.own_keys import OwnKeys
from guardfs.runtime.overlay.unsaved import Unsaved, left_by_ended_guards

# Each paused request holds one task, so there must always be more tasks than pauses.
_MAX_TASKS = 4 * MAX_WAITING


@asynccontextmanager
async def serving_overlay(
    guard: Guard,
    device: int,
    root: str,
    *,
    pinned: Sequence[str] = (),
    pinned_files: Sequence[str] = (),
    toolchains: Sequence[str] = (),
    shared: Sequence[str] | None = None,
    on_unmount: Callable[[], None] = lambda: None,
    tokens: TokenFiles | None = None,
) -> AsyncIterator[CachingOverlay]:
    """Answer the requests on `device`, a mounted /dev/fuse, with the tree at `root`. It is closed afterwards."""
    policy, broker, report_fault = guard.policy, guard.broker, guard.report_fault
    logging.getLogger("pyfuse3").disabled = True  # it reports only replies that came after their caller had gone
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    main_folder = policy.home if root == "/" else root
    nodes = NodeTable(root, os.stat(main_folder).st_dev, guard.footprint.empty_folder)
    for path in pinned:
        nodes.pin(path, is_file=path in pinned_files)
    for path, kept in left_by_ended_guards():
        report_fault(tr("An earlier guard ended before {path} was saved. It is kept as {kept}.", path=path, kept=kept))

    def before_change(change: Change, tid: int, is_further_step: bool) -> Callable[[], Awaitable[None]] | None:
        return guard.before_change(change, tid, is_further_step)  # which is set only once checkpoints begin

    async def serve() -> None:
        try:
            await pyfuse3.main(max_tasks=_MAX_TASKS)
        except* OSError as errors:
            if errors.split(_is_unmount)[1]:
                raise
        on_unmount()

    async with trio.open_nursery() as nursery:
        pauses, hints = Pauses(broker, nursery), ProgramHints()
        authorizer = Authorizer(policy, broker, guard.processes, pauses, guard.records, hints, before_change, tokens)
        locks = HostLocks(nodes, report_fault, guard.processes if guard.facts.exec_gate else None)
        extras = Extras(locks, OwnKeys(policy, nodes), Unsaved)
        overlay = CachingOverlay(nodes, authorizer, extras, main_folder, hidden_folders(), report_fault)
        overlay.dentries = DentryCache(nodes, toolchains, nursery, shared, lambda: is_mounted(device))
        patch_loop(device)
        pyfuse3.init(overlay, f"/dev/fd/{device}", set())
        nursery.start_soon(serve)
        try:
            yield overlay
        finally:
            overlay.close_all()
            nursery.cancel_scope.cancel()
    pyfuse3.close(unmount=False)


def _is_unmount(error: BaseException) -> bool:
    """The kernel fails the read of a request with one of these if the mount goes away meanwhile."""
    return isinstance(error, OSError) and error.errno in (errno.ECONNABORTED, errno.ENODEV)
