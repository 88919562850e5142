"""Words what a guard tells its user as it starts."""

import os
import re
import stat
from collections.abc import Sequence

from guardfs.base import settings
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.core.policy.own_files import code_paths
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.host import exposed_paths
from guardfs.core.sandbox.plan import Kind, MountPlan

_HARMLESS = r"/dev/(dri|nvidia[^/]*|kfd|dxg|accel|kvm)(/.*)?"


def run_notices(policy: Policy, plan: MountPlan, others: Sequence[str]) -> list[str]:
    """All notices of a run. `others` are those of its caller, about the mounts."""
    lines = [*policy.notices, *plan_notices(policy, plan), *dict.fromkeys(others), *_off_notice()]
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


def plan_notices(policy: Policy, plan: MountPlan) -> list[str]:
    """Says which workspaces stay on the overlay, and which rules have no effect."""
    return [_why_not_native(policy, root, obstacle) for root, obstacle in plan.obstacles.items()] + [
        tr("The rule {glob} applies only in guarded folders. Name its folder with --guard.", glob=glob)
        for glob in dict.fromkeys(plan.unenforced)
    ]


def _why_not_native(policy: Policy, root: str, obstacle: str | None) -> str:
    if any(rule.layer is Layer.SELF and rule.glob == obstacle for _, rule in policy.rules):
        return tr(
            "{folder} stays on the overlay, which is slower, to keep {path} read-only. Move that out of the workspace.",
            folder=root,
            path=obstacle,
        )
    return tr(
        "{folder} stays on the overlay, which is slower: nothing else can enforce the rule {glob}.",
        folder=root,
        glob=obstacle,
    )


def mount_notices(policy: Policy) -> list[str]:
    notices = [*policy.notices, *_off_notice()]
    rules = [table for each in policy.documents if not each.shipped for table in each.content.get("path", ())]
    relative = [glob for table in rules for glob in table["glob"] if not glob.startswith(("/", "~", "$"))]
    if relative and not policy.workspaces:
        notices.append(tr("The rule {glob} starts at a workspace, so it has no effect without -w.", glob=relative[0]))
    return notices


def watchers_notice() -> str:
    return tr("The workspace is on the overlay, where file watchers miss the edits that you make from outside.")


def _off_notice() -> list[str]:
    if settings.forced_state() is False:
        return [tr("The guard is off: writes pass with no question. GUARDFS or PI_WORKSPACE_GUARD says so.")]
    if not settings.guard_enabled():
        return [tr("The guard is off: writes pass with no question. `guardfs on` switches it on.")]
    return []


def expose_warnings(policy: Policy, expose: Sequence[str] = ()) -> list[str]:
    """Says what each exposed path gives away, going by its name."""
    return [warning for path in exposed_paths(policy, expose) if (warning := _warning(path))]


def _warning(path: str) -> str | None:
    real = os.path.realpath(path)
    if re.fullmatch(_HARMLESS, real):
        return None
    if re.search(r"(docker|podman|containerd|lxd|incus|libvirt)[^/]*(/[^/]*)?$", real) and _is_or_holds_socket(real):
        return tr("{path} is exposed: through it the command can take over this machine.", path=path)
    if is_within(real, "/tmp/.X11-unix") or os.path.basename(real).startswith("wayland-"):
        return tr("{path} is exposed: the command may see your windows and clipboard, and type into them.", path=path)
    if real == os.path.realpath(os.environ.get("SSH_AUTH_SOCK") or "/") or "/S.gpg-agent" in real:
        return tr("{path} is exposed: the command can sign and log in with your keys.", path=path)
    if stat.S_ISSOCK(os.stat(real).st_mode):
        return tr("{path} is exposed: what listens there acts outside the sandbox.", path=path)
    return tr("{path} is exposed: no rule applies there, and no write asks.", path=path)


def _is_or_holds_socket(path: str) -> bool:
    return stat.S_ISSOCK(os.stat(path).st_mode) or path.startswith("/run/")
