"""The files that a program's arguments may tell it to read."""

import posixpath
from collections.abc import Sequence

from guardfs.base.terms import Operation
from guardfs.commands import targets
from guardfs.commands.arguments import Arguments
from guardfs.commands.calls import Target
from guardfs.commands.invocation import VALUED, Invocation
from guardfs.commands.programs import program_name

# These look at names, or at nothing.
_NEVER_READ = (
    " : [ test echo printf ls ll tree stat du df find fd which type whereis man realpath readlink dirname basename "
    "mkdir rmdir rm unlink touch chmod chown chgrp ln mv tee truncate mktemp namei getfacl lsattr alias unset set "
    "true false sleep exit return kill ssh ssh-add ssh-keygen ssh-copy-id sftp "
)
# The arguments of these are text, names to look up or input files: never a command, and never an output.
_TAKE_DATA = (
    " git gh glab jj hg svn cat head tail wc less more file diff cmp tldr info help apropos whatis hash history "
    "pgrep pkill killall pidof ps logger cowsay figlet banner say notify-send wall yes expr claude codex gemini "
    "locate plocate apply_patch applypatch "
)
_GREP_VALUED = "-e -f -m -A -B -C -d -g -t --regexp --file --include --exclude --exclude-dir --glob --type"
# Programs whose first operand is a pattern or a script, unless a flag gave that.
_SCRIPTED = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack"), _GREP_VALUED),
    "sed": targets.SED_VALUED,
    "awk": targets.AWK_VALUED,
    "jq": "-f --indent",
}
_GIT_READERS = ("add", "diff", "hash-object", "apply")
_KEY_FLAGS = ("--private-key", "--key-file", "--identity", "--identity-file", "--kubeconfig", "--exclude")


def reads(argv: Sequence[str]) -> list[Target]:
    program, words = program_name(argv[0]), argv[1:]
    if f" {program} " in _NEVER_READ:
        return []
    paths, beneath = _paths(program, words)
    return [Target(path, Operation.READ, beneath) for path in paths if path and "\n" not in path]


def may_act_on_arguments(program: str) -> bool:
    return not (f" {program} " in _NEVER_READ or f" {program} " in _TAKE_DATA or program in _SCRIPTED)


def _paths(program: str, words: Sequence[str]) -> tuple[list[str], bool]:
    """The paths, and whether all beneath a folder is read too."""
    if program in _SCRIPTED:
        arguments = Arguments(words, _SCRIPTED[program].split())
        skipped = 0 if arguments.has("-e", "-f", "--regexp", "--expression", "--file") else 1
        beneath = program in ("rg", "ag", "ack") or ("grep" in program and arguments.has("-r", "-R", "--recursive"))
        return arguments.operands[skipped:] + arguments.values("-f", "--file"), beneath
    if program in targets.COPY_VALUED:
        return targets.sources_and_destination(program, words)[1], True
    if program == "tar":
        arguments = targets.tar_arguments(words)
        if arguments.has("-c", "-r", "-u", "--create", "--append", "--update"):
            folder = arguments.value("-C", "--directory") or ""
            return [posixpath.join(folder, operand) for operand in arguments.operands], True
        return arguments.values("-f", "--file"), False
    if program == "dd":
        return [word[3:] for word in words if word.startswith("if=")], False
    if program == "git":
        subcommand, *operands = Invocation(["git", *words]).words or [""]
        return operands if subcommand in _GIT_READERS else [], False
    arguments = Arguments(words, _KEY_FLAGS)
    values = [value for name, value in arguments.options if value and name not in _KEY_FLAGS]
    paths = arguments.operands + values
    if program in VALUED or program == "make":  # Their bare words are subcommands and names, not files.
        paths = [path for path in paths if "/" in path or "." in path]
    if program in ("curl", "http", "https", "xh"):
        paths += [word.partition("@")[2] for word in words]
    return paths, program in ("zip", "7z", "diff")
