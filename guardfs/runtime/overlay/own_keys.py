"""The sandbox's own copy of a settings file: the host's file, with the unknown keys that the sandbox has changed.

Only those changes are stored, in guardfs's cache, where later runs find them. Each applies until the host changes
the same key. So the copy follows the host's file, and the host's file never gets an unknown key.
"""

import json
import os
import stat
import zlib
from contextlib import suppress

from guardfs.base import places
from guardfs.base.errors import GuardfsError
from guardfs.base.files import read_regular_file
from guardfs.base.storage import replace_file
from guardfs.base.terms import Verdict
from guardfs.core.overlay.inodes import STAGED, Node, NodeTable, proc_path
from guardfs.core.policy.contents import MAX_JUDGED_BYTES
from guardfs.core.policy.settings_keys import UNREADABLE, Edit, KeyRules, Split, key_rules
from guardfs.core.policy.verdicts import Policy


class OwnKeys:
    def __init__(self, policy: Policy, nodes: NodeTable) -> None:
        self._policy = policy
        self._nodes = nodes
        self._names = {  # spares every other file the work of finding its path
            os.fsencode(os.path.basename(glob.folder))
            for glob, rule in policy.rules
            if "content" in rule.table and not rule.table["content"].startswith("git-")
        }
        self._latest: dict[str, tuple[bytes, bytes, bytes]] = {}  # the host's content, the edits, and the copy

    def copy_of(self, node: Node, found: os.stat_result) -> bytes | None:
        """What the sandbox reads, or None where that is the host's file."""
        if node.name not in self._names or node.role == STAGED or not stat.S_ISREG(found.st_mode):
            return None
        with suppress(OSError, *UNREADABLE):
            path = self._nodes.path(node)
            if rules := self._rules_at(path):
                stored = read_regular_file(_store(path), MAX_JUDGED_BYTES)
                host = read_regular_file(proc_path(self._nodes.fd(node)), MAX_JUDGED_BYTES)
                if self._latest.get(path, ())[:2] != (host, stored):
                    edits = (Edit(*each) for each in json.loads(stored)[path])
                    self._latest[path] = host, stored, rules.edited(host, edits)
                return self._latest[path][2]
        return None

    def size_of(self, node: Node, found: os.stat_result) -> int:
        if node.name not in self._names:
            return found.st_size
        if (copy := self.copy_of(node, found)) is None:
            return found.st_size
        return len(copy) if found.st_nlink else node.size  # the readers of a replaced file still have its old copy

    def save(self, path: str, written: bytes, split: Split) -> None:
        """Call this just before `split.for_host` lands, so that the sandbox reads back `written`."""
        if not split.unknown:
            self.drop(path)
            return
        stored = json.dumps({path: split.unknown}, default=str).encode()
        try:
            places.make_private(os.path.dirname(_store(path)))
        except GuardfsError as error:
            raise PermissionError(str(error)) from error
        replace_file(_store(path), stored, durable=False)
        self._names.add(os.fsencode(os.path.basename(path)))
        self._latest[path] = split.for_host, stored, written

    def drop(self, path: str) -> bool:
        """Removes the sandbox's copy, so that it sees the host's file again. Returns whether there was one."""
        if os.fsencode(os.path.basename(path)) in self._names and self._rules_at(path):
            with suppress(FileNotFoundError):
                os.unlink(_store(path))
                return True
        return False

    def _rules_at(self, path: str) -> KeyRules | None:
        """The file's key rules, or None. Where every write asks, as without the agent's profile, there are none."""
        rules = key_rules(self._policy, self._policy.judge_write(path).content)
        routine = rules and self._policy.judge_write(path, exempt=lambda _, __, decision: decision.content is not None)
        return rules if routine and routine.verdict is Verdict.ALLOW else None


def _store(path: str) -> str:
    return os.path.join(places.cache_dir(), "keys", f"{zlib.crc32(os.fsencode(path)):08x}")
