"""Programs that start another command: what each would start."""

import re
from collections.abc import Callable, Sequence

from guardfs.commands.arguments import Arguments
from guardfs.commands.invocation import Invocation, find_arguments
from guardfs.commands.programs import PACKAGE_RUNNERS, SHELLS, program_name
from guardfs.commands.shell.syntax import MAX_CHARACTERS, LimitError
from guardfs.commands.shell.values import EVERY, FOUND, UNKNOWN, as_line
from guardfs.commands.wrapper_table import WRAPPERS, Wrapper

_MAX_ITEMS = 32


class Inner:
    """A command as `argv`, or as shell `text`. A `remote` one runs on another machine or in a container."""

    def __init__(
        self, argv: Sequence[str] = (), text: str | None = None, folder: str | None = None, remote: bool = False
    ) -> None:
        self.argv, self.text, self.folder, self.remote = argv, text, folder, remote


_WITH_SUBCOMMANDS = frozenset(name.partition(" ")[0] for name in WRAPPERS if " " in name)
# These run a package's program by its bare name too: `pnpm prisma migrate reset`.
_BARE_RUNNERS = ("pnpm", "yarn", "bun")
_PACKAGE_PROGRAMS = (
    " prisma supabase rimraf sequelize sequelize-cli knex typeorm drizzle-kit cdk wrangler firebase vercel expo ng ncu "
    "mikro-orm netlify sst serverless sls cdktf lerna changeset semantic-release release-it vsce ovsx convex eas "
    "del-cli "
)


def inner_commands(argv: Sequence[str], stdin: str) -> list[Inner]:
    program = program_name(argv[0])
    if program in _SPECIAL:
        return _SPECIAL[program](argv[1:], stdin)
    if program in WRAPPERS:
        return _unwrap(program, WRAPPERS[program], argv[1:])
    if program not in _WITH_SUBCOMMANDS:
        return []
    invocation = Invocation(argv)
    words = invocation.words
    if program == "git" and (aliased := _git_alias(invocation)):
        return aliased
    for length in range(min(len(words), 2), 0, -1):
        if wrapper := WRAPPERS.get(" ".join([program, *words[:length]])):
            return _unwrap(program, wrapper, argv[argv.index(words[length - 1], 1) + 1 :])
    name = "".join(words[1:2] if words[:1] == ["run"] else words[:1])
    if program in _BARE_RUNNERS and f" {name} " in _PACKAGE_PROGRAMS:
        return [Inner(argv[argv.index(name, 1) :])]
    return []


def _unwrap(program: str, wrapper: Wrapper, words: Sequence[str]) -> list[Inner]:
    text_flags, folder_flags = wrapper.text_flags.split(), wrapper.folder_flags.split()
    valued = wrapper.valued.split() + text_flags + folder_flags
    arguments = Arguments(words, valued, in_order=True)
    for _ in range(wrapper.own_operands):
        if not arguments.operands:
            break
        after = Arguments(arguments.operands[1:], valued, in_order=True)
        after.options[:0] = arguments.options
        arguments = after
    if arguments.has(*wrapper.idle_flags.split()):
        return []
    command, folder = arguments.operands, arguments.value(*folder_flags)
    texts = arguments.values(*text_flags)
    if program in ("hyperfine", "concurrently"):
        texts += command
    elif wrapper.joins and command and not (program == "watch" and arguments.has("-x", "--exec")):
        texts.append(" ".join("\n" if program == "tmux" and word in ("Enter", "C-m") else word for word in command))
    elif program == "ssh":
        return [Inner(["sh"], remote=True)]
    if texts:
        return [Inner(text=text, folder=folder, remote=wrapper.remote) for text in texts]
    if program == "uv" and arguments.has("-m", "--module"):
        command = ["python", "-m", *command]
    elif program == "uv" and command and (command[0] == "-" or command[0].endswith(".py")):
        command = ["python", *command]
    elif program == "mise" and "--" in command:
        command = command[command.index("--") + 1 :]
    elif (program in PACKAGE_RUNNERS or program == "corepack") and command:
        command = [command[0][:1] + command[0][1:].partition("@")[0], *command[1:]]
    elif not command and (program == "su" or (program == "sudo" and arguments.has("-s", "-i"))):
        command = ["sh"]
    return [Inner(command, folder=folder, remote=wrapper.remote)] if command else []


