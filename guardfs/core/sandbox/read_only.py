"""Finds what must be hidden in a folder that is bound read-only, where the overlay sees no read."""

import os
from collections.abc import Iterator

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.core.policy.folders import cannot_be_opened
from guardfs.core.policy.globs import step
from guardfs.core.policy.verdicts import Policy, matching, originals_of

MAX_NAMES = 1_000_000
MAX_HIDDEN = 500


def to_hide(policy: Policy, root: str) -> list[tuple[str, bool]]:
    """The secrets and sockets that lie there now, each with whether it is a folder."""
    if policy.judge_read(root).verdict is not Verdict.ALLOW:
        raise cannot_be_opened(root)
    hidden = []
    for number, (path, is_folder, must_hide) in enumerate(_walk(policy, root)):
        hidden += [(path, is_folder)] if must_hide else []
        if number >= MAX_NAMES or len(hidden) > MAX_HIDDEN:
            limits = {"names": MAX_NAMES, "secrets": MAX_HIDDEN}
            raise UsageError(
                tr(
                    "{folder} holds over {names} names or {secrets} secrets. Name a smaller folder.",
                    folder=root,
                    **limits,
                )
            )
    return hidden


def _walk(policy: Policy, root: str) -> Iterator[tuple[str, bool, bool]]:
    stack = [(root, policy.tree.states_at(root))]
    while stack:
        folder, states = stack.pop()
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            yield folder, True, True  # its names could still be guessed
            continue
        for entry in entries:
            following, is_folder = step(states, entry.name), entry.is_dir(follow_symlinks=False)
            if entry.is_symlink() or entry.path in policy.writable:
                continue
            has_rule = any("read" in rule.table for rule in matching(following)) or originals_of(entry.name)
            is_secret = bool(has_rule) and policy.judge_read(entry.path).verdict is not Verdict.ALLOW
            is_special = not (is_folder or entry.is_file(follow_symlinks=False))
            yield entry.path, is_folder, is_secret or is_special
            if is_folder and not is_secret:
                stack.append((entry.path, following))
