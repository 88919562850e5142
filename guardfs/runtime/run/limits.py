"""`[limits]`: keeps a runaway program from taking the machine's processes, memory or disk.

The kernel holds the number of processes, by an rlimit. No rlimit fits memory: Node, Java and Go reserve far more than
they use. So the guard measures memory and disk, more often the nearer they are to their limits. Where systemd's user
manager runs, a cgroup has the kernel hold memory between two looks as well.

The kernel tells nobody of a fork that an rlimit refused. But there cannot have been more threads than at the last
look, plus those started since. While that sum stays under the limit, it was not met.

A look can come up to a hundred times a second. The sandbox joins its cgroup after half a second, and without one a
failed fork can go unseen. Memory includes swap, memfds and `/dev/shm`, and a shared page counts once. On a disk that is
already short, the run may use half of what is free. After a yes, the guard asks again only if room is made and runs out
once more. If the whole machine runs short of memory, the kernel kills the sandbox's programs first.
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
from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.terms import Outcome, RiskType, Severity
from guardfs.base.text import printable
from guardfs.core.approval.authorize import decide
from guardfs.core.approval.requests import Answer, ControlRequest, Kind, Need
from guardfs.core.process.procfs import is_alive
from guardfs.core.sandbox import plan
from guardfs.core.sandbox.launcher_client import Event, Sandbox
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
    """A file system whose free space is watched."""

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
        self._disks: list[_Disk] = []
        self._named: set[str] = set()
        self._cgroup: Cgroup | None = None
        self._launcher = 0
        self._started = self._most_threads = 0  # threads: all so far, and the most that there can be now
        self._counted = trio.Event()
        self._may_have_met = False

        def begin(event: Event) -> None:
            self._launcher = event.sender
            # Only now, so that the first checkpoint's copies do not use up the run's room.
            self._disks = _disks(folders, settings.get("free_disk_megabytes"))

        def watch(_: Event) -> None:
            for task in (self._enter_cgroup, self._watch_threads, self._watch_memory, self._watch_disks):
                guard.nursery.start_soon(task)

        sandbox.job["processes"] = self._processes + 1  # the launcher counts too
        sandbox.on("ready", begin)
        sandbox.on("command", watch)
        sandbox.on("started", self._add_started)
        sandbox.on("exited", self._end)

    async def _watch_threads(self) -> None:
        measured_at = 0
        while "processes" not in self._named and self._guard.exit_status is None:
            await _sleep((self._processes - self._most_threads) / _THREADS_RATE)
            self._counted = trio.Event()
            self._sandbox.count_started()
            await self._counted.wait()
            if self._started != measured_at and 2 * self._most_threads >= self._processes:
                measured_at, began = self._started, time.monotonic()
                programs = await trio.to_thread.run_sync(usage.programs_below, self._launcher)
                self._most_threads = sum(each.threads for each in programs)
                if self._most_threads >= self._processes:
                    self._name_processes()
                await trio.sleep(2 * (time.monotonic() - began))

    def _add_started(self, event: Event) -> None:
        started = event.values[0] - 1  # without the launcher
        self._most_threads += started - self._started if started >= self._started else started  # pids wrap round
        self._started = started
        if self._most_threads >= self._processes and not (self._cgroup and self._cgroup.most_threads()):
            self._may_have_met = True
        self._counted.set()

    def _end(self, _: Event) -> None:
        self._name_what_the_cgroup_stopped()
        if self._may_have_met and "processes" not in self._named:
            text = tr(
                "For a moment the sandbox may have met its limit of {count} processes and threads. "
                "To raise it, set `processes` under `[limits]`.",
                count=self._processes,
            )
            self._guard.summary_parts.append(lambda: [text] if self._guard.exit_status else [])
            with suppress(GuardfsError):
                self._guard.records.run_log.note("warning", text=text)

    async def _watch_memory(self) -> None:
        while self._guard.exit_status is None:
            # The machine's total is quick to read, and is seldom near the limit.
            (memory, in_files), began = usage.machine_memory(), time.monotonic()
            if memory >= self._memory:
                memory, largest = await trio.to_thread.run_sync(self._measure_memory, in_files)
                if memory >= self._memory and largest and is_alive(largest.identity):
                    self._name_memory(largest.name)
                    with suppress(ProcessLookupError):
                        os.kill(largest.identity.pid, signal.SIGKILL)
                    while is_alive(largest.identity) and time.monotonic() - began < _LONGEST_WAIT:
                        await trio.sleep(_SHORTEST_WAIT)  # its memory counts until it has gone
                    continue
            self._name_what_the_cgroup_stopped()
            await _sleep(max((self._memory - memory) / _MEMORY_RATE, 2 * (time.monotonic() - began)))

    def _measure_memory(self, in_machines_files: int) -> tuple[int, usage.Program | None]:
        """The sandbox's memory, exact only if it is near the limit, and then also its largest program."""
        programs = usage.programs_below(self._launcher)
        resident = sum(each.memory for each in programs)
        if resident + in_machines_files < self._memory:
            return resident + in_machines_files, None
        memfds = {each: usage.memfds_of(each) for each in programs}
        files = usage.files_in_memory(self._launcher, self._in_memory)
        files |= {file: size for own in memfds.values() for file, size in own.items()}
        if resident + sum(files.values()) < self._memory:
            return resident + sum(files.values()), None
        shares = {each: usage.own_share(each, files) for each in programs}
        sizes = {each: max(each.memory, shares[each] + sum(memfds[each].values())) for each in programs}
        return sum(shares.values()) + sum(files.values()), max(sizes, key=sizes.__getitem__, default=None)

    async def _enter_cgroup(self) -> None:
        await trio.sleep(_CGROUP_AFTER_SECONDS)
        address = os.path.join(os.environ.get("XDG_RUNTIME_DIR", "/nonexistent"), "systemd/private")

        def enter() -> None:
            from guardfs.runtime.run.cgroup import enclose

            self._cgroup = enclose(address, self._guard.session, self._launcher, self._processes + 1, self._memory)

        if os.path.exists(address):
            await trio.to_thread.run_sync(enter, abandon_on_cancel=True)

    def _name_what_the_cgroup_stopped(self) -> None:
        # The rlimit refuses a fork before the cgroup can, so only the peak tells of it.
        if self._cgroup and self._cgroup.most_threads() > self._processes:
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
