"""Adds to a run's mounts what cuts it off from guardfs's cache and from the host's network."""

import os

from guardfs.base import places
from guardfs.base.paths import is_within
from guardfs.base.terms import NetworkMode
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import Kind, MountPlan


def isolate_network(plan: MountPlan, mode: NetworkMode, scratch: str) -> list[str]:
    """Returns bubblewrap's arguments for a mode. Under `ask`, it also mounts resolver files, made in `scratch`.

    They send every look-up to the guard, which can then name the host when its address is connected to.
    """
    if mode is NetworkMode.ASK:
        from guardfs.base.hosts import DNS_ADDRESS

        hosts = f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n"
        for name, text in (("resolv.conf", f"nameserver {DNS_ADDRESS}\n"), ("hosts", hosts)):
            with open(source := os.path.join(scratch, name), "w") as file:
                file.write(text)
            if os.path.exists(path := os.path.realpath(f"/etc/{name}")):
                plan.add(Kind.READ_ONLY, path, source)
    return [] if mode is NetworkMode.OPEN else ["--unshare-net"]


def hide_cache(plan: MountPlan, sources: Sources) -> None:
    """Hides guardfs's cache, and leaves a symlink from the source of each private or scratch mount to its mount point.

    The mount table names those sources. A nested sandbox, such as Codex's, takes one for a second way to the same
    files, and fails if it cannot mask a path there. A bind would bypass its masks, and a symlink does not.
    """
    plan.add(Kind.HIDDEN, cache := os.path.realpath(places.cache_dir()))
    for mount in plan.mounts:
        if mount.kind not in (Kind.PRIVATE, Kind.SCRATCH):
            continue
        if is_within(source := os.path.realpath(sources.backing(mount)), cache):
            # Relative, because bubblewrap follows it before it has changed its root.
            plan.add(Kind.SYMLINK, source, os.path.relpath(mount.path, os.path.dirname(source)))
