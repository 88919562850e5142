"""What the command inherits from whoever started guardfs: streams, variables, folder and limits."""

import fcntl
import os
import resource
import signal
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from guardfs.base import places
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan

INSIDE_DIR = "/run/guardfs"
ASK_SOCKET_INSIDE = f"{INSIDE_DIR}/ask.sock"
SHARED_INSIDE = f"{INSIDE_DIR}/shared"


class Stream(NamedTuple):
    """One of stdin, stdout and stderr."""

    number: int
    is_terminal: bool  # the command gets the sandbox's own terminal in its place
    read_only_file: str | None = None

    @property
    def inside_path(self) -> str | None:
        return self.read_only_file and f"{INSIDE_DIR}/stream-{self.number}"


class Inheritance(NamedTuple):
    streams: list[Stream]
    pipes: list[int]  # further descriptors, as from `<(...)`. A file or folder could be a way round the overlay.
    environment: dict[bytes, bytes]
    ignored_signals: list[int]
    umask: int
    open_files: tuple[int, int]

    @property
    def mounts(self) -> list[Mount]:
        return [
            Mount(Kind.READ_ONLY, each.inside_path, each.read_only_file) for each in self.streams if each.inside_path
        ]


def inherited() -> Inheritance:
    """Call this before guardfs opens or changes anything."""
    umask = os.umask(0o077)
    os.umask(umask)
    # os.environ has been through Python's locale coercion.
    with open("/proc/self/environ", "rb") as file:
        pairs = [entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry[1:]]
    by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    return Inheritance(
        streams=[_stream(number) for number in range(3)],
        pipes=_pipes(),
        environment={name: value for name, value in pairs if name},
        ignored_signals=[n for n in range(1, 32) if n not in by_python and signal.getsignal(n) == signal.SIG_IGN],
        umask=umask,
        open_files=resource.getrlimit(resource.RLIMIT_NOFILE),
    )


def job_for(
    argv: Sequence[str], variables: dict[str, str], policy: Policy, plan: MountPlan, inheritance: Inheritance
) -> dict[str, object]:
    """Describes the command for the launcher. Its environment is the caller's, less `[sandbox] unset`."""
    unset = {os.fsencode(name) for name in policy.section("sandbox").get("unset", ())}
    wanted = dict(variables)
    agent_socket = os.path.realpath(os.environ.get("SSH_AUTH_SOCK", "/"))
    if plan.mount_at(agent_socket).kind not in (Kind.EXPOSED, Kind.NATIVE):
        unset.add(b"SSH_AUTH_SOCK")  # the sandbox cannot reach that socket
    cwd = os.getcwd()
    if not plan.shows_host(cwd):
        cwd = wanted["PWD"] = policy.workspaces[0]
    wanted[places.ASK_SOCKET_VARIABLE] = ASK_SOCKET_INSIDE
    environment = {name: value for name, value in inheritance.environment.items() if name not in unset}
    return {
        "argv": [os.fsencode(word) for word in argv],
        "environment": environment | {os.fsencode(name): os.fsencode(value) for name, value in wanted.items()},
        "cwd": cwd,
        "umask": inheritance.umask,
        "open_files": inheritance.open_files,
        "ignored_signals": inheritance.ignored_signals,
    }


def _stream(number: int) -> Stream:
    try:
        found = os.fstat(number)
    except OSError:
        found = None
    if found is None or stat.S_ISDIR(found.st_mode):
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
        return Stream(number, is_terminal=False)
    reads_only = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    own_path = f"/proc/self/fd/{number}"
    changeable = found.st_uid == os.getuid() or os.access(own_path, os.W_OK)
    if stat.S_ISREG(found.st_mode) and reads_only and found.st_nlink and changeable:
        return Stream(number, is_terminal=False, read_only_file=os.readlink(own_path))
    return Stream(number, os.isatty(number))


def _pipes() -> list[int]:
    pipes = []
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if number > 2 and os.get_inheritable(number) and os.readlink(f"/proc/self/fd/{number}").startswith("pipe:"):
                pipes.append(number)
    return pipes
