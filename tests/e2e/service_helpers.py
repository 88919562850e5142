"""Long-lived guardfs commands, a private session bus, a notification server and a journal socket."""

import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
import threading
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from jeepney import DBusAddress, HeaderFields, MessageType, message_bus, new_method_return, new_signal
from jeepney.io.blocking import open_dbus_connection

from tests.e2e.harness import GUARDFS, PATIENCE, guardfs, wait_for

SERVICE = "org.freedesktop.Notifications"
EMITTER = DBusAddress("/org/freedesktop/Notifications", interface=SERVICE)
# No service folders: this bus starts nothing of the machine's.
BUS_CONFIG = """<busconfig><type>session</type><listen>unix:path={path}</listen><auth>EXTERNAL</auth>{extra}
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>
</busconfig>"""


def log_rows(**wanted):
    rows = [json.loads(line) for line in guardfs("log", "--json").stdout.splitlines()]
    return [row for row in rows if wanted.items() <= row.items()]


class Service:
    """A guardfs command in the background. It has sent READY=1 by the time that this is made."""

    def __init__(self, *arguments, **keywords):
        self._err = tempfile.TemporaryFile()  # noqa: SIM115
        name = f"guardfs-test-{os.urandom(8).hex()}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
            manager.bind("\0" + name)
            self.process = subprocess.Popen(
                [GUARDFS, *map(str, arguments)],
                env=os.environ | {"NOTIFY_SOCKET": "@" + name},
                stdin=subprocess.DEVNULL,
                stdout=self._err,
                stderr=self._err,
                start_new_session=True,
                **keywords,
            )

            def is_ready():
                assert self.process.poll() is None, self.stderr
                with suppress(BlockingIOError):
                    return manager.recv(64) == b"READY=1"

            try:
                wait_for(is_ready, "READY=1")
            except BaseException:
                self.close()
                raise

    @property
    def stderr(self):
        return os.pread(self._err.fileno(), 1 << 24, 0).decode(errors="replace")

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def close(self):
        self.process.kill()
        self.process.wait(PATIENCE)
        self._err.close()


class Bus:
    def __init__(self, path, extra=""):
        self.address = f"unix:path={path}"
        config = path.with_name("bus.conf")
        config.write_text(BUS_CONFIG.format(path=path, extra=extra))
        self.process = subprocess.Popen(
            ["dbus-daemon", f"--config-file={config}", "--nofork", "--print-address"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self.process.stdout.readline(), "dbus-daemon did not start"

    def close(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.process.stdout.close()


class Notification(NamedTuple):
    number: int
    sender: str
    summary: str
    body: str
    buttons: dict
    hints: dict
    timeout: int


class NotificationServer:
    """Follows the Desktop Notifications specification, with a test in the place of the person."""

    def __init__(self, address, capabilities=("actions", "body", "body-markup")):
        self.shown = {}
        self.history = []
        self._capabilities = list(capabilities)
        self._numbers = count(1)
        self._sending = threading.Lock()
        self._connection = open_dbus_connection(address)
        self._connection.send(message_bus.RequestName(SERVICE))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def only(self):
        (notification,) = wait_for(lambda: list(self.shown.values()), "a notification")
        return notification

    def press(self, notification, key):
        self._send(new_signal(EMITTER, "ActionInvoked", "us", (notification.number, key)))

    def dismiss(self, notification, reason=2):
        self._close(notification.number, reason)

    def close(self):
        with suppress(OSError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join(PATIENCE)
        self._connection.close()

    def _serve(self):
        with suppress(OSError):
            while True:
                message = self._connection.receive()
                if message.header.message_type is MessageType.method_call:
                    self._answer(message)

    def _answer(self, call):
        member = call.header.fields[HeaderFields.member]
        if member == "GetCapabilities":
            self._send(new_method_return(call, "as", (self._capabilities,)))
        elif member == "CloseNotification":
            self._close(call.body[0], 3)
            self._send(new_method_return(call))
        else:
            self._show(call)

    def _show(self, call):
        _, replaces, _, summary, body, actions, hints, timeout = call.body
        number, sender = replaces or next(self._numbers), call.header.fields[HeaderFields.sender]
        buttons = dict(zip(actions[::2], actions[1::2], strict=True))
        self.history.append(Notification(number, sender, summary, body, buttons, hints, timeout))
        # The reply goes first: no person could press a button before it.
        self._send(new_method_return(call, "u", (number,)))
        self.shown[number] = self.history[-1]

    def _close(self, number, reason):
        if self.shown.pop(number, None):
            self._send(new_signal(EMITTER, "NotificationClosed", "uu", (number, reason)))

    def _send(self, message):
        with self._sending:
            self._connection.send(message)


class JournalSocket:
    """Takes entries in journald's native format."""

    def __init__(self, path):
        self.path = path
        self._entries = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(str(path))

    def entries(self, **wanted):
        with suppress(BlockingIOError):
            while True:
                self._entries.append(_parsed(self._socket.recv(1 << 20)))
        wanted = {f"GUARDFS_{name.upper()}": str(value) for name, value in wanted.items()}
        return [entry for entry in self._entries if wanted.items() <= entry.items()]

    def close(self):
        self._socket.close()


def _parsed(datagram):
    entry = {}
    while datagram:
        name, _, datagram = datagram.partition(b"\n")
        (size,) = struct.unpack_from("<Q", datagram)
        entry[name.decode()], datagram = datagram[8 : 8 + size].decode(), datagram[9 + size :]
    return entry
