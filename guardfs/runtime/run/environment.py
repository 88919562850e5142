"""What a guarded command starts with, and what its user is told first."""

import os
import re
from collections.abc import Sequence

from guardfs.base import places, settings
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.core.policy.anchoring import Anchors
from guardfs.core.policy.own_files import code_paths
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.core.sandbox.streams import INSIDE_DIR, Inheritance

ASK_SOCKET_INSIDE = f"{INSIDE_DIR}/ask.sock"
# Each names a folder for temp files. Node reads TMP and TEMP too, and Claude Code and opencode are built on Bun.
_SCRATCH_VARIABLES = ("TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR", "CLAUDE_TMPDIR", "BUN_TMPDIR", "SQLITE_TMPDIR")


def notices(policy: Policy, plan: MountPlan) -> list[str]:
    lines = [*policy.notices, *dict.fromkeys(plan.notices), *off_notice()]
    if inside := [path for path in code_paths() if is_within_any(os.path.realpath(path), policy.workspaces)]:
        lines.append(
            tr(
                "guardfs itself runs from {path}, in the workspace. That is read-only here: install guardfs elsewhere.",
                path=inside[0],
            )
        )
    if os.isatty(2) and any(plan.mount_at(each).kind is Kind.OVERLAY for each in policy.workspaces):
        lines.append(watchers_notice())
    for folder in policy.allowed:
        if not os.path.isdir(folder) and plan.mount_at(folder).kind is not Kind.OVERLAY:
            lines.append(tr("The allowed folder {folder} does not exist. Create it first.", folder=folder))
    return lines


def watchers_notice() -> str:
    return tr("The workspace is on the overlay, where file watchers miss the edits that you make from outside.")


def off_notice() -> list[str]:
    if settings.forced_state() is False:
        return [tr("The guard is off: writes pass with no question. GUARDFS or PI_WORKSPACE_GUARD says so.")]
    if not settings.guard_enabled():
        return [tr("The guard is off: writes pass with no question. `guardfs on` switches it on.")]
    return []


def job_for(
    argv: Sequence[str], variables: dict[str, str], policy: Policy, plan: MountPlan, inheritance: Inheritance
) -> dict[str, object]:
    unset = {os.fsencode(name) for name in policy.section("sandbox").get("unset", ())}
    wanted = dict(variables)
    agent_socket = os.path.realpath(os.environ.get("SSH_AUTH_SOCK", "/"))
    if plan.mount_at(agent_socket).kind not in (Kind.EXPOSED, Kind.NATIVE):
        unset.add(b"SSH_AUTH_SOCK")  # it would lead nowhere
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
    """A shipped value gives way to the caller's environment. A value may start with `~/` or `$NAME/`."""
    anchors = Anchors(policy.home, policy.workspaces)
    values = {}
    for document in policy.documents:
        for name, value in document.content.get("sandbox", {}).get("env", {}).items():
            if not (document.shipped and os.environ.get(name)):
                paths = anchors.paths(value, document) if re.match(r"(~|\$\w+)/", value) else []
                values[name] = paths[0] if paths else value
    return values
