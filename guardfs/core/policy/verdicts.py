"""Judges real, absolute paths. Pure: what it must know of the disk is handed to it."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, Literal

from guardfs.base.language import tr, translated
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.terms import RiskType, Severity, Verdict
from guardfs.core.policy.globs import Glob, GlobTree, State
from guardfs.core.policy.rules import Decision, Document, Layer, Rule, Table, strictest
from guardfs.git.layout import is_git_folder

Access = Literal["read", "write"]
Exempt = Callable[[Access, str, Decision], bool]
SCRATCH_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_ALLOWED = Decision(Verdict.ALLOW)
_CONDITIONS = frozenset({"files_only", "new_only", "removal_only", "outside_only"})
_MAX_REMEMBERED = 1024
# What editors, `cp --backup` and people add to a name: `~`, `.~1~`, `.bak`, `-old2`, `.save.1`, `.2026-01-31`, ` copy`.
_BACKUP_SUFFIX = re.compile(
    r"(?i)(?<=[^/])(?:~|\.~\d{1,9}~|[._ -](?:bak|bk|bkp|backup|old|orig|original|save|saved|prev|copy|\d)\d{0,20}+"
    r"| \((?:copy|\d{1,9})\)){1,8}(?=/|$)"
)
_GIT_SETTING = re.compile(r"/(?:(?:config|config\.worktree|commondir)$|hooks(?=/|$))")
_EDITOR_FILE = re.compile(r"(?<![^/])(?:#([^/]+)#|(\.[^/]+)\.(?:sw[a-p]|un~))$")


class Policy:
    """`writable` holds the workspaces, the allowed folders and the workspaces' git folders."""

    def __init__(
        self,
        home: str,
        workspaces: Sequence[str],
        rules: Callable[[], Iterable[tuple[Glob, Rule]]] = tuple,
        *,
        allowed: Sequence[str] = (),
        guarded: Sequence[str] = (),
        git_dirs: Sequence[str] = (),
        private: Sequence[str] = (),
        documents: Sequence[Document] = (),
        file_holds: Callable[[str, str], bool | None] = lambda path, pattern: None,
        exists: Callable[[str], bool] | None = None,
        notices: Sequence[str] = (),
    ) -> None:
        self.home = home
        self.workspaces = tuple(workspaces)
        self.allowed = tuple(allowed)
        self.guarded = (home, *guarded)
        self.git_dirs = tuple(git_dirs)
        self.private = tuple(private)
        self.writable = (*workspaces, *allowed, *git_dirs)
        self.documents = tuple(documents)
        self.notices = tuple(notices)
        self.is_drafted: Callable[[str], bool] = lambda path: False  # whether the run's draft has changed a path
        self._free_files: dict[tuple[str, bool, tuple[str, ...]], Decision] = {}  # git writes the same few often
        self._make_rules = rules
        self._file_holds = file_holds
        self._exists = exists or (lambda path: True)
        self._sees_the_disk = exists is not None

    @cached_property
    def rules(self) -> list[tuple[Glob, Rule]]:
        """Built on first use: most command lines name no path."""
        return list(self._make_rules())

    @cached_property
    def tree(self) -> GlobTree[Rule]:
        tree: GlobTree[Rule] = GlobTree()
        for glob, rule in self.rules:
            tree.add(glob, rule)
        return tree

    def section(self, name: str) -> Table:
        """One table of settings over all files: lists add up, and a higher file's other values win."""
        merged: Table = {}
        for document in self.documents:
            for key, value in document.content.get(name, {}).items():
                merged[key] = _merged(merged.get(key), value)
        return merged

    def is_scratch(self, path: str) -> bool:
        return is_within_any(path, SCRATCH_FOLDERS) and not is_within_any(path, (*self.guarded, *self.writable))

    def is_private(self, path: str) -> bool:
        """Whether a sandbox sees a copy of its own here, which the agent writes freely."""
        return is_within_any(path, self.private)

    @cached_property
    def has_read_rule(self) -> Callable[[str], bool]:
        return lru_cache(_MAX_REMEMBERED)(self._has_read_rule)

    def _has_read_rule(self, path: str) -> bool:
        for name in (path, *originals_of(path)):
            for rule in matching(self.tree.states_at(name)):
                if "read" in rule.table:
                    return True
        return False

    def judge_read(self, path: str, exempt: Exempt | None = None) -> Decision:
        """`exempt` says whether the acting program is one that a rule does not bind."""
        decision = self.decide("read", path, matching(self.tree.states_at(path)), exempt)
        for original in originals_of(path):
            as_a_backup = self.decide("read", path, matching(self.tree.states_at(original)), exempt)
            if as_a_backup.layer is Layer.BUILT_IN and decision.layer < Layer.USER:
                decision = strictest(decision, as_a_backup)
        return decision

    def judge_write(
        self,
        path: str,
        beneath: bool = False,
        *,
        folder: bool = False,
        exempt: Exempt | None = None,
        moved: bool = False,
        removed: bool = False,
    ) -> Decision:
        """With `beneath`, the names that rules spell out under `path` count too, whether or not they exist."""
        is_plain = not (beneath or folder)
        if is_plain and (known := self._free_files.get((path, removed, self.writable))):
            return known
        states = self.tree.states_at(path)
        rules = [rule for rule in matching(states) if self._applies(rule, path, folder, removed)]
        decision = self.decide("write", path, rules, exempt)
        if (alias := self._as_in_dot_git(path)) != path:
            in_dot_git = [rule for rule in matching(self.tree.states_at(alias)) if rule.layer is Layer.BUILT_IN]
            in_dot_git = [rule for rule in (*rules, *in_dot_git) if self._applies(rule, path, folder, removed)]
            decision = strictest(decision, self.decide("write", path, in_dot_git, exempt))
        if folder and not moved and decision.layer is Layer.DEFAULT and self._is_missing_parent(path, states):
            return _ALLOWED
        if is_plain and decision.verdict is Verdict.ALLOW and _is_always_free(path, states):
            if len(self._free_files) > _MAX_REMEMBERED:
                self._free_files = {}
            self._free_files[path, removed, self.writable] = decision
        if not beneath:
            return decision
        if not folder and path in self.allowed and not is_within_any(path.rpartition("/")[0], self.writable):
            # A symlink here would choose the folder that the next run opens.
            decision = strictest(decision, _unmatched(outside=True))
        here = matching(states)
        below = {
            id(rule): rule
            for state in states
            for rule in state.reachable()
            if restricts(rule, "write") and rule not in here and not (state.repeats and applies_anywhere(rule))
        }
        return strictest(decision, *(self.decide("write", path, [*rules, rule], exempt) for rule in below.values()))

    def is_only_a_hook(self, path: str) -> bool:
        """Whether a path is protected as a git hook, and as nothing else. `core.hooksPath` can name any folder."""
        states = self.tree.states_at(path) | self.tree.states_at(self._as_in_dot_git(path))
        rules = [rule for rule in matching(states) if restricts(rule, "write")]
        hooks = [rule for rule in rules if rule.layer is Layer.BUILT_IN and rule.table.get("rewritable")]
        others = [rule for rule in rules if rule not in hooks]
        if any(hook.glob.endswith("/hooks") for hook in hooks):  # this rule refines the one for a whole git folder
            others = [rule for rule in others if rule.glob not in ("/**/.git", "$GIT_DIR")]
        return bool(hooks) and not others

    def _as_in_dot_git(self, path: str) -> str:
        """The settings and hooks of a bare repository in a writable folder also fall under the rules for a `.git`."""
        for found in _GIT_SETTING.finditer(path) if self._sees_the_disk else ():
            folder = path[: found.start()]
            is_known = "/.git/" in f"{folder}/" or is_within_any(folder, self.git_dirs)
            if not is_known and is_within_any(folder, self.writable) and is_git_folder(folder, exists=self._exists):
                return f"{folder}/.git{path[found.start() :]}"
        return path

    def _applies(self, rule: Rule, path: str, folder: bool, removed: bool) -> bool:
        table = rule.table
        if table.get("removal_only") and not removed:
            return False
        return not (folder and table.get("files_only")) and not (table.get("new_only") and self._exists(path))

    def _is_missing_parent(self, path: str, states: Iterable[State[Rule]]) -> bool:
        """What may be written needs its folders, so making one of those passes."""
        below = (rule for state in states if not state.repeats for rule in state.reachable())
        leads_there = any(is_within(folder, path) for folder in self.allowed) or any(
            rule.layer in (Layer.ALLOWANCE, Layer.USER) and rule.table.get("write") == "allow" for rule in below
        )
        return leads_there and not self._exists(path)

    def decide(self, access: Access, path: str, rules: Iterable[Rule], exempt: Exempt | None = None) -> Decision:
        """The verdict, given the rules that match `path`."""
        winners: dict[tuple[Layer, int], Rule] = {}
        for rule in sorted((rule for rule in rules if access in rule.table), key=attrgetter("order", "glob")):
            pattern = rule.table.get("contains")
            applies = access == "write" or pattern is None or self._file_holds(path, pattern)
            if applies or (applies is None and rule.table[access] != "allow"):  # in doubt, only a strict rule applies
                winners[rule.layer, rule.version] = rule
        if not winners and access == "read":
            return _ALLOWED
        scratch = self.is_scratch(path)
        outside = not scratch and not is_within_any(path, self.writable)
        decision = _unmatched(outside) if access == "write" else _ALLOWED
        for (layer, _), rule in sorted(winners.items(), key=lambda item: item[0]):
            proposed = _decision_of(rule, access, outside)
            if rule.table.get("outside_only") and not outside:
                continue
            if (layer is Layer.BUILT_IN and scratch) or (layer is Layer.ALLOWANCE and not outside):
                continue
            if not _outranks(rule, proposed, decision):
                continue
            if proposed.verdict is Verdict.ALLOW or exempt is None or not exempt(access, path, proposed):
                decision = proposed
        return decision


