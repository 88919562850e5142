"""Merges a repository's refs by name, and decides which worktrees follow the draft's HEAD.

With reftables, the draft's refs land only if the person has changed none.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from guardfs.base.files import Files
from guardfs.base.language import tr
from guardfs.git.layout import Repository, is_git_folder
from guardfs.git.refs import OBJECT_ID, Refs
from guardfs.history.checkpoints.model import Change, Entry, ancestors
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.versions import on_disk
from guardfs.history.git_damage import RecordedFiles

_VALUE = rb"%b|ref: refs/[^\0- ]+" % OBJECT_ID
_BAD_NAME = r"[\0- ~^:?*\[\\\x7f]|\.\.|@\{|/\.|//|\.lock(/|$)|[./]$"  # after git-check-ref-format(1)


class _AllNames(Files):
    def names_in(self, folder: str) -> list[str]:
        with suppress(OSError):
            return os.listdir(folder)
        return []


class Branches:
    """A HEAD is named by its file's path in the common folder, such as `worktrees/a/HEAD`."""

    def __init__(self, change_set: ChangeSet, folder: str, changes: Mapping[str, Change]) -> None:
        self._set, self._folder, self._changes = change_set, folder, changes
        linked = (f"{folder}/worktrees/{name}" for name in _AllNames().names_in(f"{folder}/worktrees"))
        self.git_dirs = [folder, *filter(is_git_folder, linked)]
        self.uses_reftable = os.path.lexists(f"{folder}/reftable/tables.list")
        self.real = self._values(_AllNames())
        self._base, self._new = (self._values(self._view(is_new)) for is_new in (False, True))
        self.moves: list[tuple[str, bytes | None]] = []
        self.notes: list[str] = []
        self.following: list[str] = []  # the git folders whose HEAD and index become the draft's
        self.moving: set[str] = set()  # those of them that end up at another commit

    def merge(self, is_ancestor: Callable[[bytes, bytes], bool]) -> None:
        base, new, real = self._base, self._new, self.real
        changed = [name for name in sorted(base.keys() | new.keys()) if base.get(name) != new.get(name)]
        changed = [
            name
            for name in changed
            if not re.search(_BAD_NAME, name) and re.fullmatch(_VALUE, new.get(name, b"0" * 40))
        ]
        diverged = {name for name in changed if not self._is_unmoved(name, is_ancestor)}
        for git_dir in self.git_dirs:
            head = f"{git_dir}/HEAD".removeprefix(f"{self._folder}/")
            on = [_branch(each, head) for each in (base, new, real)]
            is_used = any(
                f"{git_dir}/{name}" in self._changes for name in ("HEAD", "index", "logs/HEAD", "reftable/tables.list")
            )
            # Where the draft left the branch alone, its base follows the real one.
            has_moved = on[0] not in changed and self._is_newer(on[0], head)
            if is_used and head in new and not has_moved and diverged.isdisjoint([head, *on]):
                self.following.append(git_dir)
                if self._commit(new, head) != self._commit(real, head):
                    self.moving.add(git_dir)
            elif is_used or os.path.lexists(f"{git_dir}/index"):
                # Its files and index would no longer match a branch that moved under them.
                diverged |= {head, on[2]}
        for name in changed:
            if new.get(name) == real.get(name):
                continue
            if name not in diverged and not self._collides(name, changed, diverged):
                self._move(name, new.get(name))
            elif name not in new:
                self.notes.append(
                    tr("{name} stays, because you have used it since the draft deleted it.", name=_short(name))
                )
            elif re.fullmatch(OBJECT_ID, new[name]) and not name.startswith("refs/remotes/"):
                self._name_apart(name, is_ancestor)
        self.moves.sort(key=lambda move: not move[0].startswith("refs/"))

    def _is_unmoved(self, name: str, is_ancestor: Callable[[bytes, bytes], bool]) -> bool:
        base, new, real = (each.get(name) for each in (self._base, self._new, self.real))
        if real == new or real != base:
            return real == new
        # Unless the draft changed `packed-refs`, that file has no base, and may hold a later commit of the person's.
        packed = f"{self._folder}/packed-refs"
        is_pinned = any(
            (change := self._changes.get(each)) and change.old for each in (f"{self._folder}/{name}", packed)
        )
        if real is None or is_pinned or self.uses_reftable or not name.startswith("refs/"):
            return True
        if os.lstat(packed).st_ctime < self._set.draft.created:
            return True
        return bool(new and re.fullmatch(OBJECT_ID, new) and is_ancestor(real, new))

    def _is_newer(self, branch: str, head: str) -> bool:
        """Whether the person has committed or switched branches since the draft first moved HEAD."""
        log = f"{self._folder}/{head.removesuffix('HEAD')}logs/HEAD"
        if (change := self._changes.get(log)) and change.old:
            lines = self._set.read(change.old).splitlines()
            return bool(lines) and lines[-1].split(b" ")[1:2] != [self.real.get(branch)]
        return False

    def _collides(self, name: str, changed: list[str], diverged: set[str]) -> bool:
        """Refs are files, so `a` and `a/b` cannot both exist."""
        if name in self.real:
            return False
        others = (each for each in self.real if each.startswith(f"{name}/") or name.startswith(f"{each}/"))
        return any(each in self._new or each not in changed or each in diverged for each in others)

    def _move(self, name: str, value: bytes | None) -> None:
        self.moves.append((name, value))
        if value is None:
            self.notes.append(tr("{name} is deleted.", name=_short(name)))
        elif not name.startswith("refs/remotes/"):
            target = _short(os.fsdecode(value[5:])) if value.startswith(b"ref: ") else value[:10].decode()
            self.notes.append(tr("{name} moves to {target}.", name=_short(name), target=target))

    def _name_apart(self, name: str, is_ancestor: Callable[[bytes, bytes], bool]) -> None:
        value, kind = self._new[name], "tags" if name.startswith("refs/tags/") else "heads"
        own = f"refs/{kind}/{_short(name).removeprefix('refs/').replace('/', '-')}-draft-{self._set.draft.id}"
        taken = self.real | {other: moved for other, moved in self.moves if moved}
        while own in taken and not (
            taken[own] == value or (own not in self._checked_out() and is_ancestor(taken[own], value))
        ):
            own += "+"
        self.moves.append((own, value))
        text = tr(
            "{name} stays, because you have moved it or are using it. The draft's is {own}.",
            name=_short(name),
            own=_short(own),
        )
        self.notes.append(text)

    def _checked_out(self) -> set[str]:
        return {_branch(self.real, name) for name in self.real if not name.startswith("refs/")}

    def _commit(self, values: Mapping[str, bytes], head: str) -> bytes | None:
        branch = _branch(values, head)
        is_changed = self._base.get(branch) != self._new.get(branch)
        return values.get(branch) if is_changed else self.real.get(branch)

    def _values(self, files: Files) -> dict[str, bytes]:
        refs = Refs(Repository("", self._folder, self._folder), files)
        heads = {f"{each}/HEAD".removeprefix(f"{self._folder}/"): refs.head_in(each) for each in self.git_dirs}
        return {name: value for name, value in (refs.values | heads).items() if value}

    def _view(self, is_new: bool) -> Files:
        """The refs before or after the draft's changes. The loose ones that it left alone are in neither."""
        shared = [f"{self._folder}/packed-refs", *(f"{each}/HEAD" for each in self.git_dirs)]
        for tables in (f"{each}/reftable" for each in self.git_dirs):
            shared += [f"{tables}/{name}" for name in _AllNames().names_in(tables)]
        found = {path: on_disk(path) for path in shared}
        found |= {
            path: new if is_new else old
            for path, old, new in self._changes.values()
            if not path.startswith(f"{self._folder}/objects/")
        }
        entries = {path: entry for path, entry in found.items() if entry and entry.is_file}
        folders = dict.fromkeys((each for path in entries for each in ancestors(path)), Entry(0o040755))
        return RecordedFiles(folders | entries, self._set.read)


def _branch(values: Mapping[str, bytes], head: str) -> str:
    """The ref that holds a HEAD's commit. A detached HEAD holds its own."""
    return os.fsdecode(value[5:]) if (value := values.get(head, b"")).startswith(b"ref: ") else head


def _short(name: str) -> str:
    return re.sub(r"^refs/(heads|tags)/", "", name)
