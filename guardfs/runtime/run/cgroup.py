"""Puts a sandbox into a scope of systemd's user manager, whose cgroup holds its processes and memory."""

import os
import socket
from contextlib import suppress
from typing import Any, NamedTuple

from jeepney import DBusAddress, MessageType, new_method_call
from jeepney.io.blocking import DBusConnection, DBusConnectionBase, prep_socket

from guardfs.runtime.run.usage import programs_below

_MANAGER = DBusAddress("/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager")
_TIMEOUT_SECONDS = 10
_ROUNDS = 5


class Cgroup(NamedTuple):
    folder: str

    def events(self, file: str, event: str) -> int:
        with suppress(OSError), open(os.path.join(self.folder, file)) as lines:
            return sum(int(line.split()[1]) for line in lines if line.startswith(f"{event} "))
        return 0

    def most_threads(self) -> int:
        """The most that it has held at once. 0 before Linux 6.1."""
        with suppress(OSError), open(os.path.join(self.folder, "pids.peak")) as file:
            return int(file.read())
        return 0


class _Manager(DBusConnection):  # type: ignore[misc]
    """The manager's own socket, which needs no session bus."""

    def __init__(self, connection: socket.socket) -> None:
        DBusConnectionBase.__init__(self, connection)  # with no bus, there is nobody to say Hello to

    def call(self, method: str, signature: str, *arguments: Any) -> bool:
        self.send(new_method_call(_MANAGER, method, signature, arguments))
        while (kind := self.receive(timeout=_TIMEOUT_SECONDS).header.message_type) is MessageType.signal:
            pass
        return kind is MessageType.method_return


def enclose(address: str, session: str, launcher: int, processes: int, memory: int) -> Cgroup | None:
    """Blocks. None if the manager refuses: the guard's own measuring then holds the limits."""
    unit = f"guardfs-run-{session}.scope"
    properties = [
        ("PIDs", ("au", [launcher])),
        ("TasksMax", ("t", processes)),
        ("MemoryMax", ("t", memory)),
        ("Delegate", ("b", True)),  # lets more processes join, and keeps one kill from stopping the whole scope
        ("CollectMode", ("s", "inactive-or-failed")),
    ]
    with suppress(OSError, ValueError), _Manager(prep_socket(address)) as manager:
        if manager.call("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", properties, []):
            while unit not in manager.receive(timeout=_TIMEOUT_SECONDS).body[2:3]:
                pass  # until the signal `JobRemoved`
            return _gather(manager, unit, launcher)
    return None


def _gather(manager: _Manager, unit: str, launcher: int) -> Cgroup | None:
    """Moves the processes that have already started. Each may have forked meanwhile, so it takes rounds."""
    if os.path.basename(own := _cgroup_of(launcher)) != unit:
        return None
    for _ in range(_ROUNDS):
        pids = (program.identity.pid for program in programs_below(launcher))
        if not (outside := [pid for pid in pids if _cgroup_of(pid) not in (own, "")]):
            break
        for pid in outside:  # one by one, because a process that has ended fails the whole call
            manager.call("AttachProcessesToUnit", "ssau", unit, "", [pid])
    return Cgroup(f"/sys/fs/cgroup{own}")


def _cgroup_of(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/cgroup") as file:
        return file.read().rpartition("0::")[2].strip()
    return ""
