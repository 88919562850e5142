"""What a guard can be asked to mount, and the standing mounts in the user's policy file."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from guardfs.base.errors import PolicyError
from guardfs.base.language import tr
from guardfs.base.terms import PromptMode
from guardfs.core.policy.loading import user_policy_file
from guardfs.schema.reader import read_document

_RUNTIME = "$XDG_RUNTIME_DIR"


class MountOptions(NamedTuple):
    source: str
    mountpoint: str
    workspaces: Sequence[str] = ()
    policy_file: str | None = None
    prompt: PromptMode = PromptMode.AUTO
    timeout: float = 300
    allow_other: bool = False
    ask_socket: str | None = None
    standing: bool = False  # its mount point is made if missing, as after a reboot


def standing_mounts() -> dict[str, MountOptions]:
    file = user_policy_file()
    mounts = {}
    for table in read_document(file).get("mount", ()) if os.path.lexists(file) else ():
        if table["name"] in mounts:
            raise PolicyError(tr("{file} has two mounts named {name}. Rename one.", file=file, name=table["name"]))
        mounts[table["name"]] = MountOptions(
            _expanded(table["source"]),
            _expanded(table["mountpoint"]),
            [_expanded(folder) for folder in table.get("workspaces", ())],
            _expanded(table.get("policy", "")) or None,
            PromptMode(table.get("prompt", "auto")),
            table.get("timeout", 300),
            table.get("allow_other", False),
            _expanded(table.get("ask_socket", "")) or None,
            standing=True,
        )
    return mounts


def standing_mount(name: str) -> MountOptions:
    if options := standing_mounts().get(name):
        return options
    raise PolicyError(tr("{file} has no [[mount]] named {name}. Add one.", file=user_policy_file(), name=name))


def _expanded(path: str) -> str:
    if path.startswith(_RUNTIME):
        return (os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}") + path.removeprefix(_RUNTIME)
    return os.path.expanduser(path)
