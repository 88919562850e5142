"""The files that a program's arguments tell it to write."""

import posixpath
import re
from collections.abc import Callable, Sequence

from guardfs.base.terms import Operation
from guardfs.commands.arguments import Arguments
from guardfs.commands.calls import Target
from guardfs.commands.invocation import Invocation, find_arguments
from guardfs.commands.output import temporary_name
from guardfs.commands.programs import base_name, program_name, script_of
from guardfs.commands.shell.values import FOUND

# Programs that change each operand: the operation, the flags with a value, and how many leading operands are no files.
_EACH_OPERAND = {
    "touch": (Operation.WRITE, "-d -r -t --date --reference", 0),
    "mkdir": (Operation.CREATE, "-m --mode", 0),
    "mkfifo": (Operation.CREATE, "-m --mode", 0),
    "tee": (Operation.WRITE, "", 0),
    "sponge": (Operation.WRITE, "", 0),
    "truncate": (Operation.WRITE, "-s -r --size --reference", 0),
    "fallocate": (Operation.WRITE, "-l -o --length --offset", 0),
    "shred": (Operation.WRITE, "-n -s --iterations --size --random-source", 0),
    "dos2unix": (Operation.WRITE, "", 0),
    "unix2dos": (Operation.WRITE, "", 0),
    **dict.fromkeys(("sudoedit", "ed", "ex", "vi", "vim", "nvim", "nano"), (Operation.WRITE, "-u -c -S -p --cmd", 0)),
    "virtualenv": (Operation.CREATE, "-p --python --prompt", 0),
    "venv": (Operation.CREATE, "--prompt", 0),
    "rename": (Operation.RENAME, "", 1),
    "chown": (Operation.METADATA, "--from", 1),
    "chgrp": (Operation.METADATA, "", 1),
    "setfacl": (Operation.METADATA, "-m -x -M -X --modify --remove --set", 0),
    "setfattr": (Operation.METADATA, "-n -v -x", 0),
}
# Programs that write where a flag says.
_OUTPUT_FLAGS = {
    "sort": "-o --output",
    "shuf": "-o --output",
    "iconv": "-o --output",
    "pandoc": "-o --output",
    "gpg": "-o --output",
    "openssl": "-out -keyout",
    "strace": "-o",
    "time": "-o --output",
    "pg_dump": "-f --file",
    "mysqldump": "-r --result-file",
    "go": "-o",
    **dict.fromkeys(("gcc", "g++", "cc", "c++", "clang", "clang++", "rustc", "ld"), "-o"),
}
_COMPRESSORS = ("gzip", "gunzip", "bzip2", "bunzip2", "xz", "unxz", "zstd", "unzstd")
_GIT_CHANGES = ("add", "commit", "checkout", "switch", "pull", "merge", "rebase", "reset", "restore", "rm", "mv")
_CURL_VALUED = (
    "-o -D -c -H -d -X -u -A -e -F -T -b -m -w -x -K -r -C -E --output --output-dir --dump-header --cookie-jar"
)
_WGET_VALUED = "-O -P -o -a -i -U -t -T -e --output-document --directory-prefix --output-file --append-output"
SED_VALUED = "-e -f -l --expression --file --line-length"
AWK_VALUED = "-F -v -f -i -e --include --file --source --assign --field-separator"
COPY_VALUED = {
    "install": "-t -S -m -o -g --target-directory --suffix --mode --owner --group",
    "rsync": "-e -f -T --rsh --exclude --include --filter --exclude-from --include-from --files-from --chmod --chown",
    "scp": "-i -P -o -F -J -l -c -S",
    **dict.fromkeys(("cp", "mv", "ln", "link"), "-t -S --target-directory --suffix"),
}


def writes(argv: Sequence[str]) -> list[Target]:
    program, words = program_name(argv[0]), argv[1:]
    if "--help" in words:
        return []
    if program in _EACH_OPERAND:
        operation, valued, skipped = _EACH_OPERAND[program]
        arguments = Arguments(words, valued.split())
        paths = arguments.operands[0 if arguments.has("--reference") else skipped :]
        return [Target(path, operation) for path in paths]
    if program in _OUTPUT_FLAGS:
        flags = _OUTPUT_FLAGS[program].split()
        arguments = Arguments(words, flags, in_order=program in ("time", "strace"), clusters=program in ("sort", "gpg"))
        return _files(arguments.values(*flags))
    return _SPECIAL[program](program, words) if program in _SPECIAL else []


