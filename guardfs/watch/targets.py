"""Where the watcher looks, and which changes there count.

It looks for names such as `.envrc` at the top of each workspace, and of each repository directly inside one. It follows
`MAX_PROTECTED_NAMES` under a protected folder, and `MAX_LISTED_NAMES` under one that the policy lists.
"""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guardfs.base.paths import child, is_within, is_within_any, outermost, segments
from guardfs.base.terms import Verdict
from guardfs.core.policy.globs import ANY_DEPTH, Glob, GlobTree, parse_glob
from guardfs.core.policy.loading import setting_paths
from guardfs.core.policy.own_files import code_paths, hidden_folders
from guardfs.core.policy.rules import Decision, Layer, Rule
from guardfs.core.policy.verdicts import Policy, restricts

MAX_PROTECTED_NAMES = 2_000  # under one rule's folder
MAX_LISTED_NAMES = 100_000
_MAX_NESTED = 200  # folders at a workspace's top that are checked for being repositories
_GIT_DATA = frozenset({"objects", "refs", "logs", "lfs", "reftable", "rr-cache"})
_PROTECTING = (Layer.BUILT_IN, Layer.USER, Layer.SELF, Layer.PROJECT)


class Target(NamedTuple):
    folder: str
    limit: int
    by_content: bool = False


class Targets:
    """`tree` leads from `roots` to each watched name. `names` are more paths to watch."""

    def __init__(self, policy: Policy, names: Sequence[str] = ()) -> None:
        self._policy = policy
        self._own = hidden_folders()
        self._code = code_paths()
        self._trees = outermost([*policy.guarded, *policy.writable])
        self.listed = [os.path.realpath(folder) for folder in setting_paths(policy, "watch", "folders")]
        self.tree: GlobTree[Target] = GlobTree()
        self._outside: set[str] = set()
        self._tops = [top for workspace in policy.workspaces for top in (workspace, *_repositories_in(workspace))]
        for glob, rule in policy.rules:
            if rule.layer in _PROTECTING and _guards(rule):
                for each in self._narrowed(glob, rule):
                    self._add(each, Target(each.folder, MAX_PROTECTED_NAMES, "content" in rule.table))
        for name in names:
            self._add(Glob(name, (ANY_DEPTH,)), Target(name, MAX_PROTECTED_NAMES))
        for folder in self.listed:
            pattern = "*" if is_within(policy.home, folder) else ANY_DEPTH
            self._add(Glob(folder, (pattern,)), Target(folder, MAX_LISTED_NAMES))
        self.roots = outermost([*self._trees, *self._outside])

    def is_skipped(self, folder: str) -> bool:
        """Busy folders that hold nothing to report."""
        if folder in self._own:
            return True
        name = os.path.basename(folder)
        is_git_data = name in _GIT_DATA and ("/.git/" in folder or is_within_any(folder, self._policy.git_dirs))
        return (is_git_data or name == "__pycache__") and "/hooks/" not in folder

    def decision(self, path: str, folder: bool, link: bool) -> Decision | None:
        """None where a change is routine. A link counts for the names that would lie beneath it."""
        if is_within_any(path, self._own):
            return None
        decision = self._policy.judge_write(path, link, folder=folder)
        if decision.quiet or decision.discard or not decision.watch:
            return None
        if decision.verdict is not Verdict.ALLOW and decision.layer in _PROTECTING:
            return decision
        return decision if is_within_any(path, self.listed) else None

    def _narrowed(self, glob: Glob, rule: Rule) -> Iterator[Glob]:
        """A glob that would search the home or a workspace throughout is applied at their tops only."""
        policy = self._policy
        if glob.folder in self._own:
            return
        if rule.layer is Layer.SELF and rule.glob in self._code:
            if is_within_any(glob.folder, self._trees):
                yield from (Glob(glob.folder, ()), Glob(glob.folder, ("*",)))
        elif not any(is_within(tree, glob.folder) for tree in (*policy.guarded, *policy.workspaces)):
            if not rule.floating or not rule.glob.startswith("$PATH") or is_within_any(glob.folder, self._trees):
                yield glob
        elif glob.pattern[0] != ANY_DEPTH:
            yield glob
        else:
            rest = glob.pattern[1:] or ("*",)
            tops = [top for top in self._tops if is_within(top, glob.folder)]
            for top in tops if glob.folder == "/" else {glob.folder, *tops}:
                yield parse_glob(top, "/".join(rest))
            if rest[0] == ".git":
                yield from (Glob(workspace, ("*", *rest)) for workspace in policy.workspaces)

    def _add(self, glob: Glob, target: Target) -> None:
        if not is_within_any(glob.folder, self._trees):
            parent = os.path.dirname(glob.folder)
            while not os.path.isdir(parent):
                parent = os.path.dirname(parent)
            if not (glob.folder in self.listed or os.access(parent, os.W_OK) or os.access(glob.folder, os.W_OK)):
                return
            self._outside.add(parent)
        self.tree.add(glob, target)


def _guards(rule: Rule) -> bool:
    return restricts(rule, "write") and not rule.table.get("quiet") and not rule.table.get("discard")


def _repositories_in(workspace: str) -> list[str]:
    try:
        names = sorted(os.listdir(workspace))[:_MAX_NESTED]
    except OSError:
        return []
    return [folder for name in names if os.path.lexists(f"{(folder := child(workspace, name))}/.git")]


def lost_its_repository(path: str) -> bool:
    """Whether `path` was in a `.git` that has been removed whole, as a finished clone is."""
    parts = segments(path)
    return ".git" in parts and not os.path.lexists("/" + "/".join(parts[: parts.index(".git") + 1]))
