"""The tests behind a rule's `when` key: those that need more than a pattern, such as a look at the disk."""

import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from guardfs.base.paths import is_within_any
from guardfs.commands.arguments import Arguments
from guardfs.commands.calls import Call
from guardfs.commands.disk import Disk
from guardfs.commands.disposable import is_disposable_file, is_rebuildable_folder, is_work_file, matches_any_name
from guardfs.commands.invocation import Invocation, find_arguments
from guardfs.commands.listings import finds_widely, picks_widely
from guardfs.commands.programs import program_name
from guardfs.commands.shell.expansion import normalised
from guardfs.commands.shell.values import EVERY, TEMPORARY, UNKNOWN, is_known
from guardfs.core.policy.verdicts import SCRATCH_FOLDERS, Policy

_SEVERAL = 3
_MANY = 20
_FILE_LIKE = (
    r"^(\.|:/)|/$|\*|(^|/)(Makefile|Dockerfile|Gemfile|LICENSE|README)$|\D\.(?!(io|com|org|net|dev|ai)$)[a-z]{1,7}$"
    r"|\.(py|[cm]?[jt]sx?|json|md|txt|toml|ya?ml|sql|rs|go|rb|sh)$"
)
_BRANCH_LIKE = r"(origin|upstream|feat|feature|fix|bugfix|hotfix|chore|release|dependabot|renovate)/[^*]*[^*/]"
_LOOPBACK = (
    r"(?:\w+://)?(?:[^/@]*@)?(?:localhost|[\w.-]+\.localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\]|(?=:))"
    rf"(?::(\d+|{UNKNOWN}))?(?:[/?]|$)"
)
# The default ports of search indexes, databases, queues, registries and secret stores.
_DATA_PORTS = " 2379 5984 6333 7700 8086 8108 8123 8200 8500 8529 8983 9200 9201 9243 15672 19530 "
_DELETING_REQUEST = r"/_delete_by_query\b|<delete>\s*<query>|/documents/delete|/points/delete|/indexes/[^/]+/clear\b"


class Situation(NamedTuple):
    invocation: Invocation
    call: Call
    policy: Policy
    disk: Disk

    def may_be_in_workspace(self, path: str) -> bool:
        """Whether a path may lie in a workspace. The path policy judges those that lie elsewhere."""
        if self.call.remote:
            return not is_within_any(path, SCRATCH_FOLDERS)
        if TEMPORARY in path:
            return False
        return path.startswith(UNKNOWN) or is_within_any(self.disk.real_name(path), self.policy.workspaces)


def _many_files(situation: Situation) -> bool:
    by_folder: dict[str, set[str]] = {}
    words, call = situation.invocation.words, situation.call
    if len(words) < _SEVERAL and "*" not in call.text and not any("*" in word or EVERY in word for word in words):
        return False
    for word in words:
        folder, name = posixpath.split(normalised(word, call.cwd))
        by_folder.setdefault(folder, set()).add(name)
    by_folder = {folder: names for folder, names in by_folder.items() if situation.may_be_in_workspace(f"{folder}/x")}
    if not by_folder:
        return False

    def is_output(folder: str) -> bool:
        inner = min((folder.removeprefix(each) for each in situation.policy.workspaces), key=len, default=folder)
        return any(map(is_rebuildable_folder, inner.split("/")))

    by_folder = {folder: names for folder, names in by_folder.items() if not is_output(folder)}
    kept = {folder: {name for name in names if not is_disposable_file(name)} for folder, names in by_folder.items()}
    return sum(map(len, kept.values())) >= _MANY or any(
        _empties_folder(situation, folder, names, by_folder[folder]) for folder, names in kept.items() if names
    )


