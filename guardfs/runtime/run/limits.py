"""`[limits]`: keeps a runaway program from taking the machine's processes, memory or disk.

The kernel holds the number of processes, by an rlimit. No rlimit fits memory: Node, Java and Go reserve far more than
they use. So the guard measures memory and disk, more often the nearer they are to their limits. Where systemd's user
manager runs, a cgroup has the kernel hold memory between two looks as well.
"""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import trio

from guardfs.base import places
from guardfs.base.language import tr
from guardfs.base.terms import Outcome, RiskType, Severity
from guardfs.base.text import printable
from guardfs.core.approval.authorize import decide
from guardfs.core.approval.requests import Answer, ControlRequest, Kind, Need
from guardfs.core.process.procfs import is_alive
from guardfs.core.sandbox import plan
from guardfs.core.sandbox.launcher_client import Sandbox
from guardfs.runtime.guard import Guard
from guardfs.runtime.run import usage

if TYPE_CHECKING:
    from guardfs.runtime.run.cgroup import Cgroup

_MEGABYTE = 1 << 20
# The most that a sandbox is expected to take in a second. The next look comes before that could use up what is left.
_THREADS_RATE, _MEMORY_RATE, _DISK_RATE = 5_000, 4 << 30, 2 << 30
_SHORTEST_WAIT, _LONGEST_WAIT = 0.01, 1.0
_CGROUP_AFTER_SECONDS = 0.5  # a short run does not pay for it


