"""Receives the system calls that the sandbox's filter pauses, and hands each to the exec gate or the network."""

import ctypes
import errno
import threading
from collections.abc import Callable
from functools import partial

from guardfs.core.network.socket_call import SocketCall
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.execgate.call_reader import CallReader, pid_of
from guardfs.execgate.gate import ExecGate
from guardfs.execgate.seccomp import EXEC_CALLS, Listener, Notification, exec_filter, refused_by_kernel

_MAX_ADDRESS_BYTES = 128
_ABSTRACT_DISPLAY = b"\0/tmp/.X11-unix/X"


def receive_calls(sandbox: Sandbox, gate: ExecGate | None, hear: Callable[[SocketCall], None] | None) -> None:
    calls = (*(EXEC_CALLS if gate else ()), *(("connect", "bind", "listen") if hear else ()))
    if not calls:
        return
    seccomp = exec_filter(calls)

    def receive(listener: Listener) -> None:
        reader = CallReader()
        while notification := listener.receive():
            if gate is not None and notification.call in EXEC_CALLS:
                gate.screen(notification, reader)
            elif hear is not None and (call := _socket_call(notification, listener, reader)):
                hear(call)
            else:
                listener.resume(notification)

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
    """libxcb tries the display's abstract socket first, and gives up at the EPERM with which Landlock refuses it."""
    call.respond(errno.ECONNREFUSED if call.name == "connect" and call.address[2:].startswith(_ABSTRACT_DISPLAY) else 0)


def _socket_call(notification: Notification, listener: Listener, reader: CallReader) -> SocketCall | None:
    _, tid, _, descriptor, address, size, _, call = notification
    if call == "socketcall":
        return None
    try:
        raw = reader.bytes_at(tid, address, min(size & 0xFFFFFFFF, _MAX_ADDRESS_BYTES)) if call != "listen" else b""
        respond = partial(_respond, listener, notification)
        return SocketCall(call, pid_of(tid), ctypes.c_int(descriptor).value, raw, respond)
    except OSError:
        return None


def _respond(listener: Listener, notification: Notification, code: int) -> None:
    if code:
        listener.fail(notification, code)
    else:
        listener.resume(notification)
