"""Tells which programs start as a command of the agent's own, and not as a step within one."""

import os

from guardfs.commands.agent_line import agent_line
from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import SHELLS, Launch, ProcessTree
from guardfs.core.sandbox.streams import INSIDE_DIR

_MAX_REMEMBERED = 4096


class AgentCommands:
    """Recognises the agent's own commands. Not thread-safe."""

    def __init__(self, processes: ProcessTree) -> None:
        self._processes = processes
        self._roles: dict[object, tuple[bool, bool]] = {}

    def line_of(self, pid: int, launch: Launch, is_flagged: bool = False) -> str | None:
        """The command line, if this starts a command: a shell under a known agent, or any child of another program."""
        if (found := identify(pid)) is None:
            return None
        if self._processes.keepers.get(found.parent) == found.identity:
            return None if self._processes.process(found).launch else agent_line(launch.argv)
        if not is_flagged and found.identity != self._processes.first and self._processes.process(found).launch:
            return None  # a wrapper such as `env` goes on with the same command
        # A shell executes its last command in its own place.
        starter = found if found.identity == self._processes.first else identify(found.parent)
        if starter is None or (process := self._processes.process(starter)).launch is None:
            return None
        if process.program not in self._roles:
            if len(self._roles) > _MAX_REMEMBERED:
                self._roles.clear()
            is_known = bool(process.names & self._processes.agent_names)
            is_other = process.identity == self._processes.first or process.is_interactive_shell
            self._roles[process.program] = is_known, is_other
        is_known, is_other = self._roles[process.program]
        if is_known:
            is_hook = any(INSIDE_DIR in word for word in launch.argv[1:3])
            return agent_line(launch.argv) if _is_shell(launch) and not is_hook else None
        return agent_line(launch.argv) if is_other else None


def _is_shell(launch: Launch) -> bool:
    return os.path.basename(launch.program) in SHELLS
