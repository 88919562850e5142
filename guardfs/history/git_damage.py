"""Judges from two recorded states what has happened to a repository, without running git."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from guardfs.base.errors import StorageError
from guardfs.git.objects import ObjectSet, PackIndex, is_object_file, loose_id, object_hash
from guardfs.history.checkpoints.model import Entry, ancestors

_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_ESSENTIAL = ("objects", "refs", "refs/heads", "reftable/tables.list", "objects/info/alternates")
_REPLACEABLE = ("config", "logs", "hooks", "info")


class Damage(NamedTuple):
    is_broken: bool  # git cannot use it, or its history is gone: all of it must be put back
    missing: frozenset[str]  # otherwise these paths can be put back, and no branch moves

    def __bool__(self) -> bool:
        return self.is_broken or bool(self.missing)


class RecordedRepository:
    """A repository as a state's entries show it."""

    def __init__(self, git_dirs: Sequence[str], entries: Mapping[str, Entry], read: Callable[[Entry], bytes]) -> None:
        self.git_dir, self.common_dir = git_dirs
        self.entries = entries
        self._read = read

    def read(self, path: str) -> bytes | None:
        entry = self.entries.get(path)
        if entry and entry.is_file and not entry.gap:
            with suppress(StorageError):
                return self._read(entry)
        return None

    @cached_property
    def refs(self) -> dict[str, bytes]:
        """By name, with `HEAD`: an id in hex, `ref: NAME`, or whatever a damaged file holds."""
        packed = re.findall(rb"^(%b) (.+)$" % _ID, self.read(f"{self.common_dir}/packed-refs") or b"", re.MULTILINE)
        refs = {os.fsdecode(name): value for value, name in packed}
        for path, entry in self.entries.items():
            if path.startswith(f"{self.common_dir}/refs/") and entry.is_file and not path.endswith(".lock"):
                refs[path[len(self.common_dir) + 1 :]] = (self.read(path) or b"").strip()
        return refs | {"HEAD": (self.read(f"{self.git_dir}/HEAD") or b"").strip()}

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
        needed = [f"{self.common_dir}/{name}" for name in (*_ESSENTIAL, "HEAD")] + [f"{self.git_dir}/commondir"]
        faults = {path for path in needed if path not in self.entries or self.entries[path].is_link}
        faults |= {name for name, value in self.refs.items() if not re.fullmatch(rb"%b|ref: refs/.+" % _ID, value)}
        packed = (self.read(f"{self.common_dir}/packed-refs") or b"").splitlines()
        if not all(re.fullmatch(rb"#.*|\^%b|%b .+" % (_ID, _ID), line) for line in packed):
            faults.add("packed-refs")
        return faults

    @property
    def branch(self) -> str:
        return os.fsdecode(self.refs["HEAD"].removeprefix(b"ref: "))

    def has_sound_index(self) -> bool:
        raw = self.read(f"{self.git_dir}/index") or b""
        checksums = (object_hash(width, raw[:-width]).digest() for width in (20, 32))
        return raw.startswith(b"DIRC") and (raw.endswith(bytes(20)) or any(map(raw.endswith, checksums)))


def damage_between(old: RecordedRepository, new: RecordedRepository) -> Damage:
    """What `new` has lost. Commits, checkouts and repacking lose nothing."""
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
    lost_objects = bool(missing)
    parts = [f"{old.common_dir}/{name}" for name in _REPLACEABLE]
    gone = {path for path in parts if path in old.entries and path not in new.entries}
    if gone:
        missing |= {path for path in old.entries if path in gone or not gone.isdisjoint(ancestors(path))}
    index = f"{old.git_dir}/index"
    if old.entries.get(index) != new.entries.get(index) and old.has_sound_index() and not new.has_sound_index():
        missing.add(index)
    config = f"{old.common_dir}/config"
    if b"[core]" in (old.read(config) or b"") and b"[core]" not in (new.read(config) or b""):
        missing.add(config)
    missing |= {folder for path in missing for folder in ancestors(path) if folder in old.entries} - new.entries.keys()
    is_broken = bool(new.faults() - old.faults()) or _lost_history(old, new, objects, lost_objects)
    return Damage(is_broken, frozenset(missing))


def _differs(old: Entry, new: Entry) -> bool:
    """A copy and a hard link of one file have different digests, but that only causes a needless repair."""
    return old.size != new.size or (old.digest != new.digest and not old.gap and not new.gap)


def _lost_history(old: RecordedRepository, new: RecordedRepository, objects: ObjectSet, lost_objects: bool) -> bool:
    if new.branch in old.refs and new.branch not in new.refs:
        return True
    if f"{new.common_dir}/objects/info/alternates" in new.entries:
        return False  # its objects may lie elsewhere
    moved = (value for name, value in new.refs.items() if value != old.refs.get(name))
    tips = [bytes.fromhex(value.decode()) for value in moved if re.fullmatch(_ID, value)]
    if any(tip not in objects and tip not in old.objects for tip in tips):
        return True
    # After `rm -rf .git; git init`, the reflog is missing or begins anew. `git reflog expire` only shortens it.
    old_log, new_log = (each.read(f"{each.git_dir}/logs/HEAD") for each in (old, new))
    begins_anew = new_log is None or (new_log.startswith(b"0" * 40) and new_log.split(b"\n")[0] not in (old_log or b""))
    tip = old.refs.get(old.branch, old.refs["HEAD"])
    return lost_objects and begins_anew and bool(re.fullmatch(_ID, tip)) and bytes.fromhex(tip.decode()) not in objects
