"""Lets the launcher start many commands, each under a *keeper*: a fork that waits for it and adopts its orphans.

So all that a command starts stays below its keeper, where the guard can find it. The launcher imports this, and the
same limit on imports holds. Neither process is dumpable, so no command can borrow their sockets to the guard.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from guardfs.core.sandbox import launcher
else:
    import __main__ as launcher

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
DESCRIPTORS = 5  # in a request: the keeper's socket to the guard, a file with the command, and its three streams


def serve(channel: _socket.socket, job: "dict[str, Any]", wake_up: int, factory: "_socket.socket | None") -> int:
    """Starts a keeper for each request, until the guard closes the requests' socket or passes on an ending signal."""
    if job["gate"] is not None:
        launcher.install_gate(channel, *job["gate"])
    requests, guards_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    launcher.report(channel, "command")
    launcher.report(channel, "requests", descriptor=guards_end.fileno())
    guards_end.close()
    keepers: set[int] = set()
    sources: list[Any] = [channel, requests, wake_up, *([factory] if factory else ())]
    while True:
        ready = select.select(sources, [], [])[0]
        if factory and factory in ready:
            launcher.make_sockets(factory)
        if wake_up in ready:
            os.read(wake_up, 4096)
            reap(keepers)
        if channel in ready:
            if not (order := channel.recv(256)):
                os._exit(125)
            number, whom = marshal.loads(order)
            if whom == "all":
                launcher.send_signal(-1, number)
            elif number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                return int(128 + number)
        if requests in ready:
            _, rights, _, _ = requests.recvmsg(1, _socket.CMSG_SPACE(4 * DESCRIPTORS), _socket.MSG_CMSG_CLOEXEC)
            if not rights:
                return 0
            descriptors = memoryview(rights[0][2]).cast("i").tolist()
            try:
                if not (pid := os.fork()):
                    keep(job, *descriptors)
                keepers.add(pid)
            except OSError:
                pass  # the guard sees the keeper's socket close
            for descriptor in descriptors:
                os.close(descriptor)


def reap(keepers: set[int]) -> None:
    """Collects ended keepers. What a killed keeper leaves behind is killed too, since no time-out could find it."""
    has_strays = False
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            has_strays |= ended[0] not in keepers or ended[1] != 0
            keepers.discard(ended[0])
    except ChildProcessError:
        return
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - keepers if has_strays else ():
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                if file.read().rpartition(b")")[2].split()[1] == b"1":
                    launcher.send_signal(pid, signal.SIGKILL)
        except (OSError, IndexError):
            continue


def keep(job: "dict[str, Any]", link_fd: int, command_fd: int, *streams: int) -> "NoReturn":
    """Starts one command and reports its exit status. Ends once all of that command's processes have."""
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        launcher.libc.prctl(PR_SET_NAME, b"guardfs-keeper", 0, 0, 0)  # so that `killall python3` spares it
        launcher.libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        link = _socket.socket(fileno=link_fd)
        if not (command := os.fork()):
            os._exit(become_command(link, job, command_fd, list(streams)))
        for descriptor in (command_fd, *streams):
            os.close(descriptor)
        while True:
            pid, status = os.wait()
            if pid == command:
                code = os.waitstatus_to_exitcode(status)
                launcher.report(link, "exited", code if code >= 0 else 128 - code)
    except ChildProcessError:
        os._exit(0)
    finally:
        os._exit(125)


def become_command(link: _socket.socket, job: "dict[str, Any]", command_fd: int, streams: list[int]) -> int:
    """Returns an exit status only if the command could not be started."""
    launcher.report(link, "forked")
    argv, cwd, variables = marshal.loads(os.pread(command_fd, os.fstat(command_fd).st_size, 0))
    launcher.set_up_process(job, streams, None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if not link.recv(16):  # the guard must know this process before it makes a call that is judged
        return 125
    try:
        os.chdir(cwd)
    except OSError as error:
        launcher.report(link, "no-folder", error.errno)
        return 125
    environment = {name: value for name, value in (job["environment"] | variables).items() if value is not None}
    return launcher.execute(argv, environment)
