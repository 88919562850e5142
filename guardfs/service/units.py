"""Installs and removes the systemd user units. Each public function returns lines to print."""

import glob
import os
import shlex
import sys
from contextlib import suppress

from guardfs.base import places
from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.base.programs import complaint_of, find_program, run_program
from guardfs.base.storage import replace_file
from guardfs.runtime.mount.config import standing_mounts

DAEMON_UNIT = "guardfs.service"
MOUNT_TEMPLATE = "guardfs-mount@.service"
_SHIPPED_START = "ExecStart=/usr/bin/guardfs"
# The user manager does not read a shell's start-up files, and the service must use the folders that guards use.
_PASSED_ON = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")
_SECONDS = 120


def install() -> list[str]:
    """Writes, enables and starts the units. If repeated, it restarts the daemon but no running mount."""
    mounts = [f"guardfs-mount@{name}.service" for name in standing_mounts()]
    dropped = [unit for unit in _enabled() if unit not in (DAEMON_UNIT, *mounts)]
    texts = {name: _unit_text(name) for name in (DAEMON_UNIT, MOUNT_TEMPLATE)}
    os.makedirs(_wants_dir(), exist_ok=True)
    for name, text in texts.items():
        replace_file(_unit_path(name), os.fsencode(text), 0o644)
    # `systemctl enable` makes the same links, but only while a manager runs.
    _disable(_enabled())
    for unit in (DAEMON_UNIT, *mounts):
        os.symlink(_unit_path(MOUNT_TEMPLATE if unit in mounts else unit), os.path.join(_wants_dir(), unit))
    lines = [tr("Installed {path}.", path=_unit_path(name)) for name in texts]
    if complaint := _systemctl("daemon-reload"):
        step = shlex.join(["systemctl", "--user", "start", DAEMON_UNIT, *mounts])
        return [
            *lines,
            tr("No systemd user manager answers, so nothing was started: {cause}", cause=complaint),
            tr("The service starts at your next login, or now, in a login session, with: {step}", step=step),
        ]
    for verb, units in (("stop", dropped), ("restart", [DAEMON_UNIT]), ("start", mounts)):
        for unit in units:
            _require(verb, unit)
            lines.append(tr("Stopped {unit}.", unit=unit) if verb == "stop" else tr("{unit} is running.", unit=unit))
    return lines


def uninstall() -> list[str]:
    """Stops and removes the units. The policy, the log, undo data and the user's own drop-ins stay."""
    files, enabled = _unit_files(), _enabled()
    if not files and not enabled:
        return [tr("The service is not installed.")]
    complaint = _systemctl("stop", *([DAEMON_UNIT] if _unit_path(DAEMON_UNIT) in files else []), "guardfs-mount@*")
    _disable(enabled)
    for path in files:
        os.unlink(path)
    for folder in (_wants_dir(), _unit_dir(), os.path.dirname(_unit_dir())):
        with suppress(OSError):
            os.rmdir(folder)
    _systemctl("daemon-reload")
    lines = [tr("Removed {path}.", path=path) for path in files]
    return [*lines, tr("The units were not stopped: {cause}", cause=complaint)] if complaint else lines


def installed() -> list[str]:
    """A line for each enabled unit. Empty when the service is not installed."""
    if not _unit_files():
        return []
    return [
        tr("{unit} is not running.", unit=unit)
        if _systemctl("is-active", unit)
        else tr("{unit} is running.", unit=unit)
        for unit in _enabled()
    ]


def _unit_dir() -> str:
    return os.path.join(places.xdg_dir("XDG_CONFIG_HOME", ".config"), "systemd", "user")


def _wants_dir() -> str:
    return os.path.join(_unit_dir(), "default.target.wants")


def _unit_path(name: str) -> str:
    return os.path.join(_unit_dir(), name)


def _unit_files() -> list[str]:
    return [path for path in map(_unit_path, (DAEMON_UNIT, MOUNT_TEMPLATE)) if os.path.lexists(path)]


def _enabled() -> list[str]:
    patterns = (DAEMON_UNIT, "guardfs-mount@*.service")
    return [unit for pattern in patterns for unit in sorted(glob.glob(pattern, root_dir=_wants_dir()))]


def _disable(units: list[str]) -> None:
    for unit in units:
        os.unlink(os.path.join(_wants_dir(), unit))


def _unit_text(name: str) -> str:
    with open(os.path.join(places.shipped("service"), name), encoding="utf-8") as file:
        text = file.read()
    passed = [f"{key}={os.environ[key]}" for key in _PASSED_ON if os.path.isabs(os.environ.get(key, ""))]
    settings = [f"Environment={_quoted(each)}" for each in passed]
    return text.replace(_SHIPPED_START, "\n".join([*settings, f"ExecStart={_own_command()}"]))


def _own_command() -> str:
    is_script = os.path.basename(sys.argv[0]) == "guardfs"
    program = os.path.realpath(sys.argv[0]) if is_script else sys.executable
    if any(character in "\"'\\" or character < " " for character in program):
        raise SetupError(
            tr("systemd runs no program whose path has a quote or backslash: {path}. Install elsewhere.", path=program)
        )
    # -P keeps the service's working folder, the home, off the import path.
    return _quoted(program) if is_script else f"{_quoted(program)} -P -m guardfs"


def _quoted(word: str) -> str:
    escaped = "".join(f"\\x{ord(each):02x}" if each in '"\\' or each < " " else each for each in word)
    return '"' + escaped.replace("%", "%%") + '"'


def _require(verb: str, unit: str) -> None:
    _systemctl("reset-failed", unit)  # a unit that has used up its restarts would refuse to start
    if complaint := _systemctl(verb, unit):
        text = tr("{cause}\nFor the reason, run: journalctl --user -u {unit}", cause=complaint, unit=unit)
        raise SetupError(text)


def _systemctl(*arguments: str) -> str:
    """Runs `systemctl --user`, and returns the first line of its complaint. Empty if it worked."""
    try:
        systemctl = find_program("systemctl")
    except SetupError:
        return tr("systemctl is not on PATH.")
    try:
        return complaint_of(run_program([systemctl, "--user", *arguments], os.environ, _SECONDS)).partition("\n")[0]
    except SetupError as error:
        return str(error)
