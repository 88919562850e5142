"""Finds a tool's registries in the person's settings, by the table in policy/registries.toml."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from guardfs.base import places
from guardfs.base.errors import SetupError
from guardfs.base.files import HOST
from guardfs.base.hosts import Destination, destination_of_url
from guardfs.base.paths import is_within_any
from guardfs.base.programs import find_program, run_program, trusted_path
from guardfs.core.approval.programs import is_out_of_reach
from guardfs.core.known_hosts.provenance import exposed_paths
from guardfs.core.policy.anchoring import XDG_DEFAULTS
from guardfs.core.policy.rules import Table
from guardfs.core.policy.verdicts import Policy

_MAX_BYTES = 64 << 20  # cargo's default is read from its program
_COMMAND_SECONDS = 10
_SANDBOX = (
    *("--unshare-all", "--die-with-parent", "--new-session", "--ro-bind", "/", "/"),
    *("--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--"),
)
_URL = r"https?://[\w\[][^\s\"',|()<>]*"
_COMMENT = r"(?ms)<!--.*?(?:-->|\Z)|^[ \t]*(?:#|;|//)[^\n]*"


@cache
def tools() -> dict[str, Table]:
    import tomllib

    with open(os.path.join(places.shipped("policy"), "registries.toml"), "rb") as file:
        return dict(tomllib.load(file)["tool"])


def sources_of(tool: str) -> list[Table]:
    return [source for name in (tool, *tools()[tool].get("also", ())) for source in tools()[name]["source"]]


def settings_globs(tool: str, home: str) -> list[str]:
    """Where the person's settings for a tool may lie."""
    return [path for source in sources_of(tool) for text in source.get("files", ()) for path in expanded(text, home)]


def expanded(text: str, home: str) -> list[str]:
    """The globs for a path that may start with `~` or a variable."""
    head, slash, rest = text.partition("/")
    if not head.startswith("$"):
        return [glob.escape(home) + slash + rest if head == "~" else text]
    bases = [os.environ.get(head[1:], ""), *([f"{home}/{XDG_DEFAULTS[head[1:]]}"] if head[1:] in XDG_DEFAULTS else ())]
    return [glob.escape(base) + slash + rest for base in bases if os.path.isabs(base) and base != os.devnull]


class Settings:
    """The person's own variables, files and programs: those that no sandbox could have written. Its methods block."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self.home = policy, policy.home
        self._exposed = [*exposed_paths(), *policy.writable, *policy.private]

    def registries(self, tool: str, wanted: Destination | None = None) -> tuple[list[str], bool]:
        """The URLs, and whether all the settings could be used. It stops at `wanted`, since commands are slow."""
        files = [path for pattern in settings_globs(tool, self.home) for path in glob.glob(pattern)]
        is_whole = all(map(self.is_persons, files))
        environment = self._environment(tool) if is_whole else {}
        urls, read = list[str](), ""
        for source in sources_of(tool):
            if wanted and wanted in map(destination_of_url, urls):
                break
            if "unless" not in source or not re.search(source["unless"], read):
                for text in self._texts(source, environment):
                    read += f"{text}\n" if "files" in source or "variables" in source else ""
                    for stretch in re.findall(source.get("pattern", ".+"), text):
                        urls += [f"https://{stretch}"] if source.get("bare") else re.findall(_URL, stretch)
        return list(dict.fromkeys(url.rstrip("/") for url in urls)), is_whole and bool(urls)

    def is_persons(self, path: str) -> bool:
        return all(
            is_out_of_reach(each, self._policy) and not is_within_any(each, self._exposed)
            for each in (os.path.normpath(path), os.path.realpath(path))
        )

    def output_of(self, argv: Sequence[str], variables: dict[str, str] | None = None) -> str:
        """Runs an installed program where it can write nothing and has no network. Empty if that fails."""
        environment = {"PATH": ":".join(trusted_path(self._exposed)), "COLUMNS": "999", "HOME": "/tmp"}
        with suppress(OSError, SetupError):
            bubblewrap, program = (find_program(name, self._exposed) for name in ("bwrap", argv[0]))
            return _output((bubblewrap, *_SANDBOX, program, *argv[1:]), *(environment | (variables or {})).items())
        return ""

    def _environment(self, tool: str) -> dict[str, str]:
        """The variables that hold or move the tool's settings. Any other could make it load the workspace's code."""
        sources = sources_of(tool)
        names = [name for source in sources for name in source.get("variables", ())]
        names += [text[1:].partition("/")[0] for each in sources for text in each.get("files", ()) if text[0] == "$"]
        return _variables(names) | {"HOME": self.home}

    def _texts(self, source: Table, environment: dict[str, str]) -> Iterator[str]:
        yield from (f"{name}={value}" for name, value in _variables(source.get("variables", ())).items())
        for content in self._contents(source.get("files", ())):
            yield re.sub(_COMMENT, "", content.decode("utf-8-sig", "replace").replace("\r\n", "\n"))
        for content in self._contents(source.get("own_files", ()), source.get("program", "")):
            yield (_member(content, source["member"]) if "member" in source else content).decode("latin-1")
        if "command" in source:
            yield self.output_of(source["command"], environment)

    def _contents(self, texts: Sequence[str], program: str = "") -> Iterator[bytes]:
        """A relative path starts from the folder in which `program` really lies."""
        patterns = [pattern for text in texts for pattern in expanded(text, self.home)]
        folder = ""
        with suppress(SetupError):
            folder = os.path.dirname(os.path.realpath(find_program(program, self._exposed))) if program else ""
        for pattern in (os.path.join(glob.escape(folder), each) for each in patterns):
            for path in sorted(glob.glob(pattern)) if os.path.isabs(pattern) else ():
                if self.is_persons(path) and (content := HOST.data(path, _MAX_BYTES)):
                    yield content


@cache
def _output(argv: Sequence[str], *variables: tuple[str, str]) -> str:
    return run_program(argv, dict(variables), _COMMAND_SECONDS).stdout.decode(errors="replace")


def _variables(names: Sequence[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name.upper(), each.upper()) for each in names)
    }


def _member(archive: bytes, name: str) -> bytes:
    from io import BytesIO
    from zipfile import BadZipFile, ZipFile

    try:
        return ZipFile(BytesIO(archive)).read(name)
    except (BadZipFile, KeyError):
        return b""
