"""Plans a run's mounts: the sandbox's own plan, with layered caches, stand-in files and notices added."""

import os
from collections.abc import Sequence

from guardfs.base import places
from guardfs.base.paths import is_within
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.cache_layers import CacheLayers
from guardfs.core.sandbox.host import plan_for
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan
from guardfs.core.sandbox.streams import SHARED_INSIDE
from guardfs.runtime.run.accounts import account_files
from guardfs.runtime.run.expose_warnings import expose_warnings
from guardfs.runtime.run.options import RunOptions
from guardfs.runtime.run.tool_stubs import bubblewrap_wrapper, snap_stubs


def plan_run(policy: Policy, options: RunOptions, extra: Sequence[Mount], bwrap: str, scratch: str) -> MountPlan:
    """`scratch` is a folder that lasts for this run, and that the sandbox cannot write."""
    layers = CacheLayers(bwrap)
    plan = plan_for(policy, options.native_workspace, options.expose, extra, layers.claim, options.read_only)
    plan.notices += [*layers.notices, *expose_warnings(policy, options.expose)]
    folder = os.path.join(scratch, "stand-ins")
    os.mkdir(folder)
    os.mkdir(shared := os.path.join(scratch, "shared"))
    plan.add(Kind.READ_ONLY, SHARED_INSIDE, shared)
    for mount in (*account_files(folder), *snap_stubs(folder), *bubblewrap_wrapper(folder, bwrap)):
        # Where the user has guarded or opened the real file, that is what the sandbox must see.
        if plan.mount_at(mount.path).kind in (Kind.READ_ONLY, Kind.MEMORY):
            plan.add(*mount)
    return plan


def link_sources(plan: MountPlan, sources: Sources) -> None:
    """Hides guardfs's cache, but for a symlink from the source of each private or scratch mount to its mount point.

    The mount table names those sources. A nested sandbox, such as Codex's, takes one for a second way to the same
    files, and fails if it cannot mask a path there. A symlink, unlike a bind, leads round none of its masks.
    """
    plan.add(Kind.HIDDEN, cache := os.path.realpath(places.cache_dir()))
    for mount in plan.mounts:
        if mount.kind not in (Kind.PRIVATE, Kind.SCRATCH):
            continue
        if is_within(source := os.path.realpath(sources.backing(mount)), cache):
            # Relative, because bubblewrap follows it before it has changed its root.
            plan.add(Kind.SYMLINK, source, os.path.relpath(mount.path, os.path.dirname(source)))
