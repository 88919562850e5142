"""Has another process take the checkpoint of a hook with no guard, while the hook judges the call.

That is the session's checkpoint server if there is one, and otherwise a child. Either may outlast the hook, as a large
workspace's first checkpoint does.
"""

import _socket  # `socket` is slow to import
import marshal
import os
import select
import sys
import zlib
from contextlib import suppress

from guardfs import __version__
from guardfs.base import places
from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.text import say
from guardfs.core.policy.verdicts import Policy

_PATIENCE_SECONDS = 10
TAKEN = b"."


class CheckpointCall:
    """A call with no `command` only reads, so it takes a checkpoint only if it is the session's first."""

    def __init__(self, policy: Policy, agent: str, session: str, command: str | None) -> None:
        self._policy, self._agent, self._session, self._command = policy, agent, session, command
        self._key = "\0".join((__version__, session, *policy.workspaces))
        self._address = os.path.join(places.state_dir(), "hook-servers", f"{zlib.crc32(os.fsencode(self._key)):08x}")
        self._server: int | None = None  # the descriptors on which they reply
        self._child: int | None = None
        if not policy.workspaces or policy.section("checkpoints").get("enabled") is False:
            return
        if _is_first_call(session) or command is not None:
            self._server = self._ask_server() if command is not None else None
            self._child = self._fork() if self._server is None else None

    def wait(self) -> None:
        """Returns once the checkpoint is taken, or has taken too long."""
        if self._server is not None and _reply_from(self._server) == b"":
            self._child = self._fork()
        if self._child is not None and (notice := _reply_from(self._child)):
            with suppress(OSError):
                say(os.fsdecode(notice))
        self._server = self._child = None

    def _ask_server(self) -> int | None:
        folder_path, name = os.path.split(self._address)
        with suppress(OSError):
            folder, connection = os.open(folder_path, os.O_PATH), _socket.socket(_socket.AF_UNIX)
            try:
                connection.settimeout(1)
                connection.connect(f"/proc/self/fd/{folder}/{name}")  # the whole path may be too long for an address
                connection.sendall(marshal.dumps((self._key, self._command)))
                connection.shutdown(_socket.SHUT_WR)
                return connection.detach()
            finally:
                connection.close()
                os.close(folder)
        return None

    def _fork(self) -> int:
        reading, writing = os.pipe()
        sys.stdout.flush()
        if os.fork() == 0:
            try:
                os.setsid()
                for stream in (0, 1, 2):
                    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                os.closerange(3, writing)  # the agent may wait for its other pipes too
                os.closerange(writing + 1, os.sysconf("SC_OPEN_MAX"))
                self._take(writing)
            finally:
                os._exit(0)
        os.close(writing)
        return reading

    def _take(self, reply: int) -> None:
        from guardfs.compat.code_cache import renew_code_cache
        from guardfs.history.checkpoints.hook_runs import take_for_hook

        def release_hook() -> None:
            os.close(reply)
            renew_code_cache()

        workspaces = self._policy.workspaces
        try:
            call = self._agent, self._session, self._command
            later = [take_for_hook(self._policy, workspace, *call) for workspace in workspaces]
        except GuardfsError as error:
            os.write(reply, os.fsencode(tr("A checkpoint is missing: {cause}", cause=error)))
            return
        if all(later):
            from guardfs.hooks.checkpoint_server import serve_checkpoints

            serve_checkpoints(self._address, self._key, self._session, workspaces, release_hook)
        else:
            release_hook()


def _reply_from(descriptor: int) -> bytes | None:
    """None if it takes too long, and empty if the other side has closed."""
    try:
        return os.read(descriptor, 4096) if select.select([descriptor], [], [], _PATIENCE_SECONDS)[0] else None
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def _is_first_call(session: str) -> bool:
    """By a link that names the latest session, which spares a read the opening of the store."""
    latest = os.path.join(places.state_dir(), "hook-session")
    with suppress(OSError):
        if os.readlink(latest) == session:
            return False
        os.unlink(latest)
    with suppress(OSError, GuardfsError):
        places.make_private(places.state_dir())
        os.symlink(session, latest)
    return True
