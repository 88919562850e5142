"""The options of `guardfs run`."""

from collections.abc import Sequence
from typing import NamedTuple

from guardfs.base.terms import PromptMode


class RunOptions(NamedTuple):
    command: Sequence[str]
    workspaces: Sequence[str] = ()
    allow: Sequence[str] = ()
    guard: Sequence[str] = ()
    expose: Sequence[str] = ()
    policy_file: str | None = None
    profile: str | None = None
    exec_gate: bool = True
    checkpoints: bool = True
    native_workspace: bool = True
    prompt: PromptMode = PromptMode.AUTO
    timeout: float = 300
    network: str | None = None  # None leaves it to the policy
    allowed_hosts: Sequence[str] = ()
    read_only: Sequence[str] = ()
    unattended: bool = False
