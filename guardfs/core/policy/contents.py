"""Files that tools rewrite all day, but that can also name code to run. Their new content decides."""

import os
import re
from collections.abc import Callable

from guardfs.base import own_mount
from guardfs.base.paths import is_within_any
from guardfs.core.policy.settings_keys import UNREADABLE, Split, key_rules
from guardfs.core.policy.verdicts import Policy
from guardfs.git.config import Entry, GitConfigError, parse_git_config

Check = Callable[[Policy, str, bytes, bytes], bool]
MAX_JUDGED_BYTES = 16 << 20
# Their tools write these in place, in one call. The others arrive whole, by a rename.
WRITTEN_IN_PLACE = frozenset(
    {"git-worktree-config", "git-commondir", "git-file", "mcp-servers", "gemini-login"}
    | {"pi-login", "pi-settings", "opencode-login", "opencode-config"}
    | {"qwen-login", "qwen-settings", "copilot-config", "cline-providers"}
)

_ROUTINE_GIT_KEYS = r"""(?x)
    core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf
        |safecrlf|eol|sparsecheckout|sparsecheckoutcone|quotepath|untrackedcache|longpaths|commitgraph|abbrev)
    | extensions\.(worktreeconfig|objectformat|partialclone|relativeworktrees)
    | user\.(name|email) | (advice|color)\.[^.]+ | color\.\*\..+ | rerere\.(enabled|autoupdate)
    | index\.(sparse|version|skiphash|threads) | feature\.manyfiles
    | rebase\.(autosquash|autostash|updaterefs|stat|forkpoint|missingcommitscheck|abbreviatecommands)
    | branch\.(autosetupmerge|autosetuprebase|sort) | branch\.\*\.(?!mergeoptions|remote|pushremote).+
    | remote\.\*\.(fetch|push|mirror|tagopt|prune|promisor|partialclonefilter|gh-resolved|skipdefaultupdate)
    | submodule\.(active|recurse) | submodule\.\*\.(active|branch|ignore|shallow)
    | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags) | fetch\.prune | init\.defaultbranch
    | (commit|tag)\.gpgsign | (gc|maintenance)\.(auto|autodetach) | merge\.(conflictstyle|ff)
    | diff\.(algorithm|renames|colormoved|context|mnemonicprefix) | blame\.ignorerevsfile | http\.postbuffer
    | status\.(short|branch|showuntrackedfiles) | log\.(date|decorate|follow) | tag\.sort | column\.ui | commit\.verbose
    | lfs\.repositoryformatversion | lfs\.\*\.(access|locksverify) | receive\.deny(nonfastforwards|deletes)
    | uploadpack\.allow(filter|anysha1inwant) | user\.useconfigonly | i18n\.(commit|logoutput)encoding
"""
_URL_KEYS = r"remote\.\*\.(url|pushurl)|remote\.pushdefault|branch\.\*\.(remote|pushremote)|submodule\.\*\.url"
# `helper::address` and unknown schemes start a program, and a leading dash can become an option of ssh.
_PLAIN_URL = r"(?!.*::)(?!-|.*[/@]-)((https?|ssh|git|file)://|(?!.*://))[^\n]+"


def is_harmless(check: str, policy: Policy, path: str, old: bytes, new: bytes | None) -> bool:
    """Whether a change names no code. `new` is None for a removal."""
    if len(old) > MAX_JUDGED_BYTES or len(new or b"") > MAX_JUDGED_BYTES:
        return False
    if new is None:
        # `mv` across mounts removes first, and its create would then ask: a denial would leave no settings at all.
        is_own_config = check == "git-config" and os.path.dirname(path) in policy.git_dirs
        return check.startswith("git-") and not is_own_config and _CHECKS[check](policy, path, old, b"")
    if check in _CHECKS:
        return _CHECKS[check](policy, path, old, new)
    split = split_by_keys(check, policy, old, new)
    return split is not None and not split.asking


def split_by_keys(check: str, policy: Policy, old: bytes, new: bytes) -> Split | None:
    """None if the check does not go by keys, or either content cannot be read."""
    if max(len(old), len(new)) > MAX_JUDGED_BYTES or (rules := key_rules(policy, check)) is None:
        return None
    try:
        return rules.split(old, new)
    except UNREADABLE:
        return None


def _git_config(policy: Policy, path: str, old: bytes, new: bytes) -> bool:
    def unusual(raw: bytes) -> list[Entry]:
        return [entry for entry in parse_git_config(raw) if not _is_routine(entry, policy, path)]

    try:
        return unusual(old) == unusual(new)
    except GitConfigError:
        return False


def _is_routine(entry: Entry, policy: Policy, path: str) -> bool:
    value = entry.value or ""
    if re.fullmatch(_URL_KEYS, entry.name):
        return re.fullmatch(_PLAIN_URL, value) is not None
    if entry.name == "submodule.*.update":
        return value in ("checkout", "rebase", "merge", "none")
    if entry.name == "core.sharedrepository":  # as `git init --shared` writes it. A mode could let everyone write.
        return value in ("0", "1", "2")
    if entry.name == "receive.denycurrentbranch":  # with `updateInstead`, a push from the host would check files out
        return value in ("ignore", "warn", "refuse", "true", "false")
    if entry.name == "extensions.refstorage":
        return value in ("files", "reftable")
    if entry.name == "core.worktree":  # the host's next checkout writes there
        worktree = own_mount.realpath(os.path.join(os.path.dirname(path), value))
        of_a_submodule = "/modules/" in path and is_within_any(worktree, policy.workspaces)
        return (worktree in policy.workspaces or of_a_submodule) and "/.git/" not in worktree + "/"
    return re.fullmatch(_ROUTINE_GIT_KEYS, entry.name) is not None


def _git_commondir(policy: Policy, path: str, old: bytes, new: bytes) -> bool:
    return new in (b"", b"../..", b"../..\n") and path.split("/")[-3] == "worktrees"


def _git_file(policy: Policy, path: str, old: bytes, new: bytes) -> bool:
    """It may point only to a folder whose own settings are guarded."""
    found = re.fullmatch(rb"gitdir: ([^\0\r\n]+)\n?", new)
    if found is None:
        return not new
    git_dir = own_mount.realpath(os.path.join(os.path.dirname(path), os.fsdecode(found[1])))
    return policy.judge_write(f"{git_dir}/config").content == "git-config"


_CHECKS: dict[str, Check] = {
    "git-config": _git_config,
    "git-worktree-config": _git_config,
    "git-commondir": _git_commondir,
    "git-file": _git_file,
}
