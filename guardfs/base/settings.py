"""The switches that `guardfs on`, `off` and `lang` remember, and the variables that outrank them."""

import os

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.storage import editing_store, read_store

VERSION = 1
_SWITCH_WORDS = dict.fromkeys(("on", "1", "true", "yes"), True) | dict.fromkeys(("off", "0", "false", "no"), False)


def saved(key: str) -> object:
    # A sandbox cannot read the guard's state.
    return None if places.ASK_SOCKET_VARIABLE in os.environ else read_store(places.settings_file(), VERSION).get(key)


def save(key: str, value: object) -> None:
    with editing_store(places.settings_file(), VERSION) as stored:
        stored[key] = value


def save_switch(enabled: bool) -> None:
    with editing_store(places.settings_file(), VERSION) as stored:
        stored["enabled"] = enabled
        if enabled:
            stored["switched_on"] = os.urandom(8).hex()


def last_switch_on() -> object:
    """A token that changes with each `guardfs on`, so that a guard can tell that it missed one while suspended."""
    try:
        return saved("switched_on") if forced_state() is None else None
    except StorageError:
        return object()


def switch_from_environment(*variables: str) -> bool | None:
    """The first of these variables that says on or off."""
    words = (os.environ.get(variable, "").strip().lower() for variable in variables)
    return next((_SWITCH_WORDS[word] for word in words if word in _SWITCH_WORDS), None)


def forced_state() -> bool | None:
    return switch_from_environment("GUARDFS", "PI_WORKSPACE_GUARD")


def guard_enabled() -> bool:
    forced = forced_state()
    return saved("enabled") is not False if forced is None else forced


def allowed_by_environment() -> list[str]:
    folders = os.environ.get("PI_ALLOW_WRITE_DIRS", "").split(":")
    return [os.path.expanduser(folder.strip()) for folder in folders if folder.strip()]
