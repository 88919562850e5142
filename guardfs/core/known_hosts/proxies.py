"""Finds the proxies in the person's variables and settings. A connection through one is judged only by where it leads.

TLS to a proxy would hide the destination. So programs are told to speak plain HTTP, and the guard adds the TLS.

If a proxy that needs TLS is named anywhere else, or with a login in a settings file, only the proxy can be judged.
"""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from guardfs.base.errors import StorageError
from guardfs.base.files import HOST
from guardfs.base.hosts import Destination, destination_of_url
from guardfs.core.known_hosts.registries import Settings, expanded
from guardfs.core.policy.verdicts import Policy
from guardfs.git.layout import proxy_settings, user_configs

_VARIABLE = re.compile(r"(https?|all)_proxy", re.IGNORECASE)
_SETTING = r"""(?im)^[ \t]*((?:https[-_])?proxy)[ \t]*[=:][ \t]*["']?([^\s"']*)"""
# For each tool: how the variables start that outrank its settings, and its files, the strongest last.
_TOOLS = {
    "npm": ("NPM_CONFIG_", ("/etc/npmrc", "~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig")),
    "pip": ("PIP_", ("/etc/pip.conf", "~/.pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf", "$PIP_CONFIG_FILE")),
    "cargo": ("CARGO_HTTP_", ("~/.cargo/config.toml", "$CARGO_HOME/config.toml")),
}
_GIT_VARIABLE = "GIT_CONFIG_PARAMETERS"
_MAX_BYTES = 1 << 20


class Proxies:
    """Make it before the sandbox starts."""

    def __init__(self, policy: Policy) -> None:
        self.speaks_tls: dict[Destination, bool] = {}
        self.of_tool: dict[str, str] = {}  # the URL that each package tool uses
        self._variables: dict[str, str] = {}
        self._git_settings = ""
        in_files = {}
        with suppress(StorageError):  # reported as the run began
            in_files = {key: url for path, key, url in _in_files(policy.home) if Settings(policy).is_persons(path)}
        for key, url in in_files.items():
            # A variable would show a file's password to every program, so such a proxy stays an ordinary host.
            if key not in map(str.upper, os.environ) and not re.match(r"(?i)https://.*@", url):
                self._add(key, url)
        for name, url in os.environ.items():
            if _VARIABLE.fullmatch(name) or (_tool_of(name) and re.search(r"(?i)(?<!no)_proxy$", name)):
                self._add(name, url)

    def steer(self, environment: dict[bytes, bytes]) -> None:
        """Sets the variables that make the sandbox speak plain HTTP to each `https://` proxy."""
        for name, url in self._variables.items():
            if os.fsencode(name) in environment or name not in os.environ:  # else the policy has removed it
                environment[os.fsencode(name)] = os.fsencode(url)
        if self._git_settings:
            earlier = environment.get(_GIT_VARIABLE.encode(), b"")
            environment[_GIT_VARIABLE.encode()] = (earlier + os.fsencode(self._git_settings)).strip()

    def _add(self, key: str, url: str) -> None:
        """`key` is a variable, or one of git's settings."""
        if url in ("false", "null") or (proxy := destination_of_url(url)) is None:
            return
        scheme, _, rest = url.rpartition("://")
        login, at, place = rest.rstrip("/").rpartition("@")
        if scheme.lower().startswith("socks") and not re.search(r":\d+$", place):
            proxy = proxy._replace(port=1080)
        if tool := _tool_of(key):
            self.of_tool[tool] = url if scheme else f"http://{url}"
        self.speaks_tls[proxy] = scheme.lower() == "https"
        if self.speaks_tls[proxy] and key.startswith("http."):
            self._git_settings += " '{}'='http://{}'".format(key.replace("'", r"'\''"), proxy)
        elif self.speaks_tls[proxy]:
            self._variables[key] = f"http://{login}{at}{proxy}"


def proxy_globs(home: str) -> list[str]:
    """Where the package tools' settings may name a proxy."""
    return [pattern for _, texts in _TOOLS.values() for text in texts for pattern in expanded(text, home)]


def _in_files(home: str) -> Iterator[tuple[str, str, str]]:
    """Each file that names a proxy, with the variable or git setting that would outrank it, and the URL."""
    for path in ("/etc/gitconfig", *user_configs(home)):
        yield from ((path, key, url) for key, url in proxy_settings(path))
    for prefix, texts in _TOOLS.values():
        for path in (path for text in texts for pattern in expanded(text, home) for path in glob.glob(pattern)):
            if b"proxy" in (content := HOST.data(path, _MAX_BYTES) or b""):
                for key, url in re.findall(_SETTING, content.decode("utf-8-sig", "replace")):
                    yield path, prefix + key.upper().replace("-", "_"), url


def _tool_of(variable: str) -> str | None:
    return next((tool for tool, (prefix, _) in _TOOLS.items() if variable.upper().startswith(prefix)), None)
