"""Which program an argument list really starts, whatever its folder, version or launcher."""

from collections.abc import Sequence
from typing import NamedTuple

from guardfs.commands.arguments import Arguments
from guardfs.commands.shell.values import UNKNOWN

SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "fish", "csh", "tcsh", "rbash", "yash"))
# Names that mean the program wherever a command could start.
WELL_KNOWN = frozenset(
    {"rm", "git", "find", "chmod", "psql", "mysql", "sqlite3", "redis-cli", "docker", "kubectl", "terraform"}
    | {"npm", "npx", "pnpm", "yarn", "bun", "pip", "pipx", "uv", "poetry", "conda", "cargo", "go", "gem", "bundle"}
    | {"composer", "apt", "apt-get", "dnf", "yum", "apk", "pacman", "brew"}
)
# Programs that can download a package and run it.
PACKAGE_RUNNERS = frozenset(
    ("npx", "pnpx", "bunx", "npm", "pnpm", "yarn", "bun", "uvx", "uv", "pipx", "go", "deno", "gem", "pixi")
)

_VERSIONED = frozenset(("python", "pypy", "pip", "perl", "ruby", "php", "gem", "bundle", "lua", "node", "dnf", "ksh"))
_ALIASES = {
    "pypy": "python",
    "py": "python",
    "nodejs": "node",
    "yarnpkg": "yarn",
    "bundler": "bundle",
    "composer.phar": "composer",
    "gawk": "awk",
    "mawk": "awk",
    "nawk": "awk",
    "hub": "git",
    "bfs": "find",
    "dcfldd": "dd",
    "cnpm": "npm",
    **{f"g{name}": name for name in ("sed", "rm", "cp", "mv", "find", "xargs", "timeout", "chmod", "tar")},
    "fdfind": "fd",
    "env_parallel": "parallel",
    # The package that npx is given, for the program in it.
    **{f"{name}-cli": name for name in ("netlify", "eas", "heroku")},
    "firebase-tools": "firebase",
    "aws-cdk": "cdk",
    "manage.py": "django-admin",
}
# Script files and modules that are a program under another name.
_SCRIPTS = {
    "npm-cli.js": "npm",
    "npx-cli.js": "npx",
    "yarn.js": "yarn",
    "yarn.cjs": "yarn",
    "pnpm.js": "pnpm",
    "pnpm.cjs": "pnpm",
    "pnpm.mjs": "pnpm",
    "corepack.js": "corepack",
    "__pip-runner__.py": "pip",
    "pip.pyz": "pip",
    "manage.py": "manage.py",
    "setup.py": "setup.py",
    "get-pip.py": "get-pip.py",
    "composer.phar": "composer",
}
_MODULES = {"django": "django-admin", "pip.__main__": "pip", "pip._internal": "pip", "awscli": "aws"}


# For each: the flags that give code, other flags with a value, and those whose value can only be joined on.
INTERPRETERS = {
    "python": ("-c", "-m -W -X --check-hash-based-pycs", ""),
    "node": ("-e -p -pe --eval --print", "-r --require --import --loader --input-type -C --conditions", ""),
    "perl": ("-e -E", "-I", "-i -M -m -F -x -C -D"),
    "ruby": ("-e", "-I -r -C -E", "-i -F -x -W"),
    "php": ("-r", "-d -c -S -t", ""),
    "lua": ("-e", "-l", ""),
    "Rscript": ("-e", "", ""),
}


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def program_name(path: str) -> str:
    """`/usr/bin/python3.12` is `python`, and `mkfs.ext4` is `mkfs`."""
    name = base_name(path).removesuffix(".exe")
    if (stem := name.removesuffix("t").rstrip("0123456789.-")) in _VERSIONED:
        name = stem
    return "mkfs" if name.startswith("mkfs.") else _ALIASES.get(name, name)


class Interpreted(NamedTuple):
    """What an interpreter was told to run."""

    arguments: Arguments
    code: str | None
    module: str | None


def script_of(program: str, words: Sequence[str]) -> Interpreted | None:
    if program not in INTERPRETERS:
        return None
    code_flags, valued, attached = map(str.split, INTERPRETERS[program])
    arguments = Arguments(
        words,
        code_flags + valued,
        attached=attached,
        in_order=True,
        last=("-c", "-m") if program == "python" else (),
    )
    code = arguments.values(*code_flags)
    return Interpreted(
        arguments, "\n".join(code) if code else None, arguments.value("-m") if program == "python" else None
    )


def launched(argv: Sequence[str]) -> list[str] | None:
    """The program that runs inside this same process: `pip install x` for `python -m pip install x`."""
    program = program_name(argv[0])
    if program.startswith("git-"):
        return ["git", program.removeprefix("git-"), *argv[1:]]
    script = script_of(program, argv[1:])
    if not script or script.code is not None:
        return None
    operands = script.arguments.operands
    if script.module:
        return [_MODULES.get(script.module, script.module), *operands]
    name = _script_name(operands[0]) if operands else None
    return [name, *operands[1:]] if name else None


def _script_name(path: str) -> str | None:
    name = base_name(path)
    if name in _SCRIPTS:
        return path.removesuffix(name) + _SCRIPTS[name]
    if name.startswith("yarn-") and name.endswith((".cjs", ".js")):
        return "yarn"
    if "." not in program_name(name) and name != "-":
        return path
    _, inside_package, rest = path.rpartition("node_modules/")
    return rest.partition("/")[0] if inside_package and not rest.startswith(("@", ".")) else None


def is_shell_script(text: str) -> bool:
    if not text.startswith("#!"):
        return text != UNKNOWN
    return any(base_name(word) in SHELLS for word in text.partition("\n")[0].split())