def describes(program: str) -> bool:
    return program in _EACH_OPERAND or program in _OUTPUT_FLAGS or program in _SPECIAL


def _files(paths: Sequence[str]) -> list[Target]:
    return [Target(path) for path in paths if path != "-"]


def _into(folder: str) -> Target:
    return Target(f"{folder}/{FOUND}")


def _remove(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words)
    beneath = program not in ("rm", "rmdir", "unlink") or arguments.has_any(("-r", "-R", "--recursive"), True)
    return [Target(path, Operation.DELETE, beneath, follows=False) for path in arguments.operands]


def _chmod(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words)
    mode_is_a_flag = arguments.has("--reference") or (program == "chmod" and arguments.has("-r", "-w", "-x"))
    paths = arguments.operands[0 if mode_is_a_flag or (program == "chattr" and arguments.has("-i", "-a")) else 1 :]
    return [Target(path, Operation.METADATA) for path in paths]


def sources_and_destination(program: str, words: Sequence[str]) -> tuple[Arguments, list[str], str | None]:
    arguments = Arguments(words, COPY_VALUED[program].split())
    operands = arguments.operands
    folder = next((value for name, value in arguments.options if name == "-t" or name.startswith("--targ")), None)
    if folder:
        return arguments, operands, folder + "/"
    if len(operands) == 1 and program == "ln":
        return arguments, operands, "./"
    return (arguments, operands[:-1], operands[-1]) if len(operands) > 1 else (arguments, operands, None)


def is_remote(path: str) -> bool:
    return ":" in path.partition("/")[0]


def _copy(program: str, words: Sequence[str]) -> list[Target]:
    arguments, sources, destination = sources_and_destination(program, words)
    if program == "install" and arguments.has("-d", "--directory"):
        return [Target(path, Operation.CREATE) for path in arguments.operands]
    if destination is None or (program == "rsync" and arguments.has("-n", "--dry-run", "--list-only")):
        return []
    is_exact = program != "rsync" and arguments.has("-T", "--no-target-directory")
    names = () if is_exact else tuple(base_name(source.rstrip("/")) for source in sources)
    operation = {"mv": Operation.RENAME, "ln": Operation.LINK, "link": Operation.LINK}.get(program, Operation.WRITE)
    targets = []
    if not (program in ("rsync", "scp") and is_remote(destination)):
        targets.append(Target(destination, operation, names=names, follows=program in ("cp", "scp")))
    if program == "mv" or arguments.has("--remove-source-files"):
        targets += [
            Target(source, Operation.RENAME, True, follows=False) for source in sources if not is_remote(source)
        ]
    elif operation is Operation.LINK and not arguments.has("-s", "--symbolic"):
        targets += [Target(source, Operation.LINK, follows=False) for source in sources]
    return targets


def _sed(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, SED_VALUED.split(), attached=("-i",))
    operands = [operand for operand in arguments.operands if operand]
    skipped = 0 if arguments.has("-e", "-f", "--expression", "--file") else 1
    scripts = [script for script in arguments.values("-e", "--expression") + operands[:skipped] if "w " in script]
    saved = [path for script in scripts for path in re.findall(r"(?m)(?:^|[/;\d$])[gp]*w +([~./][^;\s]*)$", script)]
    return _files(saved + (operands[skipped:] if arguments.has_any(("-i", "--in-place"), abbreviated=True) else []))


def _awk(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, AWK_VALUED.split())
    skipped = 0 if arguments.has("-f", "--file") else 1
    code = "".join(arguments.operands[:skipped])
    redirected = re.findall(r'\bprintf?\b(?:[^;{}">]|"[^"]*"){0,200}+>>?\s*"([^"]+)"', code) if ">" in code else []
    edited = arguments.operands[skipped:] if "inplace" in arguments.values("-i", "--include") else []
    return _files([*redirected, *edited])


def _in_place_script(program: str, words: Sequence[str]) -> list[Target]:
    script = script_of(program, words)
    if not script or not script.arguments.has("-i"):
        return []
    return _files(script.arguments.operands[1 if script.code is None else 0 :])


def _tar(program: str, words: Sequence[str]) -> list[Target]:
    arguments = tar_arguments(words)
    if arguments.has("-x", "--extract", "--get"):
        return [] if arguments.has("-O", "--to-stdout") else [_into(arguments.value("-C", "--directory") or ".")]
    creates = arguments.has("-c", "-r", "-u", "--create", "--append", "--update", "--delete")
    return _files(arguments.values("-f", "--file")) if creates else []


def tar_arguments(words: Sequence[str]) -> Arguments:
    valued = ("-f", "-C", "-T", "-X", "-I", "--file", "--directory", "--exclude")
    if words and not words[0].startswith("-"):  # `tar czf out.tgz`: the values follow in the letters' order
        rest = iter(words[1:])
        flags = [f"-{letter}{next(rest, '') if f'-{letter}' in valued else ''}" for letter in words[0]]
        words = [*flags, *rest]
    return Arguments(words, valued)


def _unzip(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, ("-d", "-P"))
    return [] if arguments.has("-l", "-t", "-p", "-v", "-Z", "-c") else [_into(arguments.value("-d") or ".")]


def _compress(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, ("-S", "-o", "-T"))
    if arguments.has("-c", "-l", "-t", "--stdout", "--to-stdout", "--list", "--test"):
        return []
    return _files(arguments.values("-o") or arguments.operands)


def _download(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, (_CURL_VALUED if program == "curl" else _WGET_VALUED).split())
    names = [base_name(url.partition("?")[0]) or "index.html" for url in arguments.operands if "/" in url]
    if program == "curl":
        folder = arguments.value("--output-dir") or ""
        saved = arguments.values("-o", "--output") + (names if arguments.has("-O", "--remote-name") else [])
        logs = arguments.values("-D", "-c", "--dump-header", "--cookie-jar")
    else:
        documents = arguments.values("-O", "--output-document")
        folder = "" if documents else arguments.value("-P", "--directory-prefix") or ""
        saved = documents or ([] if arguments.has("--spider") else names)
        logs = arguments.values("-o", "-a", "--output-file", "--append-output")
    return _files([posixpath.join(folder, name) for name in saved if name != "-"] + logs)


def _find(program: str, words: Sequence[str]) -> list[Target]:
    arguments = find_arguments(words)[0]
    roots = arguments.operands if arguments.has("-delete") else []
    deleted = [Target(f"{root}/{FOUND}", Operation.DELETE) for root in roots]
    return deleted + _files(arguments.values("-fprint", "-fprint0", "-fprintf", "-fls"))


def _git(program: str, words: Sequence[str]) -> list[Target]:
    invocation = Invocation(["git", *words])
    arguments, (subcommand, *operands) = invocation.arguments, invocation.words or [""]
    targets = []
    if subcommand == "clone" and operands:
        name = operands[1] if len(operands) > 1 else base_name(operands[0].rstrip("/")).removesuffix(".git")
        targets = [Target(name, Operation.CREATE)]
    elif subcommand == "init":
        targets = [Target(operands[0], Operation.CREATE) if operands else _into(".")]
    elif subcommand in ("archive", "diff", "format-patch"):
        targets = _files(arguments.values("-o", "--output", "--output-directory"))
    elif subcommand == "config":
        targets = _git_config(arguments)
    elif subcommand in _GIT_CHANGES:
        targets = [_into(".")]
    folder = posixpath.join("", *invocation.globals.values("-C"))
    return [each if each.in_home else each._replace(path=posixpath.join(folder, each.path)) for each in targets]


