"""Tells whether a listing of files, processes or containers names all of them, or only a chosen few."""

from collections.abc import Sequence

from guardfs.commands.arguments import Arguments
from guardfs.commands.disposable import is_disposable_file, is_rebuildable_folder
from guardfs.commands.invocation import find_arguments
from guardfs.commands.shell.values import EVERY, FOUND, UNKNOWN

_NAME_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename", "-iwholename")
_NARROW_TESTS = ("-empty", "-inum", "-samefile", "-xtype", "-lname", "-ilname", "-regex", "-iregex")
PGREP_VALUED = (
    "-u -U -g -G -P -s -t -F -d -r --signal --euid --uid --parent --pgroup --session --terminal --pidfile --ns"
)


def finds_widely(arguments: Arguments) -> bool:
    """Whether find's tests leave more than litter, empty files, links or files of one exact name."""
    names: list[str] = []
    negated = False
    for test, value in arguments.options:
        if test == "-prune":
            names = []
        elif not negated and (test in _NARROW_TESTS or (test, value) in (("-type", "l"), ("-size", "0"))):
            return False
        elif not negated and test in _NAME_TESTS and value:
            names.append(value)
        negated = test in ("!", "-not")
    return not names or not all(map(_is_narrow_name, names))


def _is_narrow_name(pattern: str) -> bool:
    *folders, name = pattern.split("/")
    is_exact = "*" not in name and UNKNOWN not in name
    return is_exact or is_disposable_file(name) or any(map(is_rebuildable_folder, folders))


def picks_widely(program: str, words: Sequence[str]) -> bool:
    """Whether pgrep, pkill or killall picks by a program's name or a user, so that unrelated processes match too."""
    arguments = Arguments([word for word in words if not _is_signal(word)], PGREP_VALUED.split())
    narrowing = ("-P", "--parent", "-F", "--pidfile", "-g", "--pgroup", "-s", "--session", "-n", "--newest")
    if program != "killall" and arguments.has(*narrowing):
        return False
    if not arguments.operands:
        return arguments.has("-u", "-U", "--euid", "--uid", "--user", "-t", "-G")
    if program != "killall" and arguments.has("-f", "--full"):
        return any(map(_is_one_word, arguments.operands))
    return any(UNKNOWN not in name for name in arguments.operands)


def _is_signal(word: str) -> bool:
    return len(word) > 3 and word[0] == "-" and word[1:].rstrip("12").isalpha() and word.isupper()


def _is_one_word(pattern: str) -> bool:
    """Whether a pattern is a bare program name, as `node` and `node|python` are, and `node server.js` is not."""
    choices = (choice.strip("^$.*()").replace("[", "").replace("]", "") for choice in pattern.split("|"))
    return any(not word or word.rstrip("0123456789.").isalpha() for word in choices)


def listed(program: str, words: Sequence[str]) -> str:
    if program == "find":
        arguments = find_arguments(words)[0]
        mark = EVERY if finds_widely(arguments) else FOUND
        return "".join(f"{root.rstrip('/')}/{mark}\n" for root in arguments.operands)
    if program in ("pgrep", "pidof"):
        return f"{EVERY}\n" if picks_widely(program, words) else UNKNOWN
    arguments = Arguments(words)
    if program == "ps":
        return UNKNOWN if arguments.has("-p", "--pid", "--ppid") else f"{EVERY}\n"
    if program in ("docker", "podman"):
        is_whole = arguments.has("-q", "--quiet") and not arguments.has("-f", "--filter")
        return f"{EVERY}\n" if is_whole and arguments.operands[-1:] in (["ps"], ["ls"], ["images"]) else UNKNOWN
    is_whole = arguments.operands in ((["ls-files"],) if program == "git" else ([], ["."]))
    return f"./{EVERY}\n" if is_whole and not arguments.has("-d", "--deleted") else UNKNOWN


def filtered(program: str, words: Sequence[str], listing: str) -> str:
    """What is left of a whole listing after one stage of a pipeline."""
    arguments = Arguments(words)
    if program == "grep":
        of_processes = "/" not in listing
        stays_whole = arguments.has("-v") or (of_processes and any(map(_is_one_word, arguments.operands)))
    else:
        stays_whole = program not in ("head", "tail") and not (program == "awk" and "/" in "".join(words))
    return listing if stays_whole else listing.replace(EVERY, FOUND)
