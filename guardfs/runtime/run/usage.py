"""Measures what a sandbox takes of the machine: threads, memory and disk."""

import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from guardfs.core.process.procfs import Identity, identify

FileId = tuple[int, int]  # device and inode
# In smaps: a shared mapping's device and inode, and then its Pss.
_SHARED_MAPPING = rb"(?m)^[0-9a-f]+-[0-9a-f]+ ...s \w+ (\w+):(\w+) (\d+) .*\n(?:.*\n)*?Pss: +(\d+)"


class Program(NamedTuple):
    identity: Identity
    name: str
    threads: int
    memory: int  # in bytes. Pages that it shares with others count in full.


def sizes_in(path: str) -> dict[str, int]:
    """The lines of a /proc file that give a size, in bytes."""
    with open(path, errors="replace") as file:
        rows = (line.split() for line in file)
        return {row[0].rstrip(":"): int(row[1]) << 10 for row in rows if len(row) == 3 and row[2] == "kB"}


def machine_memory() -> tuple[int, int]:
    """What all programs on the machine hold that the kernel cannot drop, and the most of it that files can be."""
    sizes = sizes_in("/proc/meminfo")
    files = sizes["Shmem"] + sizes["SwapTotal"] - sizes["SwapFree"]
    return sizes["AnonPages"] + files, files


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


def own_share(program: Program, counted: Container[FileId]) -> int:
    """Its memory, with each shared page divided among its users. That is slow to read, so check the sum first.

    It leaves out what it maps of the `counted` files. An inode of 0 there stands for a whole file system.
    """
    try:
        sizes = sizes_in(f"/proc/{program.identity.pid}/smaps_rollup")
        mapped = _mapped(program.identity.pid, counted) if sizes.get("Pss_Shmem") else 0
    except PermissionError:
        return program.memory
    except OSError:
        return 0
    return sizes.get("Pss_Anon", 0) + sizes.get("SwapPss", 0) + max(0, sizes.get("Pss_Shmem", 0) - mapped)


def _mapped(pid: int, files: Container[FileId]) -> int:
    with open(f"/proc/{pid}/smaps", "rb") as file:
        mappings = re.findall(_SHARED_MAPPING, file.read())
    total = 0
    for major, minor, inode, kilobytes in mappings:
        device = os.makedev(int(major, 16), int(minor, 16))
        total += int(kilobytes) << 10 if (device, int(inode)) in files or (device, 0) in files else 0
    return total


def files_in_memory(launcher: int, mounts: Iterable[str]) -> dict[FileId, int]:
    """The bytes in each of the sandbox's own tmpfs mounts."""
    sizes = {}
    for mount in mounts:
        with suppress(OSError):
            found = os.statvfs(path := f"/proc/{launcher}/root{mount}")
            sizes[os.stat(path).st_dev, 0] = (found.f_blocks - found.f_bfree) * found.f_frsize
    return sizes


def memfds_of(program: Program) -> dict[FileId, int]:
    """The bytes in each memfd that it holds open. They take memory even while no program maps them."""
    sizes = {}
    with suppress(OSError), os.scandir(f"/proc/{program.identity.pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if os.readlink(descriptor).startswith("/memfd:"):
                    found = descriptor.stat()
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
    return sizes


def disk_space(folder: str) -> tuple[int, int]:
    """The free and the total bytes. Both are 0 where the file system does not say."""
    try:
        found = os.statvfs(folder)
    except OSError:
        return 0, 0
    return found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize
