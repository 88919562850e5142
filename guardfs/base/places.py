"""Where guardfs keeps things, after the XDG base directory specification."""

import os
import stat
from functools import cache

from guardfs.base.errors import SetupError

PACKAGE_DIR = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))

# Inside a sandbox this variable names the ask socket, and so says that a guard is there.
ASK_SOCKET_VARIABLE = "GUARDFS_ASK_SOCKET"
# The name under which a run's own hook appears among an agent's extensions.
SUPPLIED_EXTENSION = "guardfs-run"


@cache
def _real_path(path: str) -> str:
    return os.path.realpath(path)


def home() -> str:
    return _real_path(os.path.expanduser("~"))


def xdg_dir(variable: str, default: str) -> str:
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.join(home(), default)


def config_dir() -> str:
    return os.path.join(xdg_dir("XDG_CONFIG_HOME", ".config"), "guardfs")


def state_dir() -> str:
    """Settings, grants, trust, the log and undo data. A sandbox can neither read nor write it."""
    return os.path.join(xdg_dir("XDG_STATE_HOME", ".local/state"), "guardfs")


def settings_file() -> str:
    return os.path.join(state_dir(), "settings.json")


def cache_dir() -> str:
    """What can be thrown away: validated policy, and the sandboxes' private caches and /tmp."""
    return os.path.join(xdg_dir("XDG_CACHE_HOME", ".cache"), "guardfs")


def runtime_dir() -> str:
    """The control sockets. No sandbox sees this folder."""
    value = os.environ.get("XDG_RUNTIME_DIR", "")
    return os.path.join(value, "guardfs") if os.path.isabs(value) else f"/tmp/guardfs-{os.getuid()}"


def shipped(name: str) -> str:
    """A data folder (`policy`, `service`): inside the package in a wheel, beside it in a checkout."""
    packaged = os.path.join(PACKAGE_DIR, "shipped", name)
    return packaged if os.path.isdir(packaged) else os.path.join(os.path.dirname(PACKAGE_DIR), name)


def make_private(folder: str) -> str:
    """Create a folder that only this user can enter, and return it."""
    from guardfs.base.language import tr  # which imports this module

    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        found = os.stat(folder)
        if found.st_uid != os.getuid() or os.lstat(folder).st_uid != os.getuid():
            raise SetupError(
                tr("{folder} belongs to another user. Remove it, or point the XDG variables elsewhere.", folder=folder)
            )
        if stat.S_IMODE(found.st_mode) != 0o700:
            os.chmod(folder, 0o700)
    except OSError as error:
        raise SetupError(
            tr(
                "Cannot create {folder}: {cause}. Make it writable, or point the XDG variables elsewhere.",
                folder=folder,
                cause=error.strerror,
            )
        ) from error
    return folder
