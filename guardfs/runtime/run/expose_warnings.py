"""Words the warning that says what an exposed path gives away."""

import os
import re
import stat
from collections.abc import Sequence

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.host import exposed_paths

_HARMLESS = r"/dev/(dri|nvidia[^/]*|kfd|dxg|accel|kvm)(/.*)?"


def expose_warnings(policy: Policy, expose: Sequence[str] = ()) -> list[str]:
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
