"""The folders that approving an installer opens."""

import posixpath
import re
from collections.abc import Sequence

from guardfs.base.paths import is_within
from guardfs.base.terms import Verdict
from guardfs.commands.calls import Call
from guardfs.commands.disk import Disk
from guardfs.commands.invocation import Invocation
from guardfs.commands.shell.expansion import normalised
from guardfs.commands.shell.values import is_known
from guardfs.core.policy.verdicts import Policy

# A name that `opens` may start with: the variable that sets it, and the default.
_PLACES = {
    "$XDG_DATA_HOME": "~/.local/share",
    "$XDG_CONFIG_HOME": "~/.config",
    "$PYTHONUSERBASE": "~/.local",
    "$CARGO_HOME": "~/.cargo",
    "$RUSTUP_HOME": "~/.rustup",
    "$GOPATH": "~/go",
    "$GOBIN": "",
    "$PNPM_HOME": "~/.local/share/pnpm",
    "$BUN_INSTALL": "~/.bun",
    "$GEM_HOME": "~/.gem",
    "$PIPX_HOME": "~/.local/pipx",
    "$PIPX_BIN_DIR": "",
    "$UV_TOOL_DIR": "",
    "$UV_TOOL_BIN_DIR": "",
}
# Opening one of these would open every program's files.
_TOO_WIDE = (".local", ".local/share", ".local/state", ".config")


def opened_folders(
    entries: Sequence[str], is_global: bool, invocation: Invocation, call: Call, policy: Policy, disk: Disk
) -> tuple[str, ...]:
    home, cwd, folders = policy.home, call.cwd, []
    for entry in entries:
        first, _, rest = entry.partition("/")
        if first == "$PYTHON_PREFIX":
            starts = _python_prefixes(invocation, call, home, disk)
        elif first == "$TARGET":
            starts = invocation.arguments.values("-t", "--target", "--prefix")
        else:
            starts = _starts(first, invocation, cwd, home, disk) if is_global else []
        for start in starts:
            path = normalised(posixpath.join(home + start[1:] if start.startswith("~") else start, rest), cwd)
            folders += [disk.real_path(path)] if start and is_known(path) else []
    too_wide = [posixpath.join(home, name) for name in _TOO_WIDE]
    return tuple(
        folder
        for folder in dict.fromkeys(folders)
        if not is_within(home, folder) and folder not in too_wide
        if policy.judge_write(f"{folder}/program").verdict is not Verdict.ALLOW  # otherwise it is open already
    )


def _python_prefixes(invocation: Invocation, call: Call, home: str, disk: Disk) -> list[str]:
    """The environment that pip or uv installs into. For the system's Python, pip falls back on the user's own."""
    if invocation.has(("-t", "--target", "--prefix", "--root", "--user", "--system")):
        return []
    named = invocation.arguments.value("--python", "-p")
    if invocation.program == "uv":
        named = named or (disk.variable("VIRTUAL_ENV") if invocation.words[:1] == ["pip"] else "")
    python = named or ("" if invocation.program == "uv" else call.interpreter or call.argv[0])
    if "/" not in python:
        return []
    path = normalised(python, call.cwd)
    prefix = posixpath.dirname(posixpath.dirname(path)) if posixpath.dirname(path).endswith("/bin") else path
    if disk.exists(f"{prefix}/pyvenv.cfg") or (is_within(prefix, home) and disk.exists(f"{prefix}/bin/python")):
        return [prefix]
    is_the_systems = prefix in ("/", "/usr", "/usr/local", f"{home}/.local")
    return [disk.variable("PYTHONUSERBASE") or "~/.local"] if is_the_systems and invocation.program == "pip" else []


def _starts(name: str, invocation: Invocation, cwd: str, home: str, disk: Disk) -> list[str]:
    if name == "$NPM_PREFIX":
        return _npm_prefixes(invocation, cwd, home, disk)
    if name == "$CARGO_INSTALL_ROOT":
        named = invocation.arguments.value("--root") or disk.variable("CARGO_INSTALL_ROOT")
        return [named or disk.variable("CARGO_HOME") or "~/.cargo"]
    if name.startswith("$"):
        return [disk.variable(name[1:]).partition(":")[0] or _PLACES.get(name, "")]
    return [name or "/"]


def _npm_prefixes(invocation: Invocation, cwd: str, home: str, disk: Disk) -> list[str]:
    """npm's own order: the flag, the environment, ~/.npmrc, then where node is installed."""
    named = invocation.arguments.value("--prefix") or disk.variable("npm_config_prefix")
    if named := named or disk.variable("NPM_CONFIG_PREFIX"):
        return [named]
    if setting := re.search(r"""(?m)^[ \t]*prefix[ \t]*=[ \t]*["']?([^"'\r\n]+)""", disk.text(f"{home}/.npmrc") or ""):
        return [setting[1].strip().replace("${HOME}", home)]
    folders = [posixpath.dirname(normalised(invocation.argv[0], cwd))] if "/" in invocation.argv[0] else []
    folders += disk.variable("PATH").split(":")
    node = next((f"{folder}/node" for folder in folders if folder and disk.exists(f"{folder}/node")), "/")
    prefix = posixpath.dirname(posixpath.dirname(disk.real_path(node)))
    return [prefix] if is_within(prefix, home) else ["~/.npm-global"]