def _git_alias(invocation: Invocation) -> list[Inner]:
    """An alias that `-c` defines on the spot."""
    name, *rest = invocation.globals.operands or [""]
    for setting in invocation.globals.values("-c"):
        key, _, value = setting.partition("=")
        if key == f"alias.{name}":
            return [Inner(text=f"{value[1:] if value.startswith('!') else 'git ' + value} {as_line(rest)}")]
    return []


def _env(words: Sequence[str], stdin: str) -> list[Inner]:
    words = ["-i" if word == "-" and not number else word for number, word in enumerate(words)]
    split = ("-S", "--split-string")
    arguments = Arguments(words, ("-u", "-C", "--unset", "--chdir", *split), in_order=True, last=split)
    if (text := arguments.value(*split)) is not None:
        return [Inner(text=f"env {text} {as_line(arguments.operands)}")]
    return _unwrap("env", WRAPPERS["env"], words)


def _filled(command: Sequence[str], placeholder: str, item: str) -> list[str]:
    if sum(word.count(placeholder) for word in command) * len(item) > MAX_CHARACTERS:
        raise LimitError
    return [word.replace(placeholder, item) for word in command]


def _sample(items: list[str]) -> list[str]:
    return items if 0 < len(items) <= _MAX_ITEMS else [*items[:_MAX_ITEMS], UNKNOWN]


def _xargs(words: Sequence[str], stdin: str) -> list[Inner]:
    valued = "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars --process-slot-var"
    arguments = Arguments(words, valued.split(), attached=("-i", "-e", "-l"), in_order=True)
    command = arguments.operands
    if not command:
        return []
    stdin = UNKNOWN if arguments.has("-a", "--arg-file") else stdin
    lines = [line for line in stdin.replace("\0", "\n").split("\n") if line]
    if arguments.has("-I", "-i", "--replace"):
        placeholder = arguments.value("-I", "-i", "--replace") or "{}"
        return [Inner(_filled(command, placeholder, line)) for line in _sample(lines)]
    items = lines if arguments.has("-0", "--null", "-d", "--delimiter") else _unquoted(stdin)
    if program_name(command[0]) in SHELLS and command[-1].startswith("-") and command[-1].endswith("c"):
        # The input is the shell's script. Quoted or not, it is meant as one.
        return [Inner([*command, script]) for script in _sample(list(dict.fromkeys([*items[:1], *lines])))]
    if arguments.has("-L", "-l", "--max-lines") and 1 < len(lines) <= _MAX_ITEMS:
        return [Inner([*command, *_unquoted(line)]) for line in lines]
    return [Inner([*command, *(items or [UNKNOWN])])]


def _unquoted(text: str) -> list[str]:
    """The words of xargs's input, which takes quotes as a shell does."""
    if '"' not in text and "'" not in text:
        return text.split()
    return [found[1] or found[2] or found[3] or "" for found in re.finditer(r"""'([^']*)'|"([^"]*)"|(\S+)""", text)]


