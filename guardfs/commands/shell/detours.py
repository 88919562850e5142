"""Follows a move into a temporary folder, to tell where the line would go on if `mktemp` or `cd` failed."""

from guardfs.commands.shell.expansion import Detour, Shell
from guardfs.commands.shell.syntax import Simple, Substitution
from guardfs.commands.shell.values import TEMPORARY


def after(command: Simple, start: str, shell: Shell) -> Detour | None:
    """The state once `command`, which began in the folder `start`, has run."""
    detour = shell.detour or Detour()
    is_checked = shell.stops_on_error or command.joiner == "||"
    is_step = False
    if "mktemp" in command.text and any(TEMPORARY in shell.value(each.name) for each in command.assignments):
        is_step = True
        hides_status = bool(command.words)  # `local d=$(mktemp -d)` succeeds either way
        detour = detour._replace(name_unchecked=hides_status or not (is_checked or command.joiner == "&&"))
    elif shell.cwd != start and not _is_temporary(shell.cwd, detour.origin or start):
        detour = detour._replace(origin="", move_unchecked=False)
    elif shell.cwd != start and not detour.origin:
        is_step = True
        is_inline = any(isinstance(part, Substitution) for word in command.words for part in word)
        may_be_empty = TEMPORARY in shell.cwd and (is_inline or detour.name_unchecked) and ":?" not in command.text
        detour = Detour(start, may_be_empty, not (is_checked or command.joiner == "&&"), detour.in_chain)
    if command.joiner == "&&":
        detour = detour._replace(in_chain=detour.in_chain or is_step)
    elif detour.in_chain:
        goes_on = command.joiner != "||"
        detour = detour._replace(in_chain=False, name_unchecked=detour.name_unchecked or goes_on)
    return detour if any(detour) else None


def _is_temporary(folder: str, origin: str) -> bool:
    return TEMPORARY in folder or (folder.startswith(("/tmp/", "/var/tmp/")) and not folder.startswith(f"{origin}/"))
