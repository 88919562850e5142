"""Measures what a sandbox takes of the machine: threads, memory and disk."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from guardfs.core.process.procfs import Identity, identify


class Program(NamedTuple):
    identity: Identity
    name: str
    threads: int
    memory: int  # in bytes. Pages that it shares with others count in full.


def sizes_in(path: str) -> dict[str, int]:
    """The lines of a /proc file that give a size, in bytes."""
    with open(path, encoding="latin-1") as file:
        rows = (line.split() for line in file)
        return {row[0].rstrip(":"): int(row[1]) << 10 for row in rows if len(row) == 3 and row[2] == "kB"}


def machine_threads() -> int:
    with open("/proc/loadavg") as file:
        return int(file.read().split()[3].partition("/")[2])


def machine_memory() -> int:
    """What all programs on the machine hold that the kernel cannot drop."""
    sizes = sizes_in("/proc/meminfo")
    return sizes["AnonPages"] + sizes["Shmem"] + sizes["SwapTotal"] - sizes["SwapFree"]


def programs_below(launcher: int) -> list[Program]:
    import psutil

    found = []
    with suppress(psutil.Error):
        for process in psutil.Process(launcher).children(recursive=True):
            with suppress(psutil.Error, OSError), process.oneshot():
                sizes = sizes_in(f"/proc/{process.pid}/status")
                memory = sum(sizes.get(key, 0) for key in ("RssAnon", "RssShmem", "VmSwap"))
                if stat := identify(process.pid):
                    found.append(Program(stat.identity, process.name(), process.num_threads(), memory))
    return found


def own_share(program: Program) -> int:
    """Its memory, with each shared page divided among its users. That is slow to read, so check the sum first."""
    try:
        sizes = sizes_in(f"/proc/{program.identity.pid}/smaps_rollup")
    except PermissionError:
        return program.memory
    except OSError:
        return 0
    return sum(sizes.get(key, 0) for key in ("Pss_Anon", "Pss_Shmem", "SwapPss"))


def files_in_memory(launcher: int, mounts: Iterable[str]) -> int:
    """The bytes in the sandbox's own tmpfs mounts."""
    total = 0
    for mount in mounts:
        with suppress(OSError):
            found = os.statvfs(f"/proc/{launcher}/root{mount}")
            total += (found.f_blocks - found.f_bfree) * found.f_frsize
    return total


def disk_space(folder: str) -> tuple[int, int]:
    """The free and the total bytes. Both are 0 where the file system does not say."""
    try:
        found = os.statvfs(folder)
    except OSError:
        return 0, 0
    return found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize
