"""Literal shell calls inside awk, Python, Perl, Ruby, PHP and Node one-liners.

The code is cut into strings, comments and the rest, so that a call which is only quoted or commented out is data.
"""

import re
import shlex

from guardfs.commands.shell.values import UNKNOWN, unescaped

# A string with no end runs to the end of the code, so that no text is scanned twice.
_STRING = (
    "(?s:" + "|".join(rf"{quote}(?:(?!{quote})[^\\]|\\.?)*+(?:{quote})?" for quote in ('"""', "'''", *"\"'`")) + ")"
)
_CALLS = {
    "python": "system|popen|execvp?",
    "node": "exec|execSync|spawn|spawnSync|execFile|execFileSync",
    "perl": "system|exec",
    "ruby": "system|exec|spawn|popen|capture[23]e?",
    "php": "system|exec|shell_exec|passthru|popen",
    "lua": "execute|popen",
    "Rscript": "system",
    "awk": "system",
}
_SUBPROCESS_CALLS = "|run|call|check_call|check_output|Popen|getoutput|getstatusoutput"
_RUNS_BACKTICKS = ("perl", "ruby", "php")
_NEEDS = {"python": ("subprocess", "os"), "node": ("child_process",)}
_ASSIGNMENT = r"""(?<![\w$])(?P<name>\$?\w++)\s*+=\s*+(?=f?["'`\[])"""
_QUOTE_LIKE = r"(?:\bqx|%x)(?:\(([^()]*)\)|\{([^{}]*)\}|/([^/]*)/)"


def shell_calls(language: str, code: str) -> list[str]:
    """The shell text of each call whose command starts with a literal."""
    language = "node" if language == "bun" else language
    if language not in _CALLS or not any(word in code for word in _NEEDS.get(language, ("",))):
        return []
    comment = "//.*" if language == "node" else r"(?<![$\w])#.*"
    names = _CALLS[language] + (_SUBPROCESS_CALLS if language == "python" and "subprocess" in code else "")
    call = rf"(?<!/)\b(?:{names})\b\s*+\(?\s*+(?:args\s*=\s*)?(?:shlex\.split\()?"
    scanner = re.compile(rf"(?P<string>{_STRING})|{comment}|(?P<call>{call})|(?P<quoted>{_QUOTE_LIKE})|{_ASSIGNMENT}")
    texts = []
    assigned: dict[str, int] = {}  # where each variable was last given a literal
    for found in scanner.finditer(code):
        if found["call"]:
            name = re.compile(r"(\$?\w+)\s*[,)]").match(code, found.end())
            texts.append(_command_at(language, code, assigned.get(name[1], found.end()) if name else found.end()))
        elif found["name"]:
            assigned[found["name"]] = found.end()
        elif language in _RUNS_BACKTICKS and found["quoted"]:
            texts.append(found["quoted"].removeprefix("qx").removeprefix("%x")[1:-1])
        elif language in _RUNS_BACKTICKS and found[0].startswith("`"):
            texts.append(_content(found[0]))
        elif language == "awk" and found["string"] and _is_piped(code, found):
            statement = code[max(0, found.start() - 500) : found.start()]
            texts.append(f"echo {shlex.quote(awk_prints(statement))} | {_content(found[0])}")
    return [text for text in texts if text]


def awk_prints(code: str) -> str:
    """The start of each line that an awk program prints, for when that goes on to a shell."""
    starts = re.finditer(r'\bprintf?\s*\(?\s*("(?:[^"\\]|\\.)*+")', code)
    return "".join(_content(found[1]).rstrip("\n").replace("%s", UNKNOWN) + f" {UNKNOWN}\n" for found in starts)


def runs_its_input(code: str) -> bool:
    return bool(re.search(r"\b(?:exec|eval)\b.{0,60}(?:stdin|STDIN|<>|readFileSync\(0|open\(0)", code))


def _content(literal: str) -> str:
    width = 3 if len(literal) >= 6 and literal[:3] in ('"""', "'''") else 1
    return unescaped(literal[width:-width])


def _is_piped(code: str, string: re.Match[str]) -> bool:
    before = code[max(0, string.start() - 8) : string.start()].rstrip()
    reads = re.compile(r"\s*\|\s*getline").match(code, string.end())
    return bool(reads) or (before.endswith("|") and not before.endswith("||"))


def _command_at(language: str, code: str, position: int) -> str:
    """One string is shell text. Several, or a list of them, are a program and its arguments."""
    if language == "perl" and (quoted := re.compile(r"q[qw]?[({/]([^)}/]*)").match(code, position)):
        return quoted[1]
    item = re.compile(rf"\s*+([\[(]?)\s*+(?:[rbf]{{0,2}}({_STRING})|(sys\.executable)|[\w.$]++(?=\s*[,\])]))\s*(,?)")
    words: list[str] = []
    is_list = False
    while found := item.match(code, position):
        if found[1] and len(words) == 1 and language == "python" and not is_list:
            words = []  # `execvp(program, argv)` names the program twice
        is_list = is_list or bool(found[1])
        if not (found[2] or found[3] or is_list):
            break
        words.append(_content(found[2]) if found[2] else "python" if found[3] else UNKNOWN)
        position = found.end()
        if not found[4]:
            break
    if not words:
        return ""
    if (is_list and len(words) > 1) or (len(words) > 1 and language in ("perl", "ruby")):
        return shlex.join(words)
    continues = code[position : position + 1] not in ("", ")", ";", "}", "\n") and code[position - 1] != ","
    return words[0] + (UNKNOWN if continues and words[0].endswith((" ", "/")) else "")
