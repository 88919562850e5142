"""Gathers the policy in force: shipped files, the agent's profile, the user's files and the project's."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial

from guardfs.base import own_mount, places, settings
from guardfs.base.errors import UsageError
from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.terms import NetworkMode
from guardfs.core.policy.anchoring import Anchors, anchored_rules
from guardfs.core.policy.globs import Glob
from guardfs.core.policy.own_files import own_rules
from guardfs.core.policy.rules import Document, Layer, Rule
from guardfs.core.policy.trust import project_documents
from guardfs.core.policy.verdicts import Policy
from guardfs.git.layout import Repository, find_repository, read_settings
from guardfs.schema.reader import read_document

_SHIPPED_LAYERS = (("defaults", Layer.ALLOWANCE), ("protected", Layer.BUILT_IN), ("commands", Layer.BUILT_IN))
_SEARCHED_BYTES = 1 << 20


def user_policy_file() -> str:
    return os.path.join(places.config_dir(), "policy.toml")


def profile_names() -> list[str]:
    return sorted(os.path.basename(path).removesuffix(".toml") for path in _shipped_files("profiles"))


def load_policy(
    workspaces: Sequence[str],
    *,
    allow: Sequence[str] = (),
    guard: Sequence[str] = (),
    policy_file: str | None = None,
    profile: str | None = None,
) -> Policy:
    home = places.home()
    workspaces = _real(workspaces)
    documents = _own_documents(policy_file, profile)
    notices = []
    for workspace in workspaces:
        project, project_notices = project_documents(workspace)
        documents += project
        notices += project_notices
    anchors = Anchors(home, workspaces)
    allowed = _real([*allow, *settings.allowed_by_environment(), *anchors.setting(documents, "sandbox", "allow")])
    repositories = [find_repository(workspace, home) for workspace in workspaces]
    git_dirs = _real([folder for each in repositories if each for folder in (each.git_dir, each.common_dir)])
    policy_files = [user_policy_file(), *([os.path.abspath(policy_file)] if policy_file else [])]

    def rules() -> Iterator[tuple[Glob, Rule]]:
        anchors.define(_named_folders(anchors, repositories, git_dirs))
        yield from anchored_rules(documents, anchors, [*workspaces, *allowed])
        yield from own_rules(policy_files, anchors.resolve)

    return Policy(
        home,
        workspaces,
        rules,
        allowed=allowed,
        guarded=_real([*guard, *filter(os.path.isdir, anchors.setting(documents, "sandbox", "guard"))]),
        git_dirs=git_dirs,
        private=_private_folders(documents, anchors),
        documents=documents,
        file_holds=partial(_file_holds, documents),
        exists=os.path.lexists,
        notices=notices,
    )


def network_mode(policy: Policy, chosen: str | None = None, names_hosts: bool = False) -> NetworkMode:
    """The command line outranks the user's files, and a project's file only tightens. Naming hosts implies `ask`."""
    own, projects = NetworkMode.ASK, []
    for document in policy.documents:
        if (mode := document.content.get("network", {}).get("mode")) and document.layer is Layer.PROJECT:
            projects.append(NetworkMode(mode))
        elif mode:
            own = NetworkMode(mode)
    own = NetworkMode.ASK if names_hosts and own is NetworkMode.OPEN else own
    return max([NetworkMode(chosen or own), *projects], key=list(NetworkMode).index)


def setting_paths(policy: Policy, section: str, key: str) -> list[str]:
    """The absolute paths in a list setting such as `[sandbox] private`."""
    return list(dict.fromkeys(Anchors(policy.home, policy.workspaces).setting(policy.documents, section, key)))


def _private_folders(documents: Sequence[Document], anchors: Anchors) -> list[str]:
    folders, search_path = anchors.setting(documents, "sandbox", "private"), _search_path()
    for document in documents:
        for program, texts in document.content.get("sandbox", {}).get("private_for", {}).items():
            installed = any(os.access(f"{folder}/{program}", os.X_OK) for folder in search_path)
            paths = [path for text in texts for path in anchors.paths(text, document)]
            folders += [path for path in paths if installed or os.access(path, os.F_OK)]
    return list(dict.fromkeys(map(anchors.resolve, folders)))


def _search_path() -> list[str]:
    entries = os.environ.get("PATH", "").split(":")
    return list(dict.fromkeys(os.path.normpath(entry) for entry in entries if os.path.isabs(entry)))


def _own_documents(policy_file: str | None, profile: str | None) -> list[Document]:
    shipped = [(path, layer) for name, layer in _SHIPPED_LAYERS for path in _shipped_files(name)]
    if profile is not None:
        if profile not in profile_names():
            raise UsageError(
                tr(
                    "There is no profile {profile}. Choose from: {names}.",
                    profile=repr(profile),
                    names=", ".join(profile_names()),
                )
            )
        shipped.append((os.path.join(places.shipped("policy"), "profiles", f"{profile}.toml"), Layer.USER))
    written = [user_policy_file()] if os.path.lexists(user_policy_file()) else []
    written += [os.path.abspath(policy_file)] if policy_file else []
    return [
        *(Document(layer, path, read_document(path), shipped=True) for path, layer in shipped),
        *(Document(Layer.USER, path, read_document(path)) for path in written),
    ]


def _shipped_files(name: str) -> list[str]:
    folder = os.path.join(places.shipped("policy"), name)
    return [os.path.join(folder, each) for each in sorted(os.listdir(folder)) if each.endswith(".toml")]


def _named_folders(
    anchors: Anchors, repositories: Sequence[Repository | None], git_dirs: Sequence[str]
) -> dict[str, Sequence[str]]:
    home, workspaces, resolve = anchors.home, anchors.workspaces, anchors.resolve
    settings_files = [read_settings(each, home) for each in repositories]
    return {
        "GIT_DIR": [folder for folder in git_dirs if not _found_by_name(folder, git_dirs)],
        "GIT_FOLDERS": git_dirs,
        "GIT_HOOKS": [
            *(f"{folder}/hooks" for folder in git_dirs),
            *(folder for each in settings_files for folder in each.hook_folders),
        ],
        "GIT_INCLUDES": [path for each in settings_files for path in each.includes],
        "PATH": [folder for folder in _search_path() if not _is_the_projects_own(resolve(folder), workspaces, home)],
    }


def _found_by_name(git_dir: str, git_dirs: Sequence[str]) -> bool:
    return "/.git/" in git_dir + "/" or any(other != git_dir and is_within(git_dir, other) for other in git_dirs)


def _is_the_projects_own(real: str, workspaces: Sequence[str], home: str) -> bool:
    if real == home or real in workspaces:
        return True
    return is_within_any(real, workspaces) and (
        real.endswith(("/.venv/bin", "/node_modules/.bin"))
        or any(os.path.exists(f"{real}/../{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
    )


def _real(paths: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(os.path.expanduser(path)) for path in paths))


def _file_holds(documents: Sequence[Document], path: str, pattern: str) -> bool | None:
    """Whether a rule's `contains` is found in the file. None if the file or the search is past a limit."""
    try:
        content = read_regular_file(path, _SEARCHED_BYTES)
    except OSError:
        return None if own_mount.leads_into_it(path) or os.path.isfile(path) else False
    if len(content) > _SEARCHED_BYTES:
        return None
    shipped = (table for document in documents if document.shipped for table in document.content.get("path", ()))
    if any(table.get("contains") == pattern for table in shipped):
        return re.search(pattern.encode(), content) is not None
    from guardfs.core.policy.expressions import search

    return search(pattern.encode(), [content])