def _parallel(words: Sequence[str], stdin: str) -> list[Inner]:
    valued = (
        "-j -P -n -N -I -a -S -L -C -d -E --jobs --max-args --max-procs --joblog --results --timeout --delay --halt "
        "--colsep --arg-file --sshlogin --retries --workdir --wd --tagstring --env --tmpdir --delimiter --block --id"
    )
    arguments = Arguments(words, valued.split(), in_order=True)
    if arguments.has("--dry-run", "--dryrun"):
        return []
    placeholder = re.escape(arguments.value("-I") or "{}") + r"|\{\d*(?:\.|//?|/\.)?\}"
    operands = [re.sub(placeholder, "{}", word) for word in arguments.operands]
    end = next((number for number, word in enumerate(operands) if word.startswith(":::")), len(operands))
    items = _sample([word for word in operands[end:] if not word.startswith(":::")] or stdin.splitlines())
    template = " ".join(operands[:end])
    if not template:
        return [Inner(text=item) for item in items]
    command = operands[:end] if "{}" in template else [*operands[:end], "{}"]
    joined = [Inner(text=_filled([" ".join(command)], "{}", as_line([item]))[0]) for item in items]
    if " " in command[0] or not any(" " in word for word in command):
        return joined
    # Without -q, parallel drops the quotes of `sh -c 'a b'`. What was meant is judged, and so is what would run.
    quoted = [Inner(_filled(command, "{}", item)) for item in items]
    return quoted if arguments.has("-q", "--quote") else quoted + joined


def _find(words: Sequence[str], stdin: str) -> list[Inner]:
    arguments, commands = find_arguments(words)
    if not commands:
        return []
    from guardfs.commands.listings import finds_widely

    def mark(command: list[str]) -> str:
        # A rule on find itself covers a plain `-exec rm`, so that the gate asks once.
        return EVERY if program_name(command[0]) not in ("rm", "unlink") and finds_widely(arguments) else FOUND

    return [
        Inner(_filled(command, "{}", f"./{mark(command)}"), folder=root)
        if action.endswith("dir")
        else Inner(_filled(command, "{}", f"{root.rstrip('/')}/{mark(command)}"))
        for action, command in commands
        for root in _sample(arguments.operands)
        if command
    ]


def _fd(words: Sequence[str], stdin: str) -> list[Inner]:
    flags = ("-x", "-X", "--exec", "--exec-batch")
    start = next((number + 1 for number, word in enumerate(words) if word in flags), len(words))
    command = [word for word in words[start:] if word != ";"]
    if not command:
        return []
    from guardfs.commands.disposable import is_work_file

    search = Arguments(words[: start - 1], ("-t", "--type", "-e", "--extension", "-E", "--exclude", "-d"))
    endings = search.values("-e", "--extension")
    is_wide = search.operands[:1] in ([], ["."], [""]) and all(is_work_file(f".{each}") for each in endings)
    found = f"{''.join(search.operands[1:2]) or '.'}/{EVERY}" if is_wide else UNKNOWN
    return [Inner(_filled(command, "{}", found) if "{}" in "".join(command) else [*command, found])]


def _after(*markers: str) -> Callable[[Sequence[str], str], list[Inner]]:
    """For a program whose command follows a marker."""

    def inner(words: Sequence[str], stdin: str) -> list[Inner]:
        start = next((number + 1 for number, word in enumerate(words) if word in markers), len(words))
        return [Inner(words[start:])] if words[start:] else []

    return inner


def _pipx(words: Sequence[str], stdin: str) -> list[Inner]:
    if words and words[0] == "runpip":
        return [Inner(["pip", *words[2:]])]
    return _unwrap("pipx", Wrapper("--spec --python"), words[1:]) if words and words[0] == "run" else []


_SPECIAL: dict[str, Callable[[Sequence[str], str], list[Inner]]] = {
    "env": _env,
    "xargs": _xargs,
    **dict.fromkeys(("parallel", "sem", "rush"), _parallel),
    "find": _find,
    "fd": _fd,
    "pipx": _pipx,
    "gdb": _after("--args"),
    "nix": _after("-c", "--command"),
    **dict.fromkeys(("bwrap", "guardfs", "aws-vault", "infisical", "dotenvx", "bws", "teller"), _after("--")),
    **dict.fromkeys(("at", "batch"), lambda _, stdin: [Inner(text=stdin)]),
}
