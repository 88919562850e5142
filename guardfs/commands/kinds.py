"""Sorts a finding into a kind of routine work, to which a rule or a lasting approval can be widened."""

import posixpath
from collections.abc import Callable, Sequence

from guardfs.base.paths import is_within, is_within_any
from guardfs.commands.calls import Call
from guardfs.commands.disk import Disk
from guardfs.commands.disposable import is_rebuildable_folder
from guardfs.commands.invocation import Invocation
from guardfs.commands.shell.expansion import normalised
from guardfs.commands.shell.values import is_known

_PLACE_FLAGS = (
    "--prefix -C --dir --cwd --directory --project --manifest-path --working-dir --modules-folder --lockfile-dir "
    "--modules-dir --virtual-store-dir --target --root --path --gemfile --tool-path --script --output-file"
)
_SHORT_PLACE_FLAGS = {"pip": "-t", "poetry": "-P", "pdm": "-p", "composer": "-d", "uv": "-o"}
_PLACE_VARIABLES = ("UV_PROJECT_ENVIRONMENT", "BUNDLE_PATH", "BUNDLE_GEMFILE")
_INTO_THEIR_PYTHON = ("pip", "pip-sync", "easy_install", "get-pip.py", "ensurepip", "setup.py")
_CONDAS = ("conda", "mamba", "micromamba")


def installs_into_project(
    invocation: Invocation, call: Call, variable: Callable[[str], str], workspaces: Sequence[str], disk: Disk
) -> bool:
    """Whether every place that a package manager is pointed at lies in a workspace. False when in doubt."""
    program, arguments = invocation.program, invocation.arguments
    named = arguments.values(*_PLACE_FLAGS.split(), *_SHORT_PLACE_FLAGS.get(program, "").split())
    places = [".", *named, *filter(None, map(variable, _PLACE_VARIABLES))]
    python = arguments.value("--python", *["-p"] * (program == "uv")) or ""
    if program in _CONDAS:
        places.append(arguments.value("-p", "--prefix") or "/")
    elif program in _INTO_THEIR_PYTHON and not named:
        places.append(_python_folder(python or call.interpreter or call.argv[0], variable, disk))
    elif program == "uv" and (invocation.words[:1] == ["pip"] or arguments.has("--active")) and not named:
        places.append(posixpath.dirname(python) if "/" in python else variable("VIRTUAL_ENV") or ".")
    paths = [normalised(place, call.cwd) for place in places]
    return all(is_known(path) and "~" not in path and is_within_any(disk.real_path(path), workspaces) for path in paths)


def _python_folder(program: str, variable: Callable[[str], str], disk: Disk) -> str:
    """The folder that a Python program is started from, which tells its environment."""
    if "/" in program:
        folder = posixpath.dirname(program)
        return folder if folder.endswith("bin") else "/"
    found = (folder for folder in variable("PATH").split(":") if folder and disk.exists(f"{folder}/{program}"))
    return variable("VIRTUAL_ENV") or next(found, "/")


def is_rebuildable(path: str, workspaces: Sequence[str], disk: Disk) -> bool:
    """Whether a real path is, or lies in, a workspace's dependency, cache or build folder that git does not track."""
    folder = max((each for each in workspaces if is_within(path, each)), key=len, default=None)
    for name in path.removeprefix(folder).split("/")[1:] if folder else ():
        folder = f"{folder}/{name}"
        if name == ".git":
            break
        if is_rebuildable_folder(name):
            from guardfs.git.index import Index
            from guardfs.git.layout import repository_at

            top = disk.nearest(".git", folder)
            if top is None:
                return True
            return top != folder and not Index(repository_at(f"{top}/.git", disk), disk).may_track(folder)
    return False
