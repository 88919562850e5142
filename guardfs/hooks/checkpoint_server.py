"""Takes the checkpoints of one session's hooks, so that no hook loads the store's code or scans every file.

At any failure it ends without a reply. The hook then takes its checkpoint itself, and reports what is wrong.

It ends once the session has been idle for five minutes.
"""

import gc
import marshal
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from guardfs.base import places
from guardfs.base.listening import listen
from guardfs.base.notifier import LOCAL_FILESYSTEMS
from guardfs.hints.stderr_notice import filesystem_of
from guardfs.history.checkpoints.dirty_names import DirtyNames
from guardfs.history.checkpoints.history import History
from guardfs.history.eviction import thin
from guardfs.hooks.checkpoint_call import TAKEN

_IDLE_SECONDS = 300
_LOOK_SECONDS = 2
_REQUEST_SECONDS = 2


class _Workspace:
    def __init__(self, path: str) -> None:
        self._path, self._folder = path, os.open(path, os.O_PATH)
        self.is_local = filesystem_of(self._folder, os.getpid()) in LOCAL_FILESYSTEMS
        self._dirty = DirtyNames()

    def take(self, session: str, command: str) -> bool:
        """False if the folder or the run is no longer the same. The first call scans everything."""
        if not os.path.samestat(os.stat(self._path), os.fstat(self._folder)):
            return False
        with closing(History(self._path, self._dirty.watch)) as history:
            if not history.timeline.start_of(session):
                return False
            with history.locked():
                before = history.timeline.newest()
                if history.take(session, command, self._dirty.take()).id != (before and before.id):
                    thin(history)
        return True


def serve_checkpoints(address: str, key: str, session: str, paths: Sequence[str], ready: Callable[[], None]) -> None:
    """Returns after some idle minutes, or once its socket has been removed or replaced."""
    os.chdir("/")
    gc.enable()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    workspaces = [_Workspace(path) for path in paths]
    if not all(workspace.is_local for workspace in workspaces):
        return
    places.make_private(os.path.dirname(address))
    listener, own = listen(address), os.stat(address)
    try:
        ready()
        ends_at = time.monotonic() + _IDLE_SECONDS
        while time.monotonic() < ends_at and os.path.samestat(own, os.stat(address)):
            if not select.select([listener], [], [], _LOOK_SECONDS)[0]:
                continue
            with listener.accept()[0] as connection:
                asked_key, command = _request(connection)
                if asked_key != key or not all(workspace.take(session, command) for workspace in workspaces):
                    return
                with suppress(BrokenPipeError):
                    connection.send(TAKEN)
            ends_at = time.monotonic() + _IDLE_SECONDS
    finally:
        with suppress(OSError):
            if os.path.samestat(own, os.stat(address)):
                os.unlink(address)


def _request(connection: socket.socket) -> tuple[str, str]:
    connection.settimeout(_REQUEST_SECONDS)
    with connection.makefile("rb") as stream:
        key, command = marshal.loads(stream.read())
    return key, command
