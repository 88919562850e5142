"""What some programs mean by the names that they create. This only picks the question and what is kept."""

import os
import re
import stat
from collections.abc import Sequence

from guardfs.base import own_mount
from guardfs.base.long_paths import status
from guardfs.base.paths import child
from guardfs.core.process.tree import Actor

# They create final names with O_EXCL, and some then remove the original.
_COPIERS = frozenset({"mv", "cp", "install", "tar", "cpio", "unzip", "gzip", "bzip2", "xz", "zstd"})
_REMOVERS = frozenset({"rm", "rmdir", "unlink", "find"})
_GIT_LOOKS = re.compile(r"(\0-[Cc]\0[^\0]*|\0--[^\0]*)*\0(status|diff|describe)(\0|$)")


def _argv(actor: Actor, program: str) -> tuple[str, ...]:
    process = actor.process
    return process.argv if process and os.path.basename(process.argv[0]) == program else ()


def _operands(program: str, argv: Sequence[str]) -> tuple[Sequence[str], str | None]:
    from guardfs.commands.targets import sources_and_destination

    return sources_and_destination(program, argv[1:])[1:]


def makes_temp_files(actor: Actor) -> bool:
    return actor.process is not None and os.path.basename(actor.process.argv[0]) not in _COPIERS


def forced_link(actor: Actor, path: str) -> str | None:
    """The name that `ln -f` was given. It makes its link under a random name, and renames that over it."""
    folder, name = os.path.split(path)
    if not re.fullmatch(r"Cu[A-Za-z0-9]{6}", name):
        return None
    candidates = [os.path.join(folder, os.path.basename(word)) for word in _argv(actor, "ln")[:-3:-1]]
    return next((each for each in candidates if (found := status(each)) and not stat.S_ISDIR(found.st_mode)), None)


def moved_away(actor: Actor) -> tuple[str, ...]:
    """The sources of an `mv`. Between mounts it copies them, and then removes them where the overlay may not see."""
    argv = _argv(actor, "mv")
    if not argv or actor.process is None or not actor.processes.knows_programs:
        return ()
    sources = _operands("mv", argv)[0]
    return tuple(os.path.normpath(os.path.join(actor.process.cwd, source)) for source in sources)


def only_removes(actor: Actor) -> bool:
    return actor.process is not None and os.path.basename(actor.process.argv[0]) in _REMOVERS


def replacement_for(actor: Actor, path: str) -> str | None:
    """The file that `mv` or `install` will copy to `path`, once it has removed what is there."""
    program = next((name for name in ("mv", "install") if _argv(actor, name)), None)
    if program is None or actor.process is None or not actor.processes.knows_programs:
        return None
    sources, destination = _operands(program, actor.process.argv)
    folder = os.path.join(actor.process.cwd, destination or "")
    for source in sources if destination else ():
        spellings = (folder, os.path.join(folder, os.path.basename(source)))
        if any(child(own_mount.realpath(os.path.dirname(each)), os.path.basename(each)) == path for each in spellings):
            return own_mount.realpath(os.path.join(actor.process.cwd, source))
    return None


def is_optional_lock(actor: Actor, path: str) -> bool:
    """Whether this is the lock with which a read-only git command refreshes the index, if it can."""
    return path.endswith("/index.lock") and _GIT_LOOKS.match("\0".join(["", *_argv(actor, "git")[1:]])) is not None
