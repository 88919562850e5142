"""The package.json scripts that a command starts. They are shown, and never judged by name."""

import json
from collections.abc import Sequence

from guardfs.commands.disk import Disk
from guardfs.commands.invocation import Invocation
from guardfs.commands.report import Script
from guardfs.commands.shell.expansion import normalised

_NPM_SHORTHANDS = {"test": "test", "t": "test", "tst": "test", "start": "start", "stop": "stop", "restart": "restart"}
_FOLDER_FLAGS = ("--prefix", "-C", "--dir", "--cwd")
_PACKAGE_FLAGS = ("--workspace", "--filter", "-F")


def scripts_started(argv: Sequence[str], cwd: str, disk: Disk) -> list[Script]:
    invocation = Invocation(argv)
    first, second = [*invocation.words, "", ""][:2]
    if first in ("run", "run-script", "rum", "urn"):
        name = second
    else:
        name = _NPM_SHORTHANDS.get(first, "" if invocation.program == "npm" else first)
    start = normalised(invocation.arguments.value(*_FOLDER_FLAGS) or ".", cwd)
    root = disk.nearest("package.json", start) if name else None
    if root is None:
        return []
    found = []
    for folder in _selected_folders(invocation, root, disk):
        source = f"{folder}/package.json"
        scripts = _manifest(source, disk).get("scripts")
        if isinstance(scripts, dict) and name in scripts:
            names = [each for each in ("pre" + name, name, "post" + name) if isinstance(scripts.get(each), str)]
            found += [Script(each, scripts[each], source) for each in names]
    return found


def _selected_folders(invocation: Invocation, root: str, disk: Disk) -> list[str]:
    """The packages that a workspace option names, by folder or by name."""
    wanted = invocation.arguments.values(*_PACKAGE_FLAGS, "-w")
    if (invocation.scope_hint or "").startswith("workspace "):
        wanted = invocation.arguments.operands[1:2]
    if not wanted:
        return [root]
    manifests = disk.matches("*/package.json", root) + disk.matches("*/*/package.json", root)
    folders = [path.removesuffix("/package.json") for path in manifests if not path.startswith("node_modules/")]
    return [
        f"{root}/{folder}"
        for folder in folders
        if folder in wanted
        or f"./{folder}" in wanted
        or _manifest(f"{root}/{folder}/package.json", disk).get("name") in wanted
    ]


def _manifest(path: str, disk: Disk) -> dict[str, object]:
    try:
        content = json.loads(disk.text(path) or "")
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
