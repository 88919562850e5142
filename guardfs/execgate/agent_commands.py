"""Tells which programs start as a command of the agent's own, and not as a step within one."""

import os
import time

from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import SHELLS, Launch, ProcessTree
from guardfs.core.sandbox.streams import INSIDE_DIR

_MAX_REMEMBERED = 4096
_RECENT_SECONDS = 0.1  # a pid is not reused sooner
_Role = tuple[bool, bool]  # whether it is a known agent, and whether all its children are commands
_NO_ROLE = False, False


class AgentCommands:
    """Recognises the agent's own commands. Not thread-safe."""

    def __init__(self, processes: ProcessTree) -> None:
        self._processes = processes
        self._roles: dict[object, _Role] = {}
        self._recent: dict[int, tuple[Launch, _Role]] = {}  # by pid, with what it had last executed
        self._forget_at = 0.0

    def is_command(self, pid: int, launch: Launch, is_flagged: bool = False) -> bool:
        """Whether this starts a command: a shell under a known agent, or any child of another program."""
        processes = self._processes
        if (found := identify(pid)) is None:
            return False
        has_launched = processes.last_launch(pid) is not None and processes.process(found).launch is not None
        if processes.keepers.get(found.parent) == found.identity:
            return not has_launched
        is_first = found.identity == processes.first
        if has_launched and not is_flagged and not is_first:
            return False  # a wrapper such as `env` goes on with the same command
        # A shell executes its last command in its own place.
        return self._is_command_of(pid if is_first else found.parent, launch)

    def is_new_child(self, pid: int) -> bool:
        """Whether `began_command` can stand in for `is_command`, since only the parent matters. It reads nothing."""
        processes = self._processes
        is_first = processes.first is None or processes.first.pid == pid
        return not (is_first or processes.keepers or processes.last_launch(pid))

    def began_command(self, pid: int, launch: Launch) -> bool:
        """For a new child whose program has started. False if it is gone."""
        found = identify(pid)
        return found is not None and self._is_command_of(found.parent, launch)

    def _is_command_of(self, starter: int, launch: Launch) -> bool:
        is_known, is_other = self._role_of(starter)
        if is_known:
            is_hook = any(INSIDE_DIR in word for word in launch.argv[1:3])
            return os.path.basename(launch.program) in SHELLS and not is_hook
        return is_other

    def _role_of(self, pid: int) -> _Role:
        """A script starts program after program, and /proc need not be read for each."""
        if (launch := self._processes.last_launch(pid)) is None:
            return _NO_ROLE
        if (now := time.monotonic()) > self._forget_at:
            self._recent, self._forget_at = {}, now + _RECENT_SECONDS
        recent = self._recent.get(pid)
        if recent is None or recent[0] is not launch:
            recent = self._recent[pid] = launch, self._read_role(pid)
        return recent[1]

    def _read_role(self, pid: int) -> _Role:
        if (found := identify(pid)) is None or (process := self._processes.process(found)).launch is None:
            return _NO_ROLE
        if process.program not in self._roles:
            if len(self._roles) > _MAX_REMEMBERED:
                self._roles.clear()
            is_known = bool(process.names & self._processes.agent_names)
            is_other = process.identity == self._processes.first or process.is_interactive_shell
            self._roles[process.program] = is_known, is_other
        return self._roles[process.program]
