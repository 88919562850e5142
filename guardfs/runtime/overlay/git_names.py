"""The names in a git folder that the kernel may remember.

A running program can see a remembered name a few milliseconds late. That would lose commits for whatever git reads
under a lock and then replaces, so no ref is here, nor `packed-refs`, `shallow`, the index, a log or a lock.
Nor are the deeper folders of `refs` and `logs`, which git removes once they are empty. `HEAD` is here because git
opens it each time, and an open is never behind.
"""

from typing import NamedTuple


class SteadyNames(NamedTuple):
    present: "dict[bytes, SteadyNames | None]"  # each folder has its own names
    missing: frozenset[bytes] = frozenset()  # these may also be remembered as missing


def _probed(names: bytes, **folders: SteadyNames) -> SteadyNames:
    """`names` are those that git looks for at each turn, and that are mostly missing."""
    return SteadyNames(
        dict.fromkeys(names.split()) | {name.encode(): inner for name, inner in folders.items()},
        frozenset(names.split()),
    )


_NONE = _probed(b"")
_REFS = _probed(b"HEAD")  # git checks that no branch or tag has this name
IN_GIT_FOLDER = _probed(
    b"config config.worktree commondir MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD MERGE_MSG SQUASH_MSG BISECT_LOG"
    b" MERGE_MODE MERGE_AUTOSTASH AUTO_MERGE rebase-apply rebase-merge sequencer rr-cache",
    refs=_probed(b"HEAD remotes", heads=_REFS, tags=_REFS, remotes=_REFS),
    logs=_probed(b"", refs=_probed(b"", heads=_NONE, remotes=_NONE)),
    info=_probed(b"exclude attributes grafts sparse-checkout"),
    hooks=_probed(b"pre-commit prepare-commit-msg commit-msg post-commit post-index-change reference-transaction"),
)
IN_GIT_FOLDER.present[b"HEAD"] = None
# Git looks for the person's own settings several times in each command. These may be remembered as missing.
IN_HOME = frozenset({(b".config", b"git"), (b"git", b"config"), (b"git", b"ignore"), (b"git", b"attributes")})
