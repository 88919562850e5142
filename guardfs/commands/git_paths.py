"""Tells from a git command's arguments which repository and which paths it acts on."""

import posixpath

from guardfs.base.paths import is_within, lineage
from guardfs.commands.disk import Disk
from guardfs.commands.invocation import Invocation
from guardfs.commands.shell.expansion import normalised
from guardfs.commands.shell.values import is_known
from guardfs.git.index import Index
from guardfs.git.layout import repository_at
from guardfs.git.refs import Refs


def start_folder(invocation: Invocation, cwd: str) -> str:
    """Where git's paths start, after its `-C` options."""
    return normalised(posixpath.join(".", *invocation.globals.values("-C")), cwd)


def work_tree(invocation: Invocation, cwd: str, disk: Disk) -> str | None:
    """The folder whose files a git command changes. None where the text does not tell."""
    start = start_folder(invocation, cwd)
    named = invocation.globals.value("--work-tree")
    folder = normalised(named or ".", start)
    if not is_known(folder):
        return None
    folder = disk.real_path(folder)
    # With a git folder named, git does not search upwards.
    return folder if named or invocation.globals.has("--git-dir") else disk.nearest(".git", folder) or folder


def named_paths(invocation: Invocation, cwd: str, top: str, disk: Disk) -> list[str]:
    """The paths that a git command is limited to. Without any, that is the work tree at `top`."""
    start, (subcommand, *operands) = start_folder(invocation, cwd), invocation.words or [""]
    if "--" in invocation.argv:
        operands = list(invocation.argv[invocation.argv.index("--") + 1 :])
    elif subcommand == "checkout" and not invocation.has(("-f", "--force")):
        has_revision = len(operands) > 1 and "." not in operands[0]
        operands = operands[1:] if has_revision else operands
    elif subcommand not in ("restore", "clean", "rm"):
        operands = []
    paths = [normalised(operand, start) for operand in operands or ["."] * (subcommand == "clean")]
    is_plain = all(is_within(path, top) for path in paths) and not any(each.startswith(":") for each in operands)
    if not (paths and is_plain):
        return [top]
    if subcommand == "clean" and invocation.has(("-X",)):
        # Given one file in an ignored folder, git removes the whole folder.
        index = Index(repository_at(f"{top}/.git", disk), disk)
        return list(dict.fromkeys(_outermost_untracked(path, top, index) for path in paths))
    return paths


def _outermost_untracked(path: str, top: str, index: Index) -> str:
    folders = [each for each in lineage(posixpath.dirname(path)) if is_within(each, top) and each != top]
    return next((folder for folder in reversed(folders) if not index.tracks(folder)), path)


def refs_of(invocation: Invocation, cwd: str, disk: Disk) -> Refs:
    start = start_folder(invocation, cwd)
    named = invocation.globals.value("--git-dir")
    marker = normalised(named, start) if named else f"{disk.nearest('.git', start) or start}/.git"
    return Refs(repository_at(marker, disk), disk)