def originals_of(path: str) -> list[str]:
    """The paths that this one, by its name or a folder's, may be a backup of."""
    folder, _, name = path.rpartition("/")
    if not (_may_be_a_backup(folder) or _may_be_a_backup(name)):  # each open on the overlay comes here twice
        return []
    if found := _EDITOR_FILE.search(path):
        # Vim puts a dot before a name that has none.
        names = [found[1]] if found[1] else [found[2], found[2][1:]]
        return [path[: found.start()] + name for name in names]
    return [path[: found.start()] + path[found.end() :] for found in _BACKUP_SUFFIX.finditer(path)]


@lru_cache(maxsize=256)
def _may_be_a_backup(part: str) -> bool:
    return bool(_BACKUP_SUFFIX.search(part) or _EDITOR_FILE.search(part))


def matching(states: Iterable[State[Rule]]) -> list[Rule]:
    return [rule for state in states for rule in state.values]


def restricts(rule: Rule, access: Access) -> bool:
    """The built-in allowances' own refusals are about noise, and protect nothing."""
    if rule.table.get("outside_only") or (access == "write" and rule.table.get("removal_only")):
        return False
    return rule.layer is not Layer.ALLOWANCE and rule.table.get(access, "allow") != "allow"


def may_restrict_writes(states: Iterable[State[Rule]]) -> bool:
    """False only if each rule against a write there gives way to a later one of its layer, whatever the call is."""
    rules = sorted((rule for rule in matching(states) if "write" in rule.table), key=attrgetter("order", "glob"))
    standing: dict[tuple[Layer, int], bool] = {}
    for rule in rules:
        if (is_against := rule.table["write"] != "allow") or _CONDITIONS.isdisjoint(rule.table):
            standing[rule.layer, rule.version] = is_against
    return any(standing.values())


