"""A guard's folders and sockets, and the janitor that removes them however the guard ends."""

import fcntl
import os
import subprocess
import time
from contextlib import suppress

from guardfs.base import client, places
from guardfs.base.programs import start_program

# It waits for its stdin to close, which even SIGKILL brings about. Near the mount point it uses only rmdir.
_JANITOR = """
trap '' HUP INT QUIT TERM
while read -r line; do eval "$line"; done
[ -z "$MODES" ] || [ "$(stty -g <"$TERMINAL")" != "$RAW" ] || stty "$MODES" <"$TERMINAL"
[ -z "$MOUNTED" ] || "$FUSERMOUNT" -u -z -q -- "$MOUNTED"
[ -z "$RESET" ] || printf %s "$RESET" >"$TERMINAL"
{ rm -rf -- "$SCRATCH" || { sleep 1; chmod -R u+rwX -- "$SCRATCH"; rm -rf -- "$SCRATCH"; }; } &
rm -f -- "$CONTROL" "$FOLDER/ask.sock" "$FOLDER"/.???????? "$ALSO"
for attempt in 1 2 3 4 5; do  # a fusermount3 that the guard had just started can still be mounting
    rmdir -- "$FOLDER/mnt" "$FOLDER/empty" "$FOLDER"
    [ -e "$FOLDER" ] || break
    sleep 0.2; "$FUSERMOUNT" -u -z -q -- "$FOLDER/mnt"
done
wait
"""
_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"
_ABANDONED_SECONDS = 10
_HASTY_SECONDS = 1


class Footprint:
    def __init__(self, fusermount: str, session: str | None = None) -> None:
        self.session = session or os.urandom(4).hex()
        self.fusermount = fusermount
        self.folder = os.path.join(os.path.realpath(places.runtime_dir()), self.session)
        self.mountpoint = os.path.join(self.folder, "mnt")
        self.empty_folder = os.path.join(self.folder, "empty")
        self.ask_socket = os.path.join(self.folder, "ask.sock")
        self.control_socket = client.control_socket(self.session)
        self.scratch = os.path.join(_runs_dir(), self.session)
        self._janitor: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Footprint":
        for folder in (places.runtime_dir(), places.state_dir(), places.cache_dir(), _runs_dir(), self.scratch):
            places.make_private(folder)
        # The lock lasts as long as the guard or its janitor does.
        self._lock = os.open(self.scratch, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._janitor = self._start_janitor(subprocess.PIPE, self._lock)
        for folder in (self.folder, self.mountpoint, self.empty_folder):
            os.mkdir(folder, 0o700)
        self._sweep()
        return self

    def __exit__(self, *_: object) -> None:
        if self._janitor is not None:
            self._janitor.communicate()
        os.close(self._lock)

    def clear_up_in_haste(self) -> None:
        """Before an abrupt exit. Afterwards the shell would be quicker than the janitor, and keep the terminal raw."""
        if self._janitor is not None and self._janitor.stdin is not None:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._janitor.stdin.close()
                self._janitor.wait(_HASTY_SECONDS)

    def tell_janitor(self, **settings: str) -> None:
        """Set what it does at the end. An empty value cancels.

        MOUNTED: a mount to unmount. ALSO: a socket to remove.
        TERMINAL: a terminal that gets the text RESET, and the modes MODES if it still has the modes RAW.
        """
        if self._janitor is not None and self._janitor.stdin is not None:
            for name, value in settings.items():
                octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(value))
                with suppress(BrokenPipeError):
                    self._janitor.stdin.write(
                        f"{name}=$(printf '{octal}')\n".encode() if value else f"{name}=\n".encode()
                    )

    def _start_janitor(self, stdin: int, lock: int, mounted: str = "") -> "subprocess.Popen[bytes]":
        settings = {"FUSERMOUNT": self.fusermount, "FOLDER": self.folder, "SCRATCH": self.scratch}
        return start_program(
            ["/bin/sh", "-c", _JANITOR],
            env={"PATH": _SYSTEM_PATH, "CONTROL": self.control_socket, "MOUNTED": mounted, **settings},
            bufsize=0,
            stdin=stdin,
            pass_fds=(lock,),
            start_new_session=True,
        )

    def _sweep(self) -> None:
        """Clear up after guards whose janitors died with them, as in a power cut."""
        for session in os.listdir(_runs_dir()):
            other = Footprint(self.fusermount, session)
            with suppress(OSError):
                lock = os.open(other.scratch, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    if time.time() - os.fstat(lock).st_mtime > _ABANDONED_SECONDS:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        other._start_janitor(subprocess.DEVNULL, lock, other.mountpoint)
                finally:
                    os.close(lock)


def _runs_dir() -> str:
    return os.path.join(os.path.realpath(places.cache_dir()), "runs")
