"""Keeps what the overlay's approved changes replace, and notes what they leave."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass

import trio

from guardfs.base.long_paths import lstat
from guardfs.base.paths import is_within
from guardfs.base.terms import Operation
from guardfs.core.approval.changes import Change, ChangeObserver
from guardfs.core.approval.requests import Request
from guardfs.history.changes.copies import Copies
from guardfs.history.changes.files import FileState, file_state, same
from guardfs.history.changes.open_changes import OpenChanges, moved
from guardfs.history.changes.own_writes import OwnWrites
from guardfs.history.changes.steps import Action, Stage, Step

_COPIED_IN_PLACE = 64 << 10  # a smaller file is copied sooner than a thread would start
_REMEMBERED_DRAFTS = 256


@dataclass(eq=False)
class _Rename:
    """Steps that count only if the rename works."""

    move: Step
    replaced: Step | None


class FileRecorder(ChangeObserver):
    """A file that is changed many times in a row has one step, and so one copy."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._open = OpenChanges()
        self._writes = OwnWrites()
        self._latest: dict[str, Step] = {}  # by the name that the step's file has now
        self._offered: set[Step] = set()  # kept for a change that has not begun
        self._renames: dict[Change, _Rename] = {}
        self._drafts: dict[str, None] = {}  # the newest files that the overlay made with no approval needed

    async def keep(self, change: Change) -> None:
        if change.operation is Operation.LINK:
            await self._keep_name(change.paths[-1])
        elif change.operation is not Operation.RENAME:
            await self._keep_name(change.path, _action(change))
        elif self._is_a_save(change):
            await self._keep_name(change.paths[-1])
        elif _makes_a_backup(change):
            await self._keep_name(change.path)
        else:
            await self._keep_rename(change)

    def begin(self, change: Change) -> None:
        if rename := self._renames.get(change):
            steps = [step for step in (rename.replaced, rename.move) if step]
        else:
            steps = [step for path in change.paths if (step := self._covering(path, _action(change)))]
        # A stale entry would blame a later file that gets the same inode, so only what will be settled is followed.
        is_followed = not change.native and change.operation in (Operation.WRITE, Operation.METADATA)
        if steps and is_followed and (found := _status(change.path)):
            self._writes.before(found, is_first=change.path not in self._open)
        self._open.begin(change)
        self._track_drafts(change, has_step=bool(steps))
        for step in steps:
            step.stage = Stage.OPEN
            self._offered.discard(step)
        self._copies.update(steps)

    def end(self, change: Change, inode: int = 0) -> None:
        names = self._open.end(change)
        if not inode and (found := _status(change.path)):  # a change of one call, such as a resize
            self._writes.after(found)
        if rename := self._renames.pop(change, None):
            self._end_rename(rename)
            return
        for name in names:
            if step := self._latest.get(name):
                self._settle(name, step, still_open=name in self._open, written=inode)

    def before_write(self, fd: int) -> None:
        self._writes.before(os.fstat(fd))

    def after_write(self, fd: int) -> None:
        self._writes.after(os.fstat(fd))

    def close(self) -> None:
        for name, step in list(self._latest.items()):
            if step.stage is Stage.OPEN:
                self._settle(name, step)
        self._copies.remove(list(self._offered))

    def cannot_keep(self, request: Request) -> str | None:
        """The file whose content the request would destroy, if no copy of it can be made."""
        path = request.target or request.path
        if path is None or request.operation not in (Operation.WRITE, Operation.DELETE, Operation.RENAME):
            return None
        found = _status(path)
        if found is None or not stat.S_ISREG(found.st_mode):
            return None
        if (step := self._latest.get(path)) and step.action is Action.CHANGE and self._continues(path, step.action):
            return path if step.lacks_copy else None
        return path if found.st_size > self._copies.room_for(path) or not os.access(path, os.R_OK) else None

    def size_at_stake(self, request: Request) -> int:
        path = request.target or request.path
        found = _status(path) if path and request.operation is not Operation.READ else None
        return found.st_size if found and stat.S_ISREG(found.st_mode) else 0

    async def _keep_name(self, path: str, action: Action = Action.CHANGE) -> None:
        if self._continues(path, action):
            return
        step = await self._take(path, action)
        if self._continues(path, action):  # another writer came first, and our copy may be torn
            self._copies.remove([step])
            return
        self._seal(path)
        self._offer([step])
        self._latest[path] = step

    async def _keep_rename(self, change: Change) -> None:
        source, target = change.path, change.paths[-1]
        replaces = not change.exchange and os.path.lexists(target)
        replaced = await self._take(target, Action.CHANGE) if replaces else None
        if earlier := self._renames.pop(change, None):
            self._withdraw(earlier)
        for name in (source, target):
            self._seal(name)
        move = Step(source, _state(source), None, None, target, Action.EXCHANGE if change.exchange else Action.MOVE)
        self._offer([step for step in (replaced, move) if step])
        self._renames[change] = _Rename(move, replaced)

    def _end_rename(self, rename: _Rename) -> None:
        move, replaced = rename.move, rename.replaced
        source, target = move.names
        arrived = _state(target)
        if move.action is Action.EXCHANGE:
            worked = bool(arrived and move.before and arrived.inode == move.before.inode)
        else:
            worked = not os.path.lexists(source)
        if arrived is None or not worked:
            self._withdraw(rename)
            return
        if arrived.is_folder or move.action is Action.EXCHANGE:
            for name in [name for name in self._latest if is_within(name, source) or is_within(name, target)]:
                now = moved(name, source, target) if is_within(name, source) else moved(name, target, source)
                self._seal(name, now)
        if replaced:
            replaced.after, replaced.stage = None, Stage.SETTLED
            self._note_a_loss(replaced)
        move.after, move.stage = arrived, Stage.SETTLED
        self._copies.update([step for step in (replaced, move) if step])

    def _track_drafts(self, change: Change, has_step: bool) -> None:
        if change.operation in (Operation.RENAME, Operation.DELETE):
            for path in list(self._drafts) if change.folder or change.exchange else change.paths:
                self._drafts.pop(path, None)
        elif change.operation is Operation.CREATE and not has_step and not change.folder:
            self._drafts[change.path] = None
            if len(self._drafts) > _REMEMBERED_DRAFTS:
                del self._drafts[next(iter(self._drafts))]

    def _is_a_save(self, change: Change) -> bool:
        """A new file put in another's place: taking that back must not bring the draft back."""
        found = _status(change.path)
        if found is None:
            return True  # the draft is staged
        if change.exchange or not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
            return False
        if step := self._current(change.path):
            return step.before is None
        is_draft = change.from_draft or change.path in self._drafts
        return is_draft and os.path.dirname(change.path) == os.path.dirname(change.paths[-1])

    def _continues(self, path: str, action: Action) -> bool:
        """Whether the latest step for this name already holds all that another change could destroy."""
        step = self._covering(path, action)
        if step is None or step in self._offered:
            return step is not None
        # Only an unbroken run of changes to one plain file folds into a step: folders and other names depend on order.
        found = _status(path)
        return found is not None and stat.S_ISREG(found.st_mode) and found.st_nlink == 1

    def _covering(self, path: str, action: Action) -> Step | None:
        step = self._current(path)
        if step is not None and step.action is Action.METADATA and action is not Action.METADATA:
            self._seal(path)
            return None
        return step

    def _current(self, path: str) -> Step | None:
        """The latest step for a name, unless someone else has changed the file since."""
        step = self._latest.get(path)
        if step is None:
            return None
        found, after = _status(path), step.after
        if step.stage is Stage.OPEN:
            if found is None or self._writes.is_own(found):
                return step
        elif (found and (found.st_ino, found.st_ctime_ns, found.st_mtime_ns, found.st_size)) == (
            after and (after.inode, after.changed, after.modified, after.size)
        ):
            return step
        self._seal(path)
        return None

    def _seal(self, path: str, now_at: str | None = None) -> None:
        """What happens to this name next belongs to another step."""
        step = self._latest.pop(path, None)
        if step in self._offered and step is not None:
            self._offered.discard(step)
            self._copies.remove([step])
        elif step is not None and step.stage is Stage.OPEN:
            self._settle(now_at or path, step)

    def _settle(self, name: str, step: Step, still_open: bool = False, written: int = 0) -> None:
        now = _state(name)
        if written and now and now.inode not in (written, step.after and step.after.inode):
            self._writes.disown(now.inode)  # the host has saved over it meanwhile
        if now and self._writes.has_other_writer(now, is_last=not still_open):
            now = now._replace(modified=0)  # so that undo finds it changed
        step.after, step.stage = now, Stage.OPEN if still_open else Stage.SETTLED
        self._note_a_loss(step)
        self._copies.update([step])
        if step.after is None and not still_open:
            self._latest.pop(name, None)

    def _note_a_loss(self, step: Step) -> None:
        if step.lacks_copy and not same(step.before, step.after):
            self._copies.missed[step.path] = None

    async def _take(self, path: str, action: Action) -> Step:
        found = _status(path)
        if action is Action.CHANGE and found and found.st_size > _COPIED_IN_PLACE:
            return await trio.to_thread.run_sync(self._copies.take, path)
        return self._copies.take(path, action)

    def _offer(self, steps: list[Step]) -> None:
        self._copies.add(steps)
        self._offered.update(steps)

    def _withdraw(self, rename: _Rename) -> None:
        steps = [step for step in (rename.replaced, rename.move) if step]
        self._offered.difference_update(steps)
        self._copies.remove(steps)


def _makes_a_backup(change: Change) -> bool:
    """An editor soon removes its backup, and in a native folder that needs no approval. So the content must be kept."""
    return change.native and not (change.folder or change.exchange) and change.paths[-1].startswith(change.path)


def _action(change: Change) -> Action:
    return Action.METADATA if change.operation is Operation.METADATA else Action.CHANGE


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return lstat(path)
    return None


def _state(path: str) -> FileState | None:
    with suppress(OSError):
        return file_state(path)
    return None
