"""Tells a program's user that the sandbox is why it will fail, where the program would give only its own error."""

import os
import shlex
from collections.abc import Iterator
from glob import iglob

from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.core.process.tree import Launch
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.hints.notices import watchers_notice
from guardfs.hints.stderr_notice import tell

_CLIENTS = {
    program: service
    for service, programs in {
        "ssh": "ssh ssh-add",
        "signing": "ssh-keygen",
        "docker": "docker docker-compose",
        "postgres": "psql pg_dump pg_restore pg_isready createdb dropdb",
        "mysql": "mysql mariadb mysqldump",
        "x11": "xclip xsel xdotool xdpyinfo xprop xwininfo xrandr xset xterm xeyes xdg-open scrot",
        "wayland": "wl-copy wl-paste grim",
        "watcher": "vite nodemon inotifywait watchexec watchman entr webpack-dev-server",
    }.items()
    for program in programs.split()
}
_AGENT_USERS = ("ssh", "signing")


class Causes:
    """Names each cause once in a run, on the stderr of the program that it concerns."""

    def __init__(self, plan: MountPlan) -> None:
        self._plan = plan
        self.named: dict[str, str] = {}  # the text that was shown, by service

    def note_start(self, pid: int, launch: Launch) -> None:
        service = _CLIENTS.get(launch.program.rpartition("/")[2])
        if service is None or service in self.named or not (text := self._cause(service, launch)):
            return
        self.named[service] = text
        tell(pid, f"guardfs: {text}")

    def _cause(self, service: str, launch: Launch) -> str | None:
        if service == "watcher":
            is_on_overlay = self._plan.mount_at(launch.cwd).kind is Kind.OVERLAY
            return watchers_notice() if is_on_overlay else None
        if service == "signing" and "sign" not in launch.argv:  # git runs `ssh-keygen -Y sign`
            return None
        names_a_host = any(word.startswith(("-h", "--host")) or "://" in word for word in launch.argv[1:])
        if service in ("postgres", "mysql") and names_a_host:
            return None
        for path in _sockets(service):
            if os.path.exists(path) and self._plan.mount_at(os.path.realpath(path)).kind is not Kind.EXPOSED:
                return tr(
                    "The sandbox hides {path}, which {program} may need. `guardfs run --expose {flag}` shows it.",
                    path=printable(path),
                    program=printable(os.path.basename(launch.program)),
                    flag='"$SSH_AUTH_SOCK"' if service in _AGENT_USERS else printable(shlex.quote(path)),
                )
        return None


def _sockets(service: str) -> Iterator[str]:
    """Where a client finds the host's server."""
    variable = os.environ.get
    if service in _AGENT_USERS:
        yield variable("SSH_AUTH_SOCK", "")
    elif service == "docker":
        yield variable("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    elif service == "postgres":
        for folder in [variable("PGHOST", "")] if variable("PGHOST") else ["/var/run/postgresql", "/tmp"]:
            sockets = iglob(".s.PGSQL.*[0-9]", root_dir=folder) if folder.startswith("/") else ()
            yield from (f"{folder}/{name}" for name in sockets)
    elif service == "mysql":
        yield from (variable("MYSQL_UNIX_PORT", ""), "/run/mysqld/mysqld.sock", "/tmp/mysql.sock")
    elif service == "x11" and variable("DISPLAY", "").startswith(":"):
        yield "/tmp/.X11-unix"
    elif service == "wayland" and variable("WAYLAND_DISPLAY"):
        yield os.path.join(variable("XDG_RUNTIME_DIR", ""), variable("WAYLAND_DISPLAY", ""))
