"""`--expose`: what may be shown to a sandbox, and what that gives away."""

import os
import re
import stat
from collections.abc import Sequence

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.policy.loading import setting_paths
from guardfs.policy.rules import Layer
from guardfs.policy.verdicts import Policy

_HARMLESS = r"/dev/(dri|nvidia[^/]*|kfd|dxg|accel|kvm)(/.*)?"


def exposed_paths(policy: Policy, expose: Sequence[str]) -> list[str]:
    """As they were spelled. One that a policy file names is left out while it does not exist."""
    for path in expose:
        if not os.path.exists(path):
            raise UsageError(tr("Cannot expose {path}: it does not exist.", path=path))
    named = (*map(os.path.abspath, expose), *setting_paths(policy, "sandbox", "expose"))
    paths = [path for path in dict.fromkeys(named) if os.path.exists(path)]
    own = ["/proc", *(glob.folder for glob, rule in policy.rules if rule.layer is Layer.SELF)] if paths else []
    for path in paths:
        real = os.path.realpath(path)
        if any(is_within(real, each) or is_within(each, real) for each in own):
            raise UsageError(tr("Cannot expose {path}: it opens guardfs itself. Name something narrower.", path=path))
    return paths


def warning(path: str) -> str | None:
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
