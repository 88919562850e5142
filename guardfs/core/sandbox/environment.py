"""The variables, folder and limits that a guarded command starts with."""

import os
import re
from collections.abc import Sequence

from guardfs.base import places
from guardfs.base.paths import is_within_any
from guardfs.core.policy.anchoring import Anchors
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.core.sandbox.streams import INSIDE_DIR, Inheritance

ASK_SOCKET_INSIDE = f"{INSIDE_DIR}/ask.sock"
# Each names a folder for temp files. Node reads TMP and TEMP too, and Claude Code and opencode are built on Bun.
_SCRATCH_VARIABLES = ("TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR", "CLAUDE_TMPDIR", "BUN_TMPDIR", "SQLITE_TMPDIR")


def job_for(
    argv: Sequence[str], variables: dict[str, str], policy: Policy, plan: MountPlan, inheritance: Inheritance
) -> dict[str, object]:
    """Describes the command for the launcher. Its environment is the caller's, less `[sandbox] unset`."""
    unset = {os.fsencode(name) for name in policy.section("sandbox").get("unset", ())}
    wanted = dict(variables)
    agent_socket = os.path.realpath(os.environ.get("SSH_AUTH_SOCK", "/"))
    if plan.mount_at(agent_socket).kind not in (Kind.EXPOSED, Kind.NATIVE):
        unset.add(b"SSH_AUTH_SOCK")  # the sandbox cannot reach that socket
    cwd = os.getcwd()
    if not plan.shows_host(cwd):
        cwd = wanted["PWD"] = policy.workspaces[0]
    for name in _SCRATCH_VARIABLES:
        if os.path.isabs(temp := os.environ.get(name, "")):
            temp = os.path.realpath(temp)
            if temp not in ("/tmp", "/var/tmp") and not is_within_any(temp, policy.writable):
                wanted[name] = "/tmp"
    wanted[places.ASK_SOCKET_VARIABLE] = ASK_SOCKET_INSIDE
    environment = {name: value for name, value in inheritance.environment.items() if name not in unset}
    return {
        "argv": [os.fsencode(word) for word in argv],
        "environment": environment | {os.fsencode(name): os.fsencode(value) for name, value in wanted.items()},
        "cwd": cwd,
        "umask": inheritance.umask,
        "open_files": inheritance.open_files,
        "ignored_signals": inheritance.ignored_signals,
    }


def policy_variables(policy: Policy) -> dict[str, str]:
    """The variables of `[sandbox] env`, with a leading `~/` or `$NAME/` expanded. The caller's outrank shipped ones."""
    anchors = Anchors(policy.home, policy.workspaces)
    values = {}
    for document in policy.documents:
        for name, value in document.content.get("sandbox", {}).get("env", {}).items():
            if not (document.shipped and os.environ.get(name)):
                paths = anchors.paths(value, document) if re.match(r"(~|\$\w+)/", value) else []
                values[name] = paths[0] if paths else value
    return values
