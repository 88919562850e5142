"""The sandbox's first process. It starts the command, passes on signals, and reports how the command ended.

Run as a script by `python -I -S`, so it can import only the standard library, and as little of that as it can.
Its arguments are two descriptors: a packet socket to the guard, and a file that holds the marshalled job.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import marshal
import os
import resource
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PR_SET_DUMPABLE = 4
SECCOMP_SET_MODE_FILTER = 1
LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1
OOM_SCORE_FILE, OOM_SCORE = "/proc/self/oom_score_adj", 500
COUNT_ORDER = b"count"
STRAGGLER_SECONDS = 0.2  # for the `tee` of a process substitution and its like
TERMINATION_SECONDS = 0.5

libc = ctypes.CDLL(None, use_errno=True)


def report(channel: _socket.socket, *event: "Any", descriptor: int | None = None) -> None:
    rights = [] if descriptor is None else [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, bytes(ctypes.c_int(descriptor)))]
    channel.sendmsg([marshal.dumps(event)], rights)


def report_started(channel: _socket.socket) -> None:
    """Reports the PID namespace's newest pid, which counts the processes and threads that were ever started in it."""
    try:
        with open("/proc/loadavg", "rb") as file:
            report(channel, "started", int(file.read().split()[-1]))
    except OSError:
        report(channel, "started", 0)


