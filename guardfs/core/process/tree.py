"""The processes under a guard, and which of them made a call."""

import os
import shlex
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from guardfs.core.process.procfs import TICK_NANOSECONDS, Identity, Stat, identify, status_of

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh", "ash", "mksh"})
# Started directly by `run`, one of these is a command and no agent.
_FILE_TOOLS = frozenset({"cp", "mv", "rm", "mkdir", "install", "rsync", "tar", "unzip", "chmod", "git", "make", "find"})
MAX_LAUNCH_WORDS = 256
_PRUNE_EVERY = 4096
Value = TypeVar("Value")


class Launch(NamedTuple):
    """What a process last executed. Unlike its command line, the process cannot rewrite this."""

    program: str
    argv: tuple[str, ...]
    cwd: str
    variables: tuple[tuple[str, str], ...] = ()  # those that move what the command acts on


class ByProcess(Generic[Value]):
    """A value for each process. Storing one reads nothing from /proc, for every exec would wait for that.

    A process that began after its pid's value was stored has only reused the pid.
    """

    def __init__(self) -> None:
        self._stored: dict[int, tuple[int, Value]] = {}
        self._prune_at = _PRUNE_EVERY

    def put(self, pid: int, value: Value) -> None:
        self._stored[pid] = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // TICK_NANOSECONDS, value
        if len(self._stored) > self._prune_at:
            self._stored = {pid: kept for pid, kept in self._stored.items() if self.of_pid(pid) is not None}
            self._prune_at = len(self._stored) + _PRUNE_EVERY

    def get(self, identity: Identity) -> Value | None:
        stored = self._stored.get(identity.pid)
        return stored[1] if stored and identity.start_ticks <= stored[0] else None

    def latest(self, pid: int) -> Value | None:
        """It may be the value of an earlier process that had this pid."""
        stored = self._stored.get(pid)
        return stored[1] if stored else None

    def of_pid(self, pid: int) -> Value | None:
        found = identify(pid) if pid in self._stored else None
        return self.get(found.identity) if found else None


class Process:
    def __init__(self, found: Stat, launch: Launch | None) -> None:
        self.identity = found.identity
        self.pid, self.parent = found.identity.pid, found.parent
        self.program = found.identity, found.image  # the same until the process executes another program
        self.launch = launch

    @cached_property
    def _facts(self) -> dict[str, object]:
        import psutil

        with suppress(psutil.Error, OSError):
            return psutil.Process(self.pid).as_dict(["cmdline", "exe", "cwd", "name"])
        return {}

    @cached_property
    def argv(self) -> tuple[str, ...]:
        cmdline = self._facts.get("cmdline")
        words = [word for word in cmdline if word] if isinstance(cmdline, list) else []
        return tuple(words) or (str(self._facts.get("name") or "?"),)

    @property
    def executable(self) -> str:
        return str(self._facts.get("exe") or "")

    @property
    def cwd(self) -> str:
        return str(self._facts.get("cwd") or "")

    @property
    def command(self) -> str:
        """As it was started, where the exec gate saw all of that: even `mkdir -p` writes into its own arguments."""
        whole = self.launch is not None and len(self.launch.argv) < MAX_LAUNCH_WORDS
        return shlex.join(self.launch.argv if self.launch and whole else self.argv)

    @property
    def names(self) -> set[str]:
        """What it may be called: a script's name comes after its interpreter's."""
        words = (*self.argv[:2], *(self.launch.argv[:2] if self.launch else ()))
        return {os.path.basename(word).removeprefix("-") for word in words}

    @property
    def is_interactive_shell(self) -> bool:
        name = os.path.basename(self.argv[0]).removeprefix("-")
        return name in SHELLS and all(word.startswith("-") and word != "-s" for word in self.argv[1:])


class ProcessTree:
    """The processes under one guard. With no `init_pid`, as under `mount`, lineages run to the machine's first."""

    knows_programs = True  # false where a process's paths may mean other files than the host's

    def __init__(self, agent_names: Iterable[str] = (), first_argv: Sequence[str] = ()) -> None:
        self.agent_names = frozenset(agent_names)
        self.first_argv = tuple(first_argv)
        self.init_pid: int | None = None
        self.first: Identity | None = None
        # Where the launcher serves many commands: each command, by the pid of the keeper that started it.
        self.keepers: dict[int, Identity] = {}
        self._launches: ByProcess[Launch] = ByProcess()
        self._shells: ByProcess[bool] = ByProcess()

    def actor(self, tid: int) -> "Actor":
        return Actor(tid, self)

    def note_launch(self, pid: int, launch: Launch) -> None:
        if launch.program.rpartition("/")[2] in SHELLS:
            self._shells.put(pid, True)
        is_long = len(launch.argv) > MAX_LAUNCH_WORDS
        self._launches.put(pid, launch._replace(argv=launch.argv[:MAX_LAUNCH_WORDS]) if is_long else launch)

    def last_launch(self, pid: int) -> Launch | None:
        """It reads nothing, so this may be the launch of an earlier process that had this pid."""
        return self._launches.latest(pid)

    def may_run(self, pid: int, name: str) -> bool:
        """False unless the last program that was executed under this pid has that name. It reads nothing."""
        launch = self._launches.latest(pid)
        return launch is not None and launch.program.endswith(f"/{name}")

    def began_as_shell(self, process: Process) -> bool:
        return self.executed_a_shell(process) or bool(process.names & SHELLS)

    def executed_a_shell(self, process: Process) -> bool:
        """Whether the exec gate ever saw it do so. A shell replaces itself with its last command."""
        return bool(self._shells.get(process.identity))

    def process(self, found: Stat) -> Process:
        return Process(found, self._launches.get(found.identity))

    def lineage(self, pid: int) -> list[Process]:
        """A process, then its ancestors, without guardfs's own processes."""
        processes = []
        while pid > 1 and pid != self.init_pid and pid not in self.keepers and (found := identify(pid)):
            processes.append(self.process(found))
            pid = found.parent
        return processes

    def is_agent(self, process: Process) -> bool:
        """Whether approving this process and its children would approve all that the agent does next."""
        if process.names & self.agent_names or process.is_interactive_shell:
            return True
        first_name = os.path.basename(self.first_argv[0]) if self.first_argv else ""
        return process.identity == self.first and first_name in process.names - _FILE_TOOLS


class Actor:
    """The thread that made a call. Nothing is read from /proc until it is needed."""

    def __init__(self, tid: int, processes: ProcessTree) -> None:
        self.tid = tid
        self.processes = processes

    @cached_property
    def lineage(self) -> list[Process]:
        """Empty if the thread is gone, or lies in a PID namespace that the guard cannot see."""
        return self.processes.lineage(int(status_of(self.tid).get("Tgid", 0)))

    @property
    def process(self) -> Process | None:
        return self.lineage[0] if self.lineage else None

    @property
    def identity(self) -> Identity | None:
        return self.lineage[0].identity if self.lineage else None
