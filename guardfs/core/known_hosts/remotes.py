"""Recognises git's own fetch, and finds the host behind a remote's URL."""

import re
from collections.abc import Callable, Sequence

from guardfs.base.hosts import Destination, destination_of_url, normal_host
from guardfs.core.approval.programs import runs_installed
from guardfs.core.known_hosts.registries import Settings
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Process
from guardfs.git.layout import url_rewrites, user_configs

# What git starts to reach a remote. A shell runs `core.sshCommand`.
_TRANSPORTS = ("git-remote-http", "git-remote-https", "ssh", "sh", "dash", "bash")
_FETCHING = ("fetch", "clone", "ls-remote", "remote")  # `pull` and `submodule` start one of these
_GIT_PORT = 9418
Subcommand = Callable[[Sequence[str]], str]  # finds it among a program's arguments


def is_fetch(lineage: Sequence[Process], policy: Policy, subcommand_of: Subcommand) -> bool:
    """Whether the installed git connects in order to fetch, by itself or through its installed transports."""
    for process in lineage:
        if runs_installed(process, policy, ("git",)):
            subcommand = subcommand_of(process.launch.argv if process.launch else process.argv)
            if not subcommand.startswith("remote-"):
                return subcommand in _FETCHING
        elif not runs_installed(process, policy, _TRANSPORTS):
            break
    return False


def rewriting_files(home: str) -> list[str]:
    """The settings that can send a remote's URL to another host."""
    return [*user_configs(home), f"{home}/.ssh/config"]


def destination_of_remote(url: str, settings: Settings) -> Destination | None:
    """Follows the person's `insteadOf` and ssh settings. None for a folder."""
    *git_files, ssh_file = (path if settings.is_persons(path) else "" for path in rewriting_files(settings.home))
    rewrites = [(old, new) for path in git_files if path for old, new in url_rewrites(path) if url.startswith(old)]
    old, new = max(rewrites, key=lambda rewrite: len(rewrite[0]), default=("", ""))
    url = new + url.removeprefix(old)
    if short := re.match(r"((?:[^/@]*@)?(?:\[[^/]*?\]|[^/:]+)):(?!//|:)", url):
        url = f"ssh://{short[1]}"
    if "://" not in url or (found := destination_of_url(url)) is None:
        return None
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    if parts.scheme == "git":
        return found._replace(port=parts.port or _GIT_PORT)
    if "ssh" not in parts.scheme:
        return found if parts.scheme in ("http", "https") else None
    port = ["-p", str(parts.port)] if parts.port else []
    output = settings.output_of(["ssh", "-G", *port, "--", parts.hostname or ""]) if ssh_file else ""
    told = dict(re.findall(r"(?m)^(hostname|port) (\S+)$", output))
    return Destination(normal_host(told.get("hostname", "")) or found.host, int(told.get("port", parts.port or 22)))
