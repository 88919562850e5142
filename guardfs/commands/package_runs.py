"""Tells which packages a command downloads in order to run them, as `uvx ruff` and `npx -y cowsay` do.

Where there is no `package.json`, only the exec gate asks about a plain `npx NAME`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from guardfs.commands.arguments import Arguments
from guardfs.commands.invocation import Invocation
from guardfs.commands.programs import program_name
from guardfs.commands.wrapper_table import WRAPPERS

_NPM_RUNNERS = ("npx", "bunx", "npm exec", "npm x", "bun x")
_INITIALIZERS = ("npm init", "npm create", "pnpm create", "yarn create", "bun create")
# For each runner, its ecosystem and the flags that name a package in place of its first operand.
_RUNNERS = {
    **dict.fromkeys((*_NPM_RUNNERS, "pnpx", "pnpm dlx", "yarn dlx"), ("npm", "-p --package")),
    **dict.fromkeys(_INITIALIZERS, ("npm", "")),
    **dict.fromkeys(("uvx", "uv tool run"), ("python", "--from")),
    "uv run": ("python", ""),
    "pipx run": ("python", "--spec"),
    "go run": ("go", ""),
    "deno run": ("deno", ""),
    "deno x": ("deno", ""),
    "gem exec": ("gem", "-g --gem"),
    "pixi exec": ("conda", "-s --spec"),
}
_OTHER_VALUED = "--spec --python --index-url --pip-args --with -g --gem -s -c --channel --config -tags -ldflags -C"
_SOURCE_FLAGS = "--registry --index --index-url --default-index --extra-index-url -i --find-links -f --pip-args"
_NO_DOWNLOAD_FLAGS = ("--no", "--no-install", "--offline", "--cached-only", "--help", "-h")


class Package(NamedTuple):
    ecosystem: str
    spec: str  # as written, such as `ruff@0.6`
    source: str = ""  # a registry that the command names
    prefers_installed: bool = False  # The runner looks in node_modules first.
    expects_download: bool = False  # as `npx --yes` does

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.ecosystem, self.spec, self.source

    @property
    def name(self) -> str:
        found = re.match(r"@?[\w./-]*", self.spec)
        name = found[0] if found else ""
        return re.sub(r"[-_.]+", "-", name).lower() if self.ecosystem == "python" else name

    @property
    def version(self) -> str:
        """All that follows the name and its extras. That may also be a URL, or another package's name."""
        return re.sub(r"^@?[\w./-]*(?:\[[^\]]*\])?\s*(?:@|==)?", "", self.spec)


def packages_run(argv: Sequence[str]) -> list[Package]:
    """Leaves out what lies on this machine, such as `.` in `uvx --from . tool`."""
    runner, words = _runner(argv)
    if not runner:
        return []
    ecosystem, naming_flags = _RUNNERS[runner]
    wrapper = WRAPPERS.get(runner) or WRAPPERS.get("npx" if ecosystem == "npm" else "")
    valued = f"{wrapper.valued} {wrapper.text_flags} {wrapper.folder_flags}" if wrapper else _OTHER_VALUED
    arguments = Arguments(words, valued.split(), in_order=True, clusters=ecosystem != "go")
    if arguments.has(*_NO_DOWNLOAD_FLAGS):
        return []
    specs = arguments.values(*naming_flags.split()) or arguments.operands[:1]
    if runner == "uv run":
        specs = [spec for spec in specs if spec.startswith(("http:", "https:"))]
    elif ecosystem == "go":
        specs = [spec for spec in specs if "@" in spec]  # With no version, it comes from the project's go.mod.
    elif runner == "deno run":
        specs = [spec for spec in specs if spec.startswith(("npm:", "jsr:", "http:", "https:"))]
    if ecosystem == "python":
        specs += [spec for value in arguments.values("-w", "--with") for spec in re.split(r",(?=\s*[A-Za-z])", value)]
    specs = [spec for spec in specs if spec and not spec.startswith((".", "/", "file:"))]
    if runner in _INITIALIZERS:
        specs = [_initializer(spec) for spec in specs]
    source = arguments.value(*_SOURCE_FLAGS.split()) or ""
    return [Package(ecosystem, spec, source, runner in _NPM_RUNNERS, arguments.has("-y", "--yes")) for spec in specs]


def _runner(argv: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The runner's name, and the arguments without the words of that name."""
    program = program_name(argv[0])
    if program in _RUNNERS:
        return program, argv[1:]
    words = Invocation(argv).words
    for length in range(min(len(words), 2), 0, -1):
        if (name := " ".join([program, *words[:length]])) in _RUNNERS:
            # `npm --package a exec b` and `npm exec --package a b` are the same.
            options = argv[1 : argv.index(words[0], 1)] if program in ("npm", "pnpm") else []
            before = Arguments(options, ("--package", "--registry")).options
            kept = [f"{flag}={value}" if value else flag for flag, value in before if flag.startswith(("--", "-y"))]
            return name, [*kept, *argv[argv.index(words[length - 1], 1) + 1 :]]
    return "", ()


def _initializer(spec: str) -> str:
    """`npm create vite` runs the package `create-vite`, and `npm create @a/b` runs `@a/create-b`."""
    if not spec.startswith("@"):
        return f"create-{spec}"
    return spec.replace("/", "/create-", 1) if "/" in spec else re.sub(r"^@[^@]*", r"\g<0>/create", spec)
