"""Judges from two recorded states what has happened to a repository."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from guardfs.base.errors import StorageError
from guardfs.base.files import Files
from guardfs.git.layout import Repository
from guardfs.git.objects import ObjectSet, PackIndex, is_object_file, loose_id, object_hash
from guardfs.git.refs import OBJECT_ID, Refs
from guardfs.history.checkpoints.model import Entry, ancestors, parent_of

_ESSENTIAL = ("HEAD", "objects", "refs", "refs/heads", "objects/info/alternates")
_REPLACEABLE = ("config", "logs", "hooks", "info", "lfs", "lfs/objects")
_PACK_MARKS = (".promisor", ".mtimes")  # git removes these only with their pack
_JUJUTSU_PARTS = ("repo", "repo/store", "repo/op_store", "repo/op_heads", "repo/op_heads/heads", "working_copy")


class Damage(NamedTuple):
    is_broken: bool  # git cannot use it, or its history is gone: all of it must be put back
    missing: frozenset[str]  # otherwise these paths can be put back, and no branch moves
    is_sound: bool  # only files that `git lfs prune` may have removed are missing

    def __bool__(self) -> bool:
        return not self.is_sound


class RecordedFiles(Files):
    """The files of a recorded state."""

    def __init__(self, entries: Mapping[str, Entry], read: Callable[[Entry], bytes]) -> None:
        self._entries, self._read = entries, read

    def exists(self, path: str) -> bool:
        return path in self._entries

    def is_folder(self, path: str) -> bool:
        return path in self._entries and self._entries[path].is_folder

    def names_in(self, folder: str) -> list[str]:
        return self._names.get(folder, [])

    def data(self, path: str, limit: float = math.inf) -> bytes | None:
        entry = self._entries.get(path)
        if entry and entry.is_file and not entry.gap and entry.size <= limit:
            with suppress(StorageError):
                return self._read(entry)
        return None

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for path in self._entries:
            folder, _, name = path.rpartition("/")
            names[folder].append(name)
        return names


class RecordedRepository:
    """A repository as a state's entries show it."""

    def __init__(self, git_dirs: Sequence[str], entries: Mapping[str, Entry], read: Callable[[Entry], bytes]) -> None:
        self.git_dir, self.common_dir = git_dirs
        self.entries, self.read_entry = entries, read
        self.files = RecordedFiles(entries, read)
        self.read = self.files.data
        self.ref_store = Refs(Repository(parent_of(self.git_dir), *git_dirs), self.files)

    @property
    def refs(self) -> dict[str, bytes]:
        return self.ref_store.values

    @cached_property
    def object_files(self) -> dict[str, Entry]:
        top = f"{self.common_dir}/objects/"
        files = ((path, entry) for path, entry in self.entries.items() if entry.is_file and path.startswith(top))
        return {path: entry for path, entry in files if is_object_file(path)}

    @cached_property
    def objects(self) -> ObjectSet:
        return self.objects_without(set())

    def objects_without(self, unusable: set[str]) -> ObjectSet:
        files = self.object_files.keys() - unusable
        packs = (self.pack(path) for path in files if path.endswith(".pack") and f"{path[:-4]}idx" in files)
        return ObjectSet(filter(None, map(loose_id, files)), packs)

    def pack(self, path: str) -> PackIndex:
        index = f"{path.rpartition('.')[0]}.idx"
        return PackIndex(index, self.read(index) or b"")

    def faults(self) -> set[str]:
        """What stops git from working here, apart from missing objects."""
        needed = [f"{self.common_dir}/{name}" for name in _ESSENTIAL] + [f"{self.git_dir}/commondir"]
        return self.ref_store.faults() | {
            path for path in needed if path not in self.entries or self.entries[path].is_link
        }

    def paths_in(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in self.files.names_in(folder)]

    @property
    def branch(self) -> str:
        return os.fsdecode(self.refs["HEAD"].removeprefix(b"ref: "))

    def has_sound_index(self) -> bool:
        raw = self.read(f"{self.git_dir}/index") or b""
        checksums = (object_hash(width, raw[:-width]).digest() for width in (20, 32))
        return raw.startswith(b"DIRC") and (raw.endswith(bytes(20)) or any(map(raw.endswith, checksums)))


