"""Receives the system calls that the sandbox's filter pauses, and hands each to the file gate, exec gate or network.

The filter pauses each exec, each connection and each call that changes a file, while reads pass in the kernel. One
thread receives the calls and lets most go on at once. A call that needs a question or a copy is answered later by
another thread, so nothing else waits for it.
"""

import ctypes
import errno
import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

from guardfs.core.network.socket_call import SocketCall
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.core.syscalls.call_reader import CallReader, pid_of
from guardfs.core.syscalls.file_gate import FileGate
from guardfs.core.syscalls.seccomp import EXEC_CALLS, Listener, Notification, build_filter, refused_by_kernel

_MAX_ADDRESS_BYTES = 128
_ABSTRACT_DISPLAY = b"\0/tmp/.X11-unix/X"


class ExecScreen(Protocol):
    def attach(self, listener: Listener) -> None: ...
    def screen(self, notification: Notification) -> None: ...


def receive_calls(
    sandbox: Sandbox, files: FileGate | None, gate: ExecScreen | None, network: Callable[[SocketCall], None] | None
) -> None:
    """Adds a filter for the given handlers' calls to the launcher's job, and serves it on a thread once installed."""
    file_calls = files.calls if files else ()
    calls = (*file_calls, *(EXEC_CALLS if gate else ()), *(("connect", "bind", "listen") if network else ()))
    if not calls:
        return
    seccomp = build_filter(calls)

    def receive(listener: Listener) -> None:
        reader = CallReader()
        while notification := listener.receive():
            if files is not None and notification.call in file_calls:
                files.screen(listener, notification)
            elif gate is not None and notification.call in EXEC_CALLS:
                gate.screen(notification)
            elif network is not None and (call := _socket_call(notification, listener, reader)):
                network(call)
            else:
                listener.answer(notification, 0)

    def serve(event: Event) -> None:
        assert event.descriptor is not None
        listener = Listener(event.descriptor, seccomp.names)
        if gate is not None:
            gate.attach(listener)
        threading.Thread(target=receive, args=(listener,), name="system calls", daemon=True).start()

    def give_up(event: Event) -> None:
        raise refused_by_kernel(event.values[0])

    sandbox.job["gate"] = seccomp.job
    sandbox.on("listener", serve)
    sandbox.on("no-listener", give_up)


def steer_to_display(call: SocketCall) -> None:
    """Fails a `connect` to X11's abstract socket with ECONNREFUSED, so that the client tries the socket file next.

    libxcb would give up at the EPERM with which Landlock refuses it.
    """
    call.respond(errno.ECONNREFUSED if call.name == "connect" and call.address[2:].startswith(_ABSTRACT_DISPLAY) else 0)


def _socket_call(notification: Notification, listener: Listener, reader: CallReader) -> SocketCall | None:
    _, tid, call, (descriptor, address, size, *_), _ = notification
    if call == "socketcall":
        return None
    try:
        raw = reader.bytes_at(tid, address, min(size & 0xFFFFFFFF, _MAX_ADDRESS_BYTES)) if call != "listen" else b""
        respond = partial(listener.answer, notification)
        return SocketCall(call, pid_of(tid), ctypes.c_int(descriptor).value, raw, respond)
    except OSError:
        return None
