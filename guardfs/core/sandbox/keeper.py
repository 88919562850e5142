"""Lets the launcher start many commands, each under a *keeper*: a fork that waits for it and adopts its orphans.

So all that a command starts stays below its keeper, where the guard can find it. The guard orders a keeper ahead of
time, and its child then waits to be given a command, which so pays for neither fork.

The launcher imports this, and the same limit on imports holds. Until the child executes its command none of these
processes is dumpable, so no command can borrow their sockets to the guard.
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
SIGNALS = signal.valid_signals()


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
            if order == launcher.COUNT_ORDER:
                launcher.report_started(channel)
                continue
            number, whom = marshal.loads(order)
            if whom == "all":
                launcher.send_signal(-1, number)
            elif number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                return int(128 + number)
        if requests in ready:
            if not (received := receive(requests, 1)):
                return 0
            try:
                if not (pid := os.fork()):
                    keep(job, _socket.socket(fileno=received[0]))
                keepers.add(pid)
            except OSError:
                pass  # the guard sees the keeper's socket close
            os.close(received[0])


def receive(source: _socket.socket, count: int) -> list[int]:
    """The descriptors of the next packet. None come once the guard has closed its end."""
    rights = source.recvmsg(1, _socket.CMSG_SPACE(4 * count), _socket.MSG_CMSG_CLOEXEC)[1]
    return memoryview(rights[0][2]).cast("i").tolist() if rights else []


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


def keep(job: "dict[str, Any]", link: _socket.socket) -> "NoReturn":
    """Starts one command and reports its exit status. Ends once all of that command's processes have."""
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, SIGNALS)
        launcher.libc.prctl(PR_SET_NAME, b"guardfs-keeper", 0, 0, 0)  # so that `killall python3` spares it
        launcher.libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if not (command := os.fork()):
            os._exit(become_command(link, job))
        while True:
            pid, status = os.wait()
            if pid == command:
                code = os.waitstatus_to_exitcode(status)
                launcher.report(link, "exited", code if code >= 0 else 128 - code)
    except ChildProcessError:
        os._exit(0)
    finally:
        os._exit(125)


def become_command(link: _socket.socket, job: "dict[str, Any]") -> int:
    """Waits for a file with the command, and for its streams. Returns an exit status only if it was not started."""
    launcher.set_up_process(job, [], None)
    launcher.report(link, "forked")
    if len(received := receive(link, 4)) != 4:
        return 125
    for number, stream in enumerate(received[1:]):
        os.dup2(stream, number)
    argv, cwd, variables = marshal.loads(os.pread(received[0], os.fstat(received[0]).st_size, 0))
    while signal.sigtimedwait(SIGNALS, 0):  # what an earlier command's `pkill` sent was not meant for this one
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.chdir(cwd)
    except OSError as error:
        launcher.report(link, "no-folder", error.errno)
        return 125
    environment = {name: value for name, value in (job["environment"] | variables).items() if value is not None}
    return launcher.execute(argv, environment)