def damage_between(old: RecordedRepository, new: RecordedRepository) -> Damage:
    """What `new`, which is the present state, has lost. Commits, checkouts, repacking and pruning lose nothing."""
    overwritten = {
        path
        for path, entry in old.object_files.items()
        if path in new.object_files and _differs(entry, new.object_files[path])
    }
    objects = new.objects_without(overwritten) if overwritten else new.objects
    missing = set(overwritten)
    for path in old.object_files.keys() - new.object_files.keys():
        object_id = loose_id(path)
        if not all(each in objects for each in ([object_id] if object_id else old.pack(path))):
            missing.add(path)
    is_broken = bool(new.faults() - old.faults()) or _lost_history(old, new, objects, bool(missing))
    if missing and not overwritten and not is_broken and _has_all_reachable_objects(new):
        missing = set()
    missing |= _lost_with_packs(old, new, missing)
    is_converted = old.ref_store.uses_reftable != new.ref_store.uses_reftable  # reftables hold the logs too
    parts = [f"{old.common_dir}/{name}" for name in _REPLACEABLE if not (is_converted and name == "logs")]
    gone = {path for path in parts if path in old.entries and path not in new.entries}
    if gone:
        missing |= {path for path in old.entries if path in gone or not gone.isdisjoint(ancestors(path))}
    # `git worktree prune` in a sandbox takes a worktree that it cannot see for gone.
    for path in old.entries.keys() - new.entries.keys():
        folder, _, name = path.rpartition("/")
        if name == "gitdir" and os.path.lexists((old.read(path) or b"").rstrip(b"\n").replace(b"\0", b"")):
            missing |= {each for each in old.entries if each.startswith(f"{folder}/")} - new.entries.keys()
    index = f"{old.git_dir}/index"
    if old.entries.get(index) != new.entries.get(index) and old.has_sound_index() and not new.has_sound_index():
        missing.add(index)
    missing.update(_lost_shared_indexes(old, new, (old if index in missing else new).read(index) or b""))
    config = f"{old.common_dir}/config"
    if b"[core]" in (old.read(config) or b"") and b"[core]" not in (new.read(config) or b""):
        missing.add(config)
    is_sound, large_files = not is_broken and not missing, f"{old.common_dir}/lfs/objects/"
    missing |= {path for path in old.entries if path.startswith(large_files) and path not in new.entries}
    missing |= {folder for path in missing for folder in ancestors(path) if folder in old.entries} - new.entries.keys()
    return Damage(is_broken, frozenset(missing), is_sound)


def breaks_jujutsu(workspace: str, deleted: Iterable[str]) -> bool:
    """Whether the paths include a part of `.jj` that Jujutsu never removes."""
    return not {f"{workspace}/.jj/{name}" for name in _JUJUTSU_PARTS}.isdisjoint(deleted)


def _has_all_reachable_objects(present: RecordedRepository) -> bool:
    """Only a walk of the history tells what `git gc` pruned from what was lost. False if git cannot say."""
    from guardfs.git.sandboxed import ask_git

    # A commit graph would vouch for commits that are gone.
    walk = ("-c", "core.commitGraph=false", "fsck", "--connectivity-only", "--no-dangling", "--no-progress")
    return ask_git(present.git_dir, [present.common_dir], f"--git-dir={present.git_dir}", *walk) is not None


def _lost_with_packs(old: RecordedRepository, new: RecordedRepository, missing: set[str]) -> set[str]:
    """The files beside each pack that comes back, and the marks of each that is still there."""
    lost = set()
    for path in old.paths_in(f"{old.common_dir}/objects/pack"):
        pack = f"{path.rpartition('.')[0]}.pack"
        if path not in new.entries and (pack in missing or (pack in new.entries and path.endswith(_PACK_MARKS))):
            lost.add(path)
    return lost


def _lost_shared_indexes(old: RecordedRepository, new: RecordedRepository, index: bytes) -> Iterable[str]:
    """A split index names the file that holds most of it, by that file's hash."""
    for path in old.paths_in(old.git_dir):
        match = re.search(rb"/sharedindex\.(%b)$" % OBJECT_ID, os.fsencode(path))
        if match and old.entries[path] != new.entries.get(path) and bytes.fromhex(match[1].decode()) in index:
            yield path


def _differs(old: Entry, new: Entry) -> bool:
    """A copy and a hard link of one file have different digests, but that only causes a needless repair."""
    return old.size != new.size or (old.digest != new.digest and not old.gap and not new.gap)


def _lost_history(old: RecordedRepository, new: RecordedRepository, objects: ObjectSet, lost_objects: bool) -> bool:
    if new.branch in old.refs and new.branch not in new.refs:
        return True
    if f"{new.common_dir}/objects/info/alternates" in new.entries:
        return False  # its objects may lie elsewhere
    moved = (value for name, value in new.refs.items() if value != old.refs.get(name))
    if any(tip not in objects and tip not in old.objects for tip in _ids(moved)):
        return True
    tip = old.refs.get(old.branch, old.refs["HEAD"])
    is_tip_lost = lost_objects and re.fullmatch(OBJECT_ID, tip) and bytes.fromhex(tip.decode()) not in objects
    return bool(is_tip_lost) and _begins_anew(old, new, objects)


def _begins_anew(old: RecordedRepository, new: RecordedRepository, objects: ObjectSet) -> bool:
    """Whether it is another repository, as after `rm -rf .git; git init`."""
    if new.ref_store.uses_reftable:  # its reflog is in the tables, so go by whether any earlier commit is left
        return not any(each in objects for each in _ids(old.refs.values()))
    # The reflog is then missing, or has another first line. `git reflog expire` only shortens it.
    old_log, new_log = (each.read(f"{each.git_dir}/logs/HEAD") for each in (old, new))
    return new_log is None or (new_log.startswith(b"0" * 40) and new_log.split(b"\n")[0] not in (old_log or b""))


def _ids(values: Iterable[bytes]) -> list[bytes]:
    return [bytes.fromhex(value.decode()) for value in values if re.fullmatch(OBJECT_ID, value)]