@dataclass
class _Disk:
    folder: str
    wanted: int  # the free bytes to keep
    floor: int = 0  # lower than that while the disk is already short of room

    def left(self) -> int:
        free = usage.disk_space(self.folder)[0]
        self.floor = max(self.floor, min(self.wanted, free // 2))
        return free - self.floor if self.floor else _DISK_RATE


class Limits:
    """Make it before the sandbox runs."""

    def __init__(self, guard: Guard, sandbox: Sandbox, mounts: Sequence[plan.Mount]) -> None:
        self._guard, self._sandbox = guard, sandbox
        settings = guard.policy.section("limits")
        self._processes = settings.get("processes") or max(4096, 256 * (os.cpu_count() or 1))
        machine = usage.sizes_in("/proc/meminfo")["MemTotal"]
        self._memory = settings.get("memory_megabytes", 0) * _MEGABYTE or machine * 4 // 5
        self._in_memory = [each.path for each in mounts if each.kind in (plan.Kind.MEMORY, plan.Kind.DEVICES)]
        folders = (places.cache_dir(), places.state_dir(), guard.policy.home, *guard.policy.writable)
        self._disks = _disks(folders, settings.get("free_disk_megabytes"))
        self._named: set[str] = set()
        self._cgroup: Cgroup | None = None
        sandbox.job["processes"] = self._processes + 1  # the launcher counts too
        sandbox.on("ready", lambda event: guard.nursery.start_soon(self._watch_programs, event.sender))
        sandbox.on("command", lambda _: guard.nursery.start_soon(self._watch_disks))
        sandbox.on("exited", lambda _: self._name_what_the_cgroup_stopped())

    async def _watch_programs(self, launcher: int) -> None:
        self._guard.nursery.start_soon(self._enter_cgroup, launcher)
        while self._guard.exit_status is None:
            # The machine's totals are quick to read, and are seldom near the limits.
            threads, memory = usage.machine_threads(), usage.machine_memory()
            began = time.monotonic()
            if threads >= self._processes or memory >= self._memory:
                threads, memory, largest = await trio.to_thread.run_sync(self._measure, launcher)
                if threads >= self._processes:
                    self._name_processes()
                if memory >= self._memory and largest and is_alive(largest.identity):
                    self._name_memory(largest.name)
                    with suppress(ProcessLookupError):
                        os.kill(largest.identity.pid, signal.SIGKILL)
                    while is_alive(largest.identity) and time.monotonic() - began < _LONGEST_WAIT:
                        await trio.sleep(_SHORTEST_WAIT)  # its memory counts until it has gone
                    continue
            self._name_what_the_cgroup_stopped()
            waits = [(self._memory - memory) / _MEMORY_RATE]
            waits += [] if "processes" in self._named else [(self._processes - threads) / _THREADS_RATE]
            await _sleep(max(min(waits), 2 * (time.monotonic() - began)))

    def _measure(self, launcher: int) -> tuple[int, int, usage.Program | None]:
        programs = usage.programs_below(launcher)
        files = usage.files_in_memory(launcher, self._in_memory)
        memory = files + sum(each.memory for each in programs)
        if memory >= self._memory:
            memory = files + sum(map(usage.own_share, programs))
        largest = max(programs, key=lambda each: each.memory, default=None)
        return sum(each.threads for each in programs), memory, largest

    async def _enter_cgroup(self, launcher: int) -> None:
        await trio.sleep(_CGROUP_AFTER_SECONDS)
        address = os.path.join(os.environ.get("XDG_RUNTIME_DIR", "/nonexistent"), "systemd/private")

        def enter() -> None:
            from guardfs.runtime.run.cgroup import enclose

            self._cgroup = enclose(address, self._guard.session, launcher, self._processes + 1, self._memory)

        if os.path.exists(address):
            await trio.to_thread.run_sync(enter, abandon_on_cancel=True)

    def _name_what_the_cgroup_stopped(self) -> None:
        if self._cgroup and self._cgroup.events("pids.events", "max"):
            self._name_processes()
        if self._cgroup and self._cgroup.events("memory.events", "oom_kill"):
            self._name_memory(tr("its largest program"))

    def _name_processes(self) -> None:
        text = tr(
            "the sandbox met its limit of {count} processes and threads. To raise it, set `processes` under `[limits]`",
            count=self._processes,
        )
        self._name("processes", text)

    def _name_memory(self, program: str) -> None:
        text = tr(
            "the sandbox met its limit of {size} MB, so {program} was ended. "
            "To raise it, set `memory_megabytes` under `[limits]`",
            size=self._memory // _MEGABYTE,
            program=printable(program),
        )
        self._name("memory_megabytes", text)

    def _name(self, key: str, text: str) -> None:
        """Records the limit as a refusal, once, so that the log, the summary and the review all have it."""
        if key not in self._named:
            self._named.add(key)
            self._guard.broker.refuse(_request(key), Answer(Outcome.DENY, "limit", reason=text))
            self._guard.broker.publish({"event": "warning", "text": text})

    async def _watch_disks(self) -> None:
        while self._disks and self._guard.exit_status is None:
            left, disk = min(((each.left(), each) for each in self._disks), key=lambda pair: pair[0])
            if left < 0 and not await self._may_go_on(disk):
                return
            await _sleep(left / _DISK_RATE)

    async def _may_go_on(self, disk: _Disk) -> bool:
        self._sandbox.signal(signal.SIGSTOP, "all")
        cause = tr(
            "The disk of {folder} is nearly full: under {size} MB is free (`free_disk_megabytes` under `[limits]`).",
            folder=printable(disk.folder),
            size=-(-disk.floor // _MEGABYTE),
        )
        message = f"{cause} {tr('The sandbox is stopped. Go on?')}"
        if not (await decide(self._guard.broker, _request("free_disk_megabytes", message))).allowed:
            self._guard.report_fault(f"{cause} {tr('The run was ended. Make room, and start it again.')}")
            self._sandbox.kill()
            return False
        # The person has decided, so only a disk on which they then made room is watched further.
        disk.floor = 0
        if usage.disk_space(disk.folder)[0] < disk.wanted:
            self._disks.remove(disk)
        self._sandbox.signal(signal.SIGCONT, "all")
        return True


def _disks(folders: Sequence[str], megabytes: int | None) -> list[_Disk]:
    """One for each file system. Where a name is needed, a later folder gives it."""
    disks = {}
    for folder in folders:
        with suppress(OSError):
            size = usage.disk_space(folder)[1]
            wanted = min(1 << 30, size // 10) if megabytes is None else megabytes * _MEGABYTE
            disks[os.stat(folder).st_dev] = disk = _Disk(folder, wanted)
            disk.left()  # sets the floor from what is free before the command starts
    return list(disks.values())


def _request(key: str, message: str = "") -> ControlRequest:
    return ControlRequest(
        risk_type=RiskType.RESOURCE_LIMIT,
        severity=Severity.HIGH,
        needs=(Need(Kind.CONTROL, key, protected=True),),
        command=f"[limits] {key}",
        rule=f"limits.{key}",
        message=message,
        explanation=tr("Denying ends the run. Its record is kept."),
    )


async def _sleep(seconds: float) -> None:
    await trio.sleep(min(max(seconds, _SHORTEST_WAIT), _LONGEST_WAIT))
