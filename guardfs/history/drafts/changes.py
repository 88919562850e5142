"""Reads what a draft changes from its upper folders. Those are the agent's, so no link in them is followed."""

import os
import re
import stat
from contextlib import suppress
from functools import cache, cached_property

from guardfs.base.nofollow import LISTING, closing_descriptor
from guardfs.base.paths import is_within_any
from guardfs.base.terms import Verdict
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.rules import Decision
from guardfs.core.policy.rules import Layer as RuleLayer
from guardfs.core.policy.verdicts import Policy
from guardfs.core.secrets.token_files import MAX_BYTES, TokenFiles
from guardfs.core.secrets.vault import Vault
from guardfs.git.layout import GIT_SETTINGS, is_git_folder
from guardfs.history.checkpoints.model import Change, Entry, Gap, ancestors, parent_of
from guardfs.history.checkpoints.scanner import MAX_DEPTH, statuses_in
from guardfs.history.drafts.layers import Layer, is_opaque
from guardfs.history.drafts.store import Draft
from guardfs.history.drafts.versions import Versions, entry_of, on_disk

_WORKTREE_LINE = rb"(?m)^\tworktree = .*$"


class ChangeSet:
    """Each change goes from a path's merge base to the draft's version. It only reads, and needs no lock.

    It has the `workspace` and `read` of a `History`, so `history.diffs` can show its changes.
    """

    def __init__(self, draft: Draft, policy: Policy | None = None) -> None:
        self.draft, self.workspace = draft, draft.workspaces[0]
        policy_file = draft.policy_file if draft.policy_file and os.path.exists(draft.policy_file) else None
        self.policy = policy or load_policy(draft.workspaces, policy_file=policy_file)
        self.decision = cache(self._decision)
        self.versions = Versions(draft.bases)
        self.upper: dict[str, Entry | None] = {}  # by real path. None is a whiteout, or a device, socket or FIFO.
        self.hiding: set[str] = set()  # the paths beneath which the real files do not show through
        self._is_git_folder = cache(lambda folder: is_git_folder(folder, exists=self._exists))
        for layer in draft.layers:
            with closing_descriptor(os.open(layer.upper, LISTING)) as top:
                self._read_folder(layer, top, layer.root)
        self.losing_tokens: set[str] = set()  # a stand-in stays in these, because its key or its file was renamed
        self._put_tokens_back()

    @cached_property
    def changes(self) -> list[Change]:
        """All of them in order of path, git's own files included."""
        found = [Change(path, self._old(path, new), new) for path, new in self.upper.items()]
        hidden = (path for path in self.draft.bases.all() if path not in self.upper and self._is_hidden(path))
        found += [Change(path, self.versions.base(path), None) for path in hidden]
        changes = [change for change in found if self._differs(change) and not self.decision(change).quiet]
        # The kernel copies up each folder above a change, so a folder counts as new only for what it holds.
        holders = {parent_of(path) for path in self.upper}
        implied = {path for path, old, new in changes if not old and new and new.is_folder and path in holders}
        needed = {each for path, _, new in changes if new and path not in implied for each in ancestors(path)}
        implied -= needed
        return sorted((each for each in changes if each.path not in implied), key=lambda each: each.path)

    @cached_property
    def work(self) -> list[Change]:
        """What a person reviews: all but git's routine files."""
        routine = (*self.policy.git_dirs, *(f"{each}/.git" for each in self.draft.workspaces))
        return [
            change
            for change in self.changes
            if not ("/.git/" in f"{change.path}/" or is_within_any(change.path, routine)) or self.is_protected(change)
        ]

    def read(self, entry: Entry, limit: int | None = None) -> bytes:
        """Empty if a running draft has removed the file meanwhile."""
        with suppress(OSError):
            return self.versions.read(entry, limit)
        return b""

    def _decision(self, change: Change) -> Decision:
        path, old, new = change
        is_folder = all(entry.is_folder for entry in (old, new) if entry)
        is_link = bool(new and new.is_link)  # a link can bring any name beneath it
        return self.policy.judge_write(self._as_in_dot_git(path), is_link, folder=is_folder, removed=new is None)

    def is_protected(self, change: Change) -> bool:
        """Whether it lands only by its name: a rule would have asked for more than a write outside the workspace."""
        path, old, new = change
        decision = self.decision(change)
        if decision.verdict is Verdict.ALLOW or decision.layer <= RuleLayer.ALLOWANCE:
            return False
        if decision.layer is not RuleLayer.BUILT_IN:
            return True
        if new is None:  # a name that goes with a folder of the project runs no code
            return decision.outside or not self._goes_with_a_folder(path)
        if new.is_folder:
            return bool(old)
        if new.is_file and decision.content and decision.content.startswith("git-"):
            from guardfs.core.policy.contents import MAX_JUDGED_BYTES, is_harmless

            before, after = (self.read(each, MAX_JUDGED_BYTES) if each else b"" for each in (old, new))
            # As `git init` writes it, or as `git mv` does for a submodule, which would be broken without that.
            if old is None or re.sub(_WORKTREE_LINE, b"", before) == re.sub(_WORKTREE_LINE, b"", after):
                is_same_mode = old is None or old.mode == new.mode
                return not (is_same_mode and is_harmless(decision.content, self.policy, path, before, after))
        return True

    def _put_tokens_back(self) -> None:
        """The sandbox saw stand-ins, so the draft's files hold those, and their bases may too."""
        files = TokenFiles(self.policy, Vault(self.policy))
        for path, new in self.upper.items():
            if (
                new
                and new.is_file
                and new.size <= MAX_BYTES
                and (old := self.versions.base(path))
                and files.paths.at(path)
            ):
                files.shown(path, pinned := self.read(old))
                files.remember(path)
                if (base := files.restored(path, pinned)) != pinned:
                    self.versions.corrected_bases[path] = self.versions.made(old.mode, base)
                if (content := files.restored(path, drafted := self.read(new))) != drafted:
                    self.upper[path] = self.versions.made(new.mode, content)
                self.losing_tokens.update([path] if files.loses_token(path, content) else [])
        for path in self.draft.bases.all():
            is_gone = self.upper[path] is None if path in self.upper else self._is_hidden(path)
            if is_gone and (file := files.paths.at(path)) and not file.agents:
                self._follow_move(files, path)

    def _follow_move(self, files: TokenFiles, source: str) -> None:
        """Gives the tokens of a file that is gone to the one that took its place, if sandboxes see stand-ins there."""
        if not (old := self.versions.base(source)) or not old.is_file:
            return
        files.shown(source, self.read(old))
        files.remember(source)
        for path, new in self.upper.items() if files.has_held_tokens(source) else ():
            if new and new.is_file and new.size <= MAX_BYTES and (new.size == old.size or files.paths.at(path)):
                content = files.restored(source, drafted := self.read(new))
                may_hold = self.draft.layer_of(path) == self.draft.layer_of(source) and files.paths.at(path)
                if content != drafted and may_hold and files.shown(path, content) == files.shown(path, drafted):
                    self.upper[path], drafted = self.versions.made(new.mode, content), content
                self.losing_tokens.update([path] if files.loses_token(source, drafted) else [])

    def _goes_with_a_folder(self, path: str) -> bool:
        gone = [each for each in ancestors(path) if each in self.upper and self.upper[each] is None]
        return any("/." not in self._relative(each) for each in gone)

    def _relative(self, path: str) -> str:
        return path.removeprefix(layer.root) if (layer := self.draft.layer_of(path)) else path

    def _as_in_dot_git(self, path: str) -> str:
        """The policy looks for a bare repository on the disk, where the draft's is not yet."""
        for found in re.finditer(f"/(?:{'|'.join(GIT_SETTINGS)})(?=/|$)", path) if "/.git/" not in path else ():
            if self._is_git_folder(folder := path[: found.start()]) and not is_git_folder(folder):
                return f"{folder}/.git{path[found.start() :]}"
        return path

    def _exists(self, path: str) -> bool:
        return self.upper.get(path) is not None or os.path.lexists(path)

    def _old(self, path: str, new: Entry | None) -> Entry | None:
        if (base := self.versions.base(path)) or (real := on_disk(path)) is None:
            return base
        if new and new.is_folder and real.is_folder:
            return new._replace(gap=Gap.NONE)
        return real if new is None or self.versions.same(real, new) else None

    def _differs(self, change: Change) -> bool:
        return bool(change.new and change.new.gap) or not self.versions.same(change.old, change.new)

    def _is_hidden(self, path: str) -> bool:
        above = [*ancestors(path)]
        is_unread = any((entry := self.upper.get(each)) and entry.gap for each in above)
        return not is_unread and not self.hiding.isdisjoint(above)

    def _read_folder(self, layer: Layer, descriptor: int, folder: str) -> None:
        for name, status in statuses_in(descriptor, os.listdir(descriptor)).items():
            if self.draft.layer_of(path := f"{folder}/{name}") != layer:
                continue  # an inner layer lies over it
            entry = entry_of(layer.upper_path(path), status)
            self.upper[path] = entry if entry.is_file or entry.is_link or entry.is_folder else None
            if not stat.S_ISDIR(status.st_mode):
                self.hiding.add(path)
            elif path.count("/") - layer.root.count("/") > MAX_DEPTH:
                self.upper[path] = entry._replace(gap=Gap.TOO_DEEP)
            else:
                try:
                    with closing_descriptor(os.open(name, LISTING, dir_fd=descriptor)) as inner:
                        self.hiding.update([path] if is_opaque(inner) else [])
                        self._read_folder(layer, inner, path)
                except OSError:
                    self.upper[path] = entry._replace(gap=Gap.UNREADABLE)
