"""What a command prints, as far as its text tells. It matters when that is run, or names a file."""

import posixpath
import re
from collections.abc import Callable, Sequence

from guardfs.commands.arguments import Arguments
from guardfs.commands.shell.expansion import Shell
from guardfs.commands.shell.syntax import MAX_CHARACTERS, LimitError
from guardfs.commands.shell.values import DOWNLOADED, EVERY, TEMPORARY, UNKNOWN, is_known, unescaped

DOWNLOADERS = frozenset(
    ("curl", "wget", "wget2", "fetch", "http", "https", "xh", "aria2c", "nc", "ncat", "lynx", "GET")
)
_LINE_FILTERS = ("grep", "head", "tail", "sort", "uniq", "tac", "envsubst", "dos2unix")
_LISTERS = ("find", "ls", "git", "ps", "pgrep", "pidof", "docker", "podman")
_SILENT = frozenset((":", "true", "false", "test", "[", "set", "mkdir", "touch", "sleep", "exit", "return"))


def printed(
    program: str, words: Sequence[str], stdin: str, shell: Shell, content: Callable[[str], str], is_used: bool = True
) -> str:
    """What a program prints. `content` reads files that this line wrote. A listing is computed only if `is_used`."""
    if program in DOWNLOADERS or (program == "gh" and "api" in words[:1]):
        return DOWNLOADED
    if program in _SILENT:
        return ""
    if program in _FROM_WORDS:
        return _FROM_WORDS[program](words)
    if program in _LISTERS and is_used:
        from guardfs.commands.listings import listed

        return listed(program, words)
    writes_text = program == "awk" and '"' in "".join(words)
    if EVERY in stdin and program in (*_LINE_FILTERS, "awk", "cut", "tr", "xargs") and not writes_text:
        from guardfs.commands.listings import filtered

        return filtered(program, words, stdin)
    if program == "pwd":
        return shell.cwd
    if program == "whoami":
        return shell.value("USER")
    if program == "tee":
        return stdin
    files = [stdin if word == "-" else content(word) for word in words if word == "-" or not word.startswith("-")]
    if program == "cat":
        return joined(files or [stdin])
    if program in _LINE_FILTERS and stdin != UNKNOWN and not Arguments(words).has("-c", "-o", "-q", "-l"):
        return stdin  # Any of these lines may come through.
    if program == "tr" and len(words) == 2 and words[0] == "-d" and not set(words[1]) & set("-["):
        return stdin.translate(dict.fromkeys(map(ord, unescaped(words[1]))))
    if program == "base64" and Arguments(words).has("-d", "-D", "--decode") and is_known(stdin) and not files:
        return _decoded(stdin)
    if program == "awk" and DOWNLOADED not in stdin:
        from guardfs.commands.snippets import awk_prints

        return awk_prints(" ".join(words)) or UNKNOWN
    if program == "sed" and DOWNLOADED not in stdin:  # `s/^/text/` and `s/.*/text &/` turn each line into a command
        rewrites = (re.fullmatch(r"s(\W)(?:\^|\^?\.\*\$?)\1(.*)\1g?", word) for word in words)
        if found := next(filter(None, rewrites), None):
            return found[2].replace("&", UNKNOWN) + f"{UNKNOWN}\n"
        if len(words) == 1 and (plain := re.fullmatch(r"s([/|#,])([\w -]+)\1([\w -]*)\1(g?)", words[0])):
            lines = stdin.splitlines(keepends=True)
            if len(stdin) * len(plain[3]) <= MAX_CHARACTERS:
                return "".join(line.replace(plain[2], plain[3], -1 if plain[4] else 1) for line in lines)
    # Whatever a filter makes of a download still came from the network.
    return DOWNLOADED if any(DOWNLOADED in text for text in (stdin, *files)) else UNKNOWN


def joined(texts: list[str]) -> str:
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise LimitError
    return "".join(texts)


def _decoded(text: str) -> str:
    import binascii

    try:
        return binascii.a2b_base64(text).decode()
    except ValueError:
        return UNKNOWN


def _echo(words: Sequence[str]) -> str:
    count = 0
    while (
        count < len(words) and words[count].startswith("-") and words[count][1:] and not words[count][1:].strip("neE")
    ):
        count += 1
    flags, text = "".join(words[:count]), " ".join(words[count:])
    return (unescaped(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


def formatted(words: Sequence[str]) -> str:
    """What printf makes of these arguments."""
    template, *values = (words[1:] if words and words[0] == "--" else words) or [""]
    pieces = re.split(r"(%[-+ #\d.]*[a-zA-Z%])", unescaped(template))
    slots = sum(piece != "%%" for piece in pieces[1::2])
    rounds = max(1, -(-len(values) // slots)) if slots else 1
    if rounds * len(template) > MAX_CHARACTERS:
        raise LimitError
    rest = iter(values)
    return "".join(
        piece if number % 2 == 0 else "%" if piece == "%%" else next(rest, "")
        for _ in range(rounds)
        for number, piece in enumerate(pieces)
    )


def temporary_name(words: Sequence[str]) -> str:
    arguments = Arguments(words, ("-p", "--suffix"))
    if arguments.has("-u", "--dry-run"):
        return UNKNOWN
    in_tmp = not arguments.operands or arguments.has("-t", "--tmpdir")
    folder = arguments.value("-p", "--tmpdir") or ("/tmp" if in_tmp else "")
    return posixpath.join(folder, (arguments.operands or ["tmp."])[0].rstrip("X") + TEMPORARY)


def _of_operand(change: Callable[[str], str]) -> Callable[[Sequence[str]], str]:
    def output(words: Sequence[str]) -> str:
        operands = Arguments(words).operands
        return change(operands[0]) if len(operands) == 1 and UNKNOWN not in operands[0] else UNKNOWN

    return output


_FROM_WORDS: dict[str, Callable[[Sequence[str]], str]] = {
    "echo": _echo,
    "yes": _echo,
    "printf": formatted,
    "mktemp": temporary_name,
    "dirname": _of_operand(lambda path: posixpath.dirname(path.rstrip("/")) or "."),
    "basename": _of_operand(lambda path: posixpath.basename(path.rstrip("/"))),
    "realpath": _of_operand(str),
    **dict.fromkeys(("which", "command", "type"), _of_operand(lambda name: f"{UNKNOWN}/{name}")),
}
