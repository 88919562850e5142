"""The commands that change the shell itself: its folder, variables and arguments."""

from collections.abc import Sequence

from guardfs.commands.arguments import Arguments
from guardfs.commands.output import formatted
from guardfs.commands.shell.expansion import Detour, Shell, normalised
from guardfs.commands.shell.reader import DECLARERS
from guardfs.commands.shell.syntax import Simple, Substitution
from guardfs.commands.shell.values import DOWNLOADED, TEMPORARY, UNKNOWN


def apply(name: str, words: list[str], shell: Shell, stdin: str) -> bool:
    """Applies a builtin to the shell. Returns False if `name` is not one of them."""
    if name in ("cd", "pushd", "popd"):
        _change_folder(name, Arguments(words).operands, shell)
    elif name in DECLARERS:
        without_assignments(Arguments(words).operands, shell)
    elif name in ("read", "mapfile", "readarray"):
        _read(Arguments(words, ("-p", "-d", "-n", "-N", "-u") + ("-t",) * (name == "read")).operands, shell, stdin)
    elif name == "unset":
        shell.variables |= {variable: [""] for variable in Arguments(words).operands}
    elif name == "shift":
        arguments = shell.variables.get("@", [UNKNOWN])
        shell.variables["@"] = [UNKNOWN] if words or arguments == [UNKNOWN] else arguments[1:]
    elif name == "set" and words and (words[0] == "--" or not words[0].startswith(("-", "+"))):
        shell.variables["@"] = words[1:] if words[0] == "--" else words
    elif name == "set" and words and ("e" in words[0].lstrip("-+o") or "errexit" in words or "-e" in words):
        shell.stops_on_error = words[0].startswith("-")
    elif name == "printf" and words[:1] == ["-v"] and len(words) > 1:
        shell.variables[words[1]] = [formatted(words[2:])]
    elif name == "alias":
        shell.aliases |= {word.partition("=")[0]: word.partition("=")[2] for word in words if "=" in word}
    else:
        return False
    return True


def child(shell: Shell, folder: str | None, remote: bool) -> Shell:
    """The shell state for a command that a wrapper starts."""
    if remote:
        return Shell(UNKNOWN, {}, remote=True)
    forked = shell.fork()
    forked.cwd = normalised(folder, shell.cwd) if folder else shell.cwd
    return forked


def without_assignments(argv: Sequence[str], shell: Shell) -> Sequence[str]:
    """Apply the leading `NAME=value` words, as env and sudo do, and return the rest."""
    for number, word in enumerate(argv):
        name, equals, value = word.partition("=")
        if not equals or "/" in name:
            return argv[number:]
        shell.variables[name] = [value]
    return []


def _change_folder(name: str, operands: list[str], shell: Shell) -> None:
    if name == "popd" or (name == "pushd" and not operands):
        folder = shell.folder_stack.pop() if shell.folder_stack else UNKNOWN
    elif operands[:1] == ["-"]:
        folder = shell.value("OLDPWD")
    else:
        folder = operands[0] if operands else shell.value("HOME")
    if name == "pushd":
        shell.folder_stack.append(shell.cwd)
    shell.variables["OLDPWD"] = [shell.cwd]
    shell.cwd = normalised(folder, shell.cwd) if len(shell.cwd) + len(folder) < 4096 else UNKNOWN


def _read(names: list[str], shell: Shell, stdin: str) -> None:
    line = stdin.strip()
    value = DOWNLOADED if DOWNLOADED in line else line if len(names) == 1 and line and "\n" not in line else UNKNOWN
    shell.variables |= {name: [value] for name in names or ["REPLY"]}


def detour_after(command: Simple, start: str, shell: Shell) -> Detour | None:
    """Follows a move into a temporary folder, to tell where the line would go on if `mktemp` or `cd` failed."""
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
