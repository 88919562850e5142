"""When the agent's current command began, and whether files are younger than that.

A folder with over `MAX_ENTRIES` entries does not count as new, nor does one on a file system that keeps no birth times.
"""

import ctypes
import os
import stat
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from guardfs.base.kernel import checked, libc, memfd_create
from guardfs.core.process.procfs import TICK_NANOSECONDS
from guardfs.core.process.tree import ByProcess, Launch, Process, ProcessTree

MAX_ENTRIES = 200_000
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_STATX_TYPE_NLINK_INO, _STATX_BTIME = 0x105, 0x800
_STATX = struct.Struct("=I12xI8xH2xQ40xqI44xQ")  # mask, links, mode, inode, birth, device
_STATX_BYTES = 256


class CommandStarts:
    """Records when each process first executed a program. Any thread may call it."""

    def __init__(self, processes: ProcessTree) -> None:
        self._processes = processes
        self._starts: ByProcess[int] = ByProcess()
        self._lock = threading.Lock()
        self._clock = memfd_create("clock")

    def note_launch(self, pid: int, launch: Launch) -> None:
        """Call it before the program starts: verdicts on its reads go by this."""
        with self._lock:
            self._processes.note_launch(pid, launch)

    def note_time(self, pid: int) -> None:
        """Call it before the program makes a file, or that file will count as older than its command."""
        with self._lock:
            if self._starts.of_pid(pid) is None:
                self._starts.put(pid, self._file_time())

    def of_command(self, lineage: Sequence[Process]) -> int:
        """When the command that holds `lineage[0]` began, in nanoseconds as files are stamped."""
        below: list[Process] = []
        for process in lineage:
            if process.launch is not None:  # a mere fork only looks like its parent
                if process.is_interactive_shell:
                    break
                if process.names & self._processes.agent_names:
                    below = [each for each in below if self._processes.executed_a_shell(each)] or below
                    break
            below.append(process)
        if below and (start := self._starts.get(below[-1].identity)):
            return start
        if len(below) > 1:  # a subshell, known only to the clock tick
            since_boot = below[-1].identity.start_ticks * TICK_NANOSECONDS
            return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + since_boot
        return time.time_ns()

    def _file_time(self) -> int:
        # Files are stamped by a clock that lags up to 10 ms, so read that clock, through a file. Since Linux 6.13 a
        # second change after a look gets an exact stamp: every older file is below it, and no newer file is.
        now = time.time_ns()
        os.utime(self._clock)
        if (stamp := os.fstat(self._clock).st_ctime_ns) >= now:
            return stamp
        os.utime(self._clock)
        return os.fstat(self._clock).st_ctime_ns


def birth_time(path: str) -> int | None:
    """In nanoseconds. None where the file system keeps none."""
    buffer = ctypes.create_string_buffer(_STATX_BYTES)
    checked(libc.statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer))
    known, _, _, _, seconds, nanoseconds, _ = _STATX.unpack_from(buffer)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else None


def holds_nothing_older(paths: Iterable[str], moment: int) -> bool:
    """Whether removing these host paths loses only what was born since `moment`. False when in doubt."""
    buffer = ctypes.create_string_buffer(_STATX_BYTES)
    waiting = [os.fsencode(path) for path in paths]
    older_names: Counter[tuple[int, int]] = Counter()
    budget = MAX_ENTRIES
    while waiting:
        path = waiting.pop()
        try:
            checked(libc.statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_TYPE_NLINK_INO | _STATX_BTIME, buffer))
            known, links, mode, inode, seconds, nanoseconds, device = _STATX.unpack_from(buffer)
            if not known & _STATX_BTIME or seconds * 10**9 + nanoseconds < moment:
                # Installers link files in from their caches. Such a file lives on under its other name.
                older_names[device, inode] += 1
                if stat.S_ISDIR(mode) or older_names[device, inode] >= links:
                    return False
            elif stat.S_ISDIR(mode):
                with os.scandir(path) as entries:
                    for entry in entries:
                        waiting.append(entry.path)
                        if (budget := budget - 1) < 0:
                            return False
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return False
    return True
