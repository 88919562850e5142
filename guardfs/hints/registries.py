"""The package registries that an installer would use, as the user's own settings and tools name them."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from guardfs.base.errors import SetupError
from guardfs.base.files import read_regular_file
from guardfs.base.hosts import Destination, destination_of_url
from guardfs.base.programs import find_program, run_program, trusted_path

# For each family of tools: the variables, the files in the home, and the command that prints the setting in force.
_SOURCES = {
    "npm pnpm yarn bun corepack": (
        "npm_config_registry NPM_CONFIG_REGISTRY YARN_NPM_REGISTRY_SERVER",
        ".npmrc .yarnrc.yml .bunfig.toml",
        "npm config get registry",
    ),
    "pip uv poetry pdm pipx pipenv pip-sync pip-compile hatch": (
        "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL",
        ".config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml",
        "pip3 install --help",
    ),
    "go": ("GOPROXY", ".config/go/env", "go env GOPROXY"),
    "gem bundle": ("", ".gemrc", "gem sources"),
    "cargo": ("", ".cargo/config.toml", ""),
    "conda mamba micromamba": ("CONDA_CHANNEL_ALIAS", ".condarc", ""),
}
_URL = r"https?://[^\s\"',|)]+"


def registries_of(tool: str, home: str, writable: Sequence[str]) -> tuple[Destination, ...]:
    """Finds a tool's registries, and blocks. The workspace's settings and the flags are the agent's, so ignored."""
    variables, files, command = next((each for tools, each in _SOURCES.items() if tool in tools.split()), ("", "", ""))
    texts = [os.environ.get(name, "") for name in variables.split()]
    for name in files.split():
        with suppress(OSError):
            lines = read_regular_file(os.path.join(home, name), 1 << 20).decode(errors="replace").splitlines()
            texts += [line for line in lines if not re.match(r"\s*([#;]|\S*proxy\s*[=:])", line)]
    if command and not any(texts[: len(variables.split())]):
        with suppress(OSError, SetupError):
            program, *words = command.split()
            environment = {"HOME": home, "PATH": ":".join(trusted_path(writable)), "COLUMNS": "999"}
            environment["npm_config_update_notifier"] = "false"
            output = run_program([find_program(program, writable), *words], environment, cwd="/").stdout.decode()
            texts += re.findall(rf"Index\s+\(default\s+({_URL})", output) if "--help" in words else [output]
    found = (destination_of_url(url) for text in texts for url in re.findall(_URL, text))
    return tuple(dict.fromkeys(filter(None, found)))