def _git_config(arguments: Arguments) -> list[Target]:
    operands = arguments.operands
    reads = arguments.has("--get", "--get-all", "--get-regexp", "-l", "--list") or operands[:1] in (["get"], ["list"])
    changes = len(operands) > 1 or arguments.has("--unset", "--unset-all", "--remove-section", "-e", "--edit")
    if reads or not changes:
        return []
    if arguments.has("--global", "--system"):
        return [Target(".gitconfig", in_home=True) if arguments.has("--global") else Target("/etc/gitconfig")]
    key = "".join(operands[1:2] if operands[:1] == ["set"] else operands[:1]).lower()
    runs_code = key.startswith(("core.hookspath", "core.fsmonitor", "core.sshcommand", "alias.", "include", "filter."))
    return _files(arguments.values("-f", "--file") or ([".git/config"] if runs_code else []))


def _patch(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, ("-p", "-i", "-o", "-d", "-r", "--input", "--output", "--directory"))
    folder = arguments.value("-d", "--directory") or "."
    named = arguments.values("-o", "--output") or arguments.operands
    if arguments.has("--dry-run"):
        return []
    return [Target(posixpath.join(folder, named[0])) if named else _into(folder)]


def _uv(program: str, words: Sequence[str]) -> list[Target]:
    subcommand, *operands = Invocation(["uv", *words]).words or [""]
    return [Target(path, Operation.CREATE) for path in operands[:1] if subcommand in ("venv", "init")]


def _container_archive(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, ("-o", "--output"))
    saves = not {"save", "export"}.isdisjoint(arguments.operands[:2])
    return _files(arguments.values("-o", "--output") if saves else [])


def _seven_zip(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, attached=("-o", "-p", "-t", "-m", "-x", "-i", "-s"))
    if arguments.operands[:1] in (["x"], ["e"]):
        return [_into(arguments.value("-o") or ".")]
    return _files(arguments.operands[1:2] if arguments.operands[:1] in (["a"], ["u"], ["d"]) else [])


def _ssh_keygen(program: str, words: Sequence[str]) -> list[Target]:
    arguments = Arguments(words, ("-f", "-t", "-b", "-C", "-N", "-F", "-R", "-E"))
    return [] if arguments.has("-l", "-y", "-F", "-e", "-L", "-Y") else _files(arguments.values("-f"))


_SPECIAL: dict[str, Callable[[str, Sequence[str]], list[Target]]] = {
    **dict.fromkeys(("rm", "rmdir", "unlink", "rimraf", "trash", "trash-put"), _remove),
    **dict.fromkeys(COPY_VALUED, _copy),
    **dict.fromkeys(_COMPRESSORS, _compress),
    **dict.fromkeys(("chmod", "chattr"), _chmod),
    **dict.fromkeys(("perl", "ruby"), _in_place_script),
    **dict.fromkeys(("curl", "wget"), _download),
    "dd": lambda _, words: _files([word[3:] for word in words if word.startswith("of=")]),
    "zip": lambda _, words: _files(Arguments(words, ("-P", "-b")).operands[:1]),
    "mknod": lambda _, words: _files(Arguments(words, ("-m",)).operands[:1]),
    "uniq": lambda _, words: _files(Arguments(words, ("-f", "-s", "-w")).operands[1:2]),
    "split": lambda _, words: _files(Arguments(words, ("-a", "-b", "-C", "-l", "-n", "-t")).operands[1:2]),
    "yq": lambda _, words: _files(words[-1:] if Arguments(words).has("-i", "--inplace") else []),
    "ddrescue": lambda _, words: _files(Arguments(words, ("-b", "-c", "-i", "-o", "-r", "-s")).operands[1:]),
    "bmaptool": lambda _, words: _files(words[-1:] if "copy" in words else []),
    "ffmpeg": lambda _, words: _files(words[-1:] if "-i" in words[:-2] else []),
    "sed": _sed,
    "awk": _awk,
    "tar": _tar,
    "unzip": _unzip,
    "find": _find,
    "git": _git,
    "patch": _patch,
    "mktemp": lambda _, words: [Target(temporary_name(words), Operation.CREATE)],
    **dict.fromkeys(("docker", "podman"), _container_archive),
    "uv": _uv,
    "7z": _seven_zip,
    "ssh-keygen": _ssh_keygen,
}