def shut_out_abstract_sockets(create_ruleset: int, restrict_self: int) -> None:
    """Blocks the host's abstract sockets with Landlock, given the numbers of its two system calls.

    They belong to the network namespace, which is shared. Before Linux 6.12 this does nothing, and `doctor` says so.
    """
    scope = (ctypes.c_uint64 * 3)(0, 0, LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
    ruleset = libc.syscall(create_ruleset, scope, ctypes.c_size_t(ctypes.sizeof(scope)), 0)
    if ruleset >= 0:
        if libc.syscall(restrict_self, ruleset, 0) != 0:
            raise OSError(ctypes.get_errno(), "Landlock refused to shut out abstract sockets")
        os.close(ruleset)


def open_terminal(channel: _socket.socket, modes: "list[Any]", window: bytes) -> int:
    """A terminal in the sandbox's own /dev/pts, whose other end goes to the guard."""
    import fcntl
    import termios

    master, terminal = os.openpty()
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, window)
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    probe = os.open(os.ttyname(terminal), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    for name, descriptor in (("terminal-probe", probe), ("terminal", master)):
        report(channel, name, descriptor=descriptor)
        os.close(descriptor)
    return terminal


def reopen_read_only(given: int, path: str) -> int:
    """Reopens an input file from its read-only bind. The given descriptor could be written through /proc/self/fd."""
    reopened = os.open(path, os.O_RDONLY)
    if not os.path.sameopenfile(given, reopened):
        raise OSError(errno.ESTALE, "the file given as input was replaced")
    os.lseek(reopened, os.lseek(given, 0, os.SEEK_CUR), os.SEEK_SET)
    return reopened


def install_gate(channel: _socket.socket, seccomp_call: int, flags: int, program: bytes) -> None:
    """Installs the seccomp filter, and sends its only listener to the guard. Each later exec waits for the guard."""
    instructions = ctypes.create_string_buffer(program)
    header = (ctypes.c_size_t * 2)(len(program) // 8, ctypes.addressof(instructions))
    listener = libc.syscall(seccomp_call, SECCOMP_SET_MODE_FILTER, flags, header)
    if listener < 0:
        report(channel, "no-listener", ctypes.get_errno())
        os._exit(125)
    report(channel, "listener", descriptor=listener)
    os.close(listener)


def make_sockets(factory: _socket.socket) -> None:
    """Hands the guard new sockets in the sandbox's network namespace, or else the errno."""
    if not (order := factory.recv(64)):
        os._exit(125)
    family, kind, protocol, count = marshal.loads(order)
    try:
        made = [_socket.socket(family, kind, protocol) for _ in range(count)]
    except OSError as error:
        factory.send(b"%d" % (error.errno or 0))
        return
    numbers = b"".join(bytes(ctypes.c_int(each.fileno())) for each in made)
    factory.sendmsg([b"0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    for each in made:
        each.close()


def set_up_process(job: "dict[str, Any]", streams: list[int], terminal: int | None) -> None:
    """Gives a child the process group, signals, streams and limits of a command."""
    os.setpgid(0, 0)
    if terminal is not None:
        os.tcsetpgrp(terminal, os.getpid())
    signal.set_wakeup_fd(-1)
    for number in range(1, 32):
        if number not in (signal.SIGKILL, signal.SIGSTOP):
            signal.signal(number, signal.SIG_IGN if number in job["ignored_signals"] else signal.SIG_DFL)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    resource.setrlimit(resource.RLIMIT_NOFILE, job["open_files"])
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    if job["processes"] and not 0 <= ceiling <= job["processes"]:  # it counts this user namespace alone
        resource.setrlimit(resource.RLIMIT_NPROC, (job["processes"], job["processes"]))
    os.umask(job["umask"])


def become_command(channel: _socket.socket, job: "dict[str, Any]", streams: list[int], terminal: int | None) -> int:
    """Sets the child up and executes the command. Returns an exit status only if that could not be started."""
    set_up_process(job, streams, terminal)
    if job["gate"] is not None:
        install_gate(channel, *job["gate"])
    report(channel, "command")
    return execute(job["argv"], job["environment"])


def execute(argv: list[bytes], environment: dict[bytes, bytes]) -> int:
    """As a shell does it: search PATH, and give a file with no `#!` to /bin/sh."""
    name = argv[0]
    folders = [b""] if b"/" in name else environment.get(b"PATH", os.defpath.encode()).split(b":")
    status, cause = 127, "command not found"
    for path in (os.path.join(folder, name) for folder in folders if name):
        try:
            os.execve(path, argv, environment)
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                return execute([b"/bin/sh", path, *argv[1:]], environment)
            if error.errno == errno.ENOENT and os.path.isfile(path):
                cause = "its interpreter is missing"
            if error.errno not in (errno.ENOENT, errno.ENOTDIR) and os.path.exists(path):
                status, cause = 126, os.strerror(error.errno or 0)
                if os.access(path, os.X_OK) and os.path.isfile(path):
                    break  # refused: another copy further along PATH must not run in its place
    os.write(2, f"guardfs: {os.fsdecode(name)!r}: {cause}\n".encode(errors="backslashreplace"))
    return status


def supervise(channel: _socket.socket, command: int, wake_up: int, factory: "_socket.socket | None") -> int:
    """Reaps children and delivers the guard's signals until the command ends. Returns its exit status."""
    frozen = False
    while True:
        ready = select.select([channel.fileno(), wake_up, *([factory.fileno()] if factory else ())], [], [])[0]
        if factory and factory.fileno() in ready:
            make_sockets(factory)
        if wake_up in ready:
            os.read(wake_up, 4096)
        while (reaped := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if reaped[0] == command and not os.WIFSTOPPED(reaped[1]):
                code = os.waitstatus_to_exitcode(reaped[1])
                return code if code >= 0 else 128 - code
            if reaped[0] == command and not frozen:
                report(channel, "stopped", os.WSTOPSIG(reaped[1]))
        if channel.fileno() in ready:
            order = channel.recv(256)
            if not order:
                os._exit(125)
            if order == COUNT_ORDER:
                report_started(channel)
                continue
            number, whom = marshal.loads(order)
            if whom == "all":
                frozen = number == signal.SIGSTOP
            elif frozen and number == signal.SIGCONT:
                continue  # `fg` must not thaw a sandbox that waits for an answer
            send_signal({"command": command, "group": -command, "all": -1}[whom], number)


def send_signal(pid: int, number: int) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.kill(pid, number)
    except ProcessLookupError:
        pass


def all_ended_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.005)
        except ChildProcessError:
            return True
    return False


def command_line(pid: int) -> list[bytes]:
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read(512).rstrip(b"\0").split(b"\0")


def end_background_jobs(channel: _socket.socket) -> None:
    """Reports and terminates the processes that are left. Whatever outlasts this is killed with the PID namespace."""
    if all_ended_within(STRAGGLER_SECONDS):
        return
    own = command_line(os.getpid())  # each keeper has it too
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit())[1:100]:
        try:
            if (words := command_line(pid)) != own:
                report(channel, "job", words)
        except OSError:
            continue
    send_signal(-1, signal.SIGTERM)
    send_signal(-1, signal.SIGCONT)
    all_ended_within(TERMINATION_SECONDS)


def main(channel_fd: int, job_fd: int) -> int:
    if os.access(OOM_SCORE_FILE, os.W_OK):  # short of memory, the kernel then ends the sandbox's programs first
        with open(OOM_SCORE_FILE, "r+b", buffering=0) as score:
            score.write(b"%d" % max(OOM_SCORE, int(score.read())))
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # the command must not borrow this process's descriptors
    os.set_inheritable(channel_fd, False)
    channel = _socket.socket(fileno=channel_fd)
    report(channel, "ready")
    if not channel.recv(16):
        return 125
    with open(job_fd, "rb") as file:
        job = marshal.loads(file.read())
    shut_out_abstract_sockets(*job["landlock"])
    os.chdir(job["cwd"])
    for number in (signal.SIGINT, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    terminal = None if job["terminal"] is None else open_terminal(channel, *job["terminal"])
    streams: list[Any] = []
    reopened = []
    for given, read_only_path in job["streams"]:
        if given is not None:
            os.set_inheritable(given, False)
        if read_only_path is not None:
            reopened.append((given, reopen_read_only(given, read_only_path)))
        streams.append(reopened[-1][1] if read_only_path else terminal if given is None else given)
    wake_up, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    factory = None
    if job["network"]:
        factory, guards_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        report(channel, "sockets", descriptor=guards_end.fileno())
        guards_end.close()
        while select.select([factory, channel], [], [])[0] == [factory]:  # until the guard has set the network up
            make_sockets(factory)
        if not channel.recv(16):
            return 125
    if job.get("serves_commands"):
        sys.path.append(os.path.dirname(__file__))
        status: int = __import__("keeper").serve(channel, job, wake_up, factory)
    elif command := os.fork():
        status = supervise(channel, command, wake_up, factory)
    else:
        os._exit(become_command(channel, job, streams, terminal))
    for given, copy in reopened:  # whoever reads the input next goes on where the command stopped
        os.lseek(given, os.lseek(copy, 0, os.SEEK_CUR), os.SEEK_SET)
    report_started(channel)
    report(channel, "exited", status)
    end_background_jobs(channel)
    return status


if __name__ == "__main__":
    try:
        os._exit(main(int(sys.argv[1]), int(sys.argv[2])))
    except OSError as failure:
        print(failure, file=sys.stderr, flush=True)
        os._exit(125)