def _empties_folder(situation: Situation, folder: str, kept: set[str], names: set[str]) -> bool:
    """Whether `names` are all of a folder's files, or all of its source files of one type. `kept` omits litter."""
    if any(EVERY in name or matches_any_name(name) for name in kept):
        return True
    if any(name.startswith("*.") and is_work_file(name) for name in kept):
        return True
    # The shell has expanded the wildcard by now. In a line, the text tells whether there was one.
    text, disk = situation.call.text, situation.disk
    if len(kept) < (2 if text else _SEVERAL) or (text and "*" not in text) or not is_known(folder):
        return False
    present = disk.names_in(folder)
    if names.isdisjoint(present):
        return False
    left = [name for name in present if name not in names and not name.startswith(".")]
    endings = {posixpath.splitext(name)[1] for name in kept}
    if len(endings) == 1 and is_work_file(ending := endings.pop()):
        left = [name for name in left if name.endswith(ending)]
    return all(disk.is_folder(f"{folder}/{name}") for name in left)


def _find_removes(situation: Situation) -> bool:
    arguments, actions = find_arguments(situation.invocation.argv[1:])
    commands = [
        command for _, command in actions if command and program_name(command[0]) in ("rm", "unlink", "truncate")
    ]
    # A recursive rm has a rule of its own.
    if all(Arguments(command[1:]).has("-r", "-R", "--recursive") for command in commands):
        return False
    roots = [normalised(f"{root}/x", situation.call.cwd) for root in arguments.operands]
    return finds_widely(arguments) and any(map(situation.may_be_in_workspace, roots))


def _path_operand(situation: Situation) -> bool:
    """Whether `git checkout NAME` names files. Only what is neither a ref nor on disk is judged by its spelling."""
    from guardfs.commands.git_paths import refs_of, start_folder

    invocation, call, _, disk = situation
    if len(invocation.words) != 2 or (name := invocation.words[1]) in ("", "-", "HEAD"):
        return False
    if EVERY in name or name in (".", ".."):
        return True
    if not call.remote and is_known(name):
        if refs_of(invocation, call.cwd, disk).has_ref(name):
            return False
        if disk.exists(normalised(name, start_folder(invocation, call.cwd))):
            return True
    return bool(re.search(_FILE_LIKE, name)) and not re.fullmatch(_BRANCH_LIKE, name)


def _existing_branch(situation: Situation) -> bool:
    """Whether the branch that it creates by force is there already, and is not the one that it starts from."""
    from guardfs.commands.git_paths import refs_of

    invocation, call, _, disk = situation
    name = invocation.arguments.value("-B", "-C", "--force-create")
    if name is None and len(invocation.words) > 2:
        return invocation.words[1] != invocation.words[2]  # The forced form with two names has no other use.
    refs = refs_of(invocation, call.cwd, disk)
    start = invocation.words[1] if name and invocation.words[1:] else refs.branch
    name = name or invocation.words[-1]
    return name != start and refs.has_branch(name)


def _http_delete(situation: Situation) -> bool:
    """A DELETE request to another machine, or to a data store on this one. An app under development is neither."""
    invocation = situation.invocation
    words, method = invocation.words, invocation.arguments.value("-X", "--request", "--method") or ""
    if invocation.program not in ("curl", "wget") and words[:1] and words[0].upper() == "DELETE":
        method, words = "DELETE", words[1:2]
    if method.upper() != "DELETE":
        text = " ".join(invocation.argv)
        return ("delete" in text or "/clear" in text) and bool(re.search(_DELETING_REQUEST, text))
    for url in (*words, *invocation.arguments.values("--url")):
        local = re.match(_LOOPBACK, url)
        if (f" {local[1]} " in _DATA_PORTS) if local else any(mark in url for mark in ("/", ".", ":", UNKNOWN)):
            return True
    return False


def _broad_kill(situation: Situation) -> bool:
    program, words = situation.invocation.program, situation.invocation.argv[1:]
    if "-0" in words or (program != "pkill" and "-l" in words):
        return False
    if program == "kill":
        return "-1" in words[1:] or _whole_listing(situation)
    return picks_widely(program, words)


def _whole_listing(situation: Situation) -> bool:
    return any(EVERY in word for word in situation.invocation.argv)


CONDITIONS: dict[str, Callable[[Situation], bool]] = {
    "many_files": _many_files,
    "find_removes": _find_removes,
    "path_operand": _path_operand,
    "existing_branch": _existing_branch,
    "http_delete": _http_delete,
    "broad_kill": _broad_kill,
    "whole_listing": _whole_listing,
}