def _is_always_free(path: str, states: Iterable[State[Rule]]) -> bool:
    """Whether an `allow` for this file rests on no exemption, and on nothing that is on the disk."""
    is_conditional = any(rule.table.get("new_only") for rule in matching(states))
    return not (is_conditional or may_restrict_writes(states) or _GIT_SETTING.search(path))


def applies_anywhere(rule: Rule) -> bool:
    return rule.floating or rule.glob.startswith(("**", "~/**", "/**"))


def _outranks(rule: Rule, proposed: Decision, standing: Decision) -> bool:
    if rule.layer is Layer.PROJECT:
        return proposed.verdict is not Verdict.ALLOW and proposed.strictness > standing.strictness
    if rule.layer is Layer.BUILT_IN:
        # A built-in `allow` only says that the path is not protected.
        return proposed.verdict is not Verdict.ALLOW
    if rule.layer is Layer.USER and standing.layer is Layer.BUILT_IN:
        return bool(rule.table.get("override")) or proposed.verdict.rank > standing.verdict.rank
    return rule.layer is not Layer.SELF or proposed.verdict is not Verdict.ALLOW


def _unmatched(outside: bool) -> Decision:
    if not outside:
        return _ALLOWED
    reason = tr("This path is outside the workspace.")
    return Decision(Verdict.ASK, RiskType.WRITE_OUTSIDE_WORKSPACE, Severity.MEDIUM, reason, outside=True)


def _decision_of(rule: Rule, access: Access, outside: bool) -> Decision:
    table, writing = rule.table, access == "write"
    verdict = Verdict(table[access])
    reason = translated(table.get("reason", ""))
    if verdict is Verdict.ALLOW:
        return Decision(verdict, None, Severity.LOW, reason, rule.glob, rule.source, rule.layer, outside)
    built_in = rule.layer in (Layer.BUILT_IN, Layer.SELF)
    if rule.layer is Layer.PROJECT:
        risk_type = RiskType.PROJECT_RULE
    elif not writing:
        risk_type = RiskType.SECRET_READ
    elif rule.layer is Layer.ALLOWANCE or (outside and not built_in and table.get("severity") != "high"):
        risk_type = RiskType.WRITE_OUTSIDE_WORKSPACE
    else:
        risk_type = RiskType.PROTECTED_PATH if built_in or outside else RiskType.PROJECT_RULE
    return Decision(
        verdict,
        risk_type,
        Severity(table.get("severity", "high" if built_in or not writing else "medium")),
        reason or tr("The rule {glob} in {source} covers it.", glob=rule.glob, source=rule.source),
        rule.glob,
        rule.source,
        rule.layer,
        outside,
        readers=() if writing else tuple(table.get("readers", ())),
        generators=rule.generators if writing else (),
        content=table.get("content") if writing else None,
        quiet=table.get("quiet", False),
        discard=writing and table.get("discard", False),
        watch=table.get("watch", True),
        rewritable=verdict is Verdict.ASK and table.get("rewritable", False),
        installable=table.get("installable", False),
    )


def _merged(lower: Any, higher: Any) -> Any:
    if isinstance(lower, list):
        return lower + higher
    return lower | higher if isinstance(lower, dict) else higher
