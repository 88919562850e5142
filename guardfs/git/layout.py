"""Finds a workspace's git folders by reading files. It never runs git, which would run the repository's code."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from guardfs.base import places
from guardfs.base.files import HOST, Files, read_regular_file
from guardfs.base.paths import is_within
from guardfs.git.config import MAX_CONFIG_BYTES, Entry, GitConfigError, parse_git_config

_MAX_CONFIGS = 50
GIT_SIGNS = ("HEAD", "objects", "refs", "commondir")
GIT_SETTINGS = ("config", "config.worktree", "commondir", "hooks")  # in a git folder, these decide what code runs


class Repository(NamedTuple):
    top: str
    git_dir: str
    common_dir: str


class Settings(NamedTuple):
    """The places that git's settings make it run code from."""

    hook_folders: list[str]
    includes: list[str]


def is_git_folder(folder: str, adding: str = "", exists: Callable[[str], bool] = os.path.lexists) -> bool:
    """Whether git takes a folder of any name for a repository, or will once it also holds the name `adding`."""

    def has(name: str) -> bool:
        return name == adding or exists(f"{folder}/{name}")

    return has("HEAD") and ((has("objects") and has("refs")) or has("commondir"))


def find_repository(workspace: str, home: str) -> Repository | None:
    """The repository that holds the workspace. One that tracks the whole home is not the workspace's."""
    folder = workspace
    while not is_within(home, folder):
        marker = os.path.join(folder, ".git")
        if os.path.lexists(marker):
            return _verified(folder, marker)
        folder = os.path.dirname(folder)
    return None


def _verified(top: str, marker: str) -> Repository | None:
    """The agent may have written `.git`, so a git folder elsewhere counts only if it points back."""
    if os.path.isdir(marker) and not os.path.islink(marker):
        return Repository(top, marker, marker)
    git_dir = os.path.realpath(marker) if os.path.isdir(marker) else _pointer(marker, "gitdir: ")
    if git_dir is None:
        return None
    if is_within(git_dir, top) or _configured_worktree(git_dir) == top:
        return Repository(top, git_dir, git_dir)
    common_dir = os.path.dirname(os.path.dirname(git_dir))
    if _pointer(f"{git_dir}/gitdir") == marker and _pointer(f"{git_dir}/commondir") == common_dir:
        # The agent could have built both ends in a writable folder, to have its parent's parent opened.
        in_place = os.path.basename(os.path.dirname(git_dir)) == "worktrees" and os.path.isfile(f"{common_dir}/HEAD")
        return Repository(top, git_dir, common_dir) if in_place else None
    return None


def repository_at(marker: str, files: Files) -> Repository:
    """Follows a `.git` folder or file as git does. The agent may have written it, so open nothing on its word."""
    git_dir = _pointer(marker, "gitdir: ", files) or marker
    return Repository(os.path.dirname(marker), git_dir, _pointer(f"{git_dir}/commondir", "", files) or git_dir)


def _pointer(path: str, prefix: str = "", files: Files = HOST) -> str | None:
    text = os.fsdecode(files.data(path, 4096) or b"").rstrip("\r\n")
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return files.real_path(os.path.join(os.path.dirname(path), text.removeprefix(prefix)))


def _entries(config: str, *words: bytes) -> list[Entry]:
    """None of them unless the file holds one of `words`: building the parser takes a millisecond."""
    try:
        raw = read_regular_file(config, MAX_CONFIG_BYTES)
        return parse_git_config(raw) if any(word in raw.lower() for word in words) else []
    except (OSError, GitConfigError):
        return []


def _configured_worktree(git_dir: str) -> str | None:
    values = [entry.value for entry in _entries(f"{git_dir}/config", b"worktree") if entry.name == "core.worktree"]
    return os.path.realpath(os.path.join(git_dir, values[-1])) if values and values[-1] else None


def read_settings(repository: Repository | None, home: str) -> Settings:
    """From the user's files, the repository's, and all that those include, whatever the condition."""
    own = user_configs(home)
    own += [f"{repository.common_dir}/config", f"{repository.git_dir}/config.worktree"] if repository else []
    configs, top = list(own), repository.top if repository else home
    folders = [
        os.path.normpath(os.path.join(top, value))
        for value in _path_values(configs, "core.hookspath")
        if repository or os.path.isabs(value)
    ]
    return Settings([each for each in folders if not is_within(top, each) and each != os.devnull], configs[len(own) :])


def user_ignore_file(home: str) -> str:
    """The file that lists what the user ignores in every repository."""
    usual = os.path.join(places.xdg_dir("XDG_CONFIG_HOME", ".config"), "git/ignore")
    return [usual, *filter(os.path.isabs, _path_values(user_configs(home), "core.excludesfile"))][-1]


def remote_urls(git_dir: str) -> list[str]:
    """Where a repository fetches from, its submodules included."""
    entries = _entries(f"{git_dir}/config", b"url")
    return [entry.value for entry in entries if entry.value and entry.name in ("remote.*.url", "submodule.*.url")]


def url_rewrites(config: str) -> list[tuple[str, str]]:
    """Each `insteadOf` in one file: a URL's start, and what replaces it."""
    entries = (entry for entry in _entries(config, b"insteadof") if entry.name == "url.*.insteadof")
    return [(entry.value, entry.subsection) for entry in entries if entry.value and entry.subsection]


def proxy_settings(config: str) -> list[tuple[str, str]]:
    """Each `http.proxy` and `http.URL.proxy` in one file, with its value."""
    entries = (entry for entry in _entries(config, b"proxy") if entry.name in ("http.proxy", "http.*.proxy"))
    return [(entry.name.replace("*", entry.subsection or ""), entry.value or "") for entry in entries]


def authority_files(configs: list[str]) -> list[str]:
    """The value of each `http.sslCAInfo` and `http.URL.sslCAInfo`."""
    return list(_path_values(list(configs), "http.sslcainfo", "http.*.sslcainfo"))


def user_configs(home: str) -> list[str]:
    configs = [os.path.join(places.xdg_dir("XDG_CONFIG_HOME", ".config"), "git/config"), f"{home}/.gitconfig"]
    return configs + ([path] if os.path.isabs(path := os.environ.get("GIT_CONFIG_GLOBAL", "")) else [])


def _path_values(configs: list[str], *names: str) -> Iterator[str]:
    """The values of one key. The files that `configs` include are appended to that list, and read too."""
    for config in configs:
        for entry in _entries(config, b"include", names[0].rpartition(".")[2].encode()):
            value = os.path.expanduser(entry.value or "")
            if value and entry.name in ("include.path", "includeif.*.path"):
                included = os.path.normpath(os.path.join(os.path.dirname(config), value))
                configs += [included] if included not in configs and len(configs) < _MAX_CONFIGS else []
            elif value and entry.name in names:
                yield value
