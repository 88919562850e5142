"""Takes back one step, through `core.restore`, if that is safe. Stopped at any point, it can be run again."""

import errno
import os
import stat
from contextlib import ExitStack, suppress
from functools import partial

from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.nofollow import copy_content, opened_file
from guardfs.core import restore
from guardfs.core.restore import Place
from guardfs.history.changes.files import FileState, file_state_in, same
from guardfs.history.changes.steps import Action, Stage, Step, Steps
from guardfs.history.store import undo_folder

_MAX_PATH = 4096


class LeftAlone(Exception):
    """The step cannot be taken back safely. The text says why."""


class Restorer:
    def __init__(self, steps: Steps, session: str) -> None:
        self._steps, self._contents, self._session = steps, steps.contents, session
        self.displaced: str | None = None  # the folder that holds what was overwritten or removed
        self._made: set[int] = set()

    def take_back(self, step: Step) -> None:
        try:
            with ExitStack() as stack:
                # Removing the emptied folder above a protected file needs no approval, and so has no step.
                made = self._made if step.before and step.after is None and step.target is None else None
                ends = [stack.enter_context(restore.reached(name, made)) for name in step.names]
                if step.target is None:
                    self._put_back(step, *ends)
                else:
                    self._move_back(step, *ends)
        except (FileNotFoundError, NotADirectoryError) as error:
            if step.before is not None:
                raise LeftAlone(tr("a folder above it is gone, or is now a link")) from error
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                self._mark(step, Stage.SETTLED)
                raise LeftAlone(tr("the folder holds other files now")) from error
            raise LeftAlone(error.strerror) from error
        self._mark(step, Stage.UNDONE)

    def export(self, step: Step) -> str | None:
        """Writes a step's earlier content to a file that the person can open, and returns its path."""
        with suppress(OSError, StorageError):
            if step.copy and self._contents.is_intact(step.copy):
                with open(path := self._place_for(step, "earlier"), "xb") as file:
                    self._contents.write_to(step.copy, file.fileno())
                return path
        return None

    def _move_back(self, step: Step, source: Place, target: Place) -> None:
        at_source, at_target = file_state_in(*source), file_state_in(*target)
        if self._is_moved_back(step, at_source):
            return
        self._require_movable(step, at_source, at_target)
        step.after = at_target
        self._mark(step, Stage.UNDOING)
        restore.move(target, source, step.action is Action.EXCHANGE)

    def _is_moved_back(self, step: Step, at_source: FileState | None) -> bool:
        if step.action is Action.EXCHANGE:
            return step.stage is Stage.UNDOING and bool(
                at_source and step.after and at_source.inode == step.after.inode
            )
        return step.stage is not Stage.SETTLED and same(at_source, step.after or step.before)

    def _require_movable(self, step: Step, at_source: FileState | None, at_target: FileState | None) -> None:
        if not same(at_target, step.after or step.before) or (at_source is not None) != (
            step.action is Action.EXCHANGE
        ):
            raise LeftAlone(tr("it has changed since"))

    def _put_back(self, step: Step, place: Place) -> None:
        draft = f".guardfs-undo-{step.id}"
        if step.stage is Stage.UNDOING:
            restore.remove(Place(place.folder, draft))
        before, now = step.before, file_state_in(*place)
        if same(now, before):
            return
        is_as_left = self._is_as_left(step, now)
        if not is_as_left and not (step.stage is Stage.UNDOING and self._is_half_done(step, place, now)):
            self._require_as_left(step, now)
        self._require_copy(step, now)
        if before and _is_metadata_only(step, now):
            self._mark(step, Stage.UNDOING)
            restore.set_metadata(place, self._wanted(step, before))
            return
        if is_as_left:
            step.after = now
        self._mark(step, Stage.UNDOING)  # first, because a watcher would notice the link that sets it aside
        if is_as_left and now and now.is_file:
            self._set_aside(step, place, now)
        if before is None:
            restore.remove(place)
        elif now and before.is_file and before.links > 1 and now.links > 1 and now.inode == before.inode:
            restore.overwrite(place, self._wanted(step, before))
        else:
            restore.replace(place, self._wanted(step, before), draft, partial(_require_unchanged, place, now))

    def _is_as_left(self, step: Step, now: FileState | None) -> bool:
        is_remade_folder = bool(now and now.is_folder and now.inode in self._made and step.after is None)
        return is_remade_folder or (now is None if step.stage is Stage.OPEN else same(now, step.after))

    def _require_as_left(self, step: Step, now: FileState | None) -> None:
        if self._is_as_left(step, now):
            return
        if step.stage is Stage.OPEN:
            raise LeftAlone(tr("guardfs did not see its change end, so later changes to it cannot be told apart"))
        raise LeftAlone(tr("it has changed since"))

    def _require_copy(self, step: Step, now: FileState | None) -> None:
        before = step.before
        if (
            not before
            or _is_metadata_only(step, now)
            or before.is_folder
            or before.is_link
            or stat.S_ISFIFO(before.mode)
        ):
            return
        if self._steps.has_dropped(self._session, step):
            raise LeftAlone(tr("its copy was dropped when the undo store was full"))
        if not (step.copy and self._contents.is_intact(step.copy)):
            raise LeftAlone(tr("no copy of it was kept"))

    def _wanted(self, step: Step, state: FileState) -> restore.Wanted:
        fill = partial(self._contents.write_to, step.copy or b"")
        times = state.accessed, state.modified
        return restore.Wanted(state.mode, fill, state.content, (state.owner, state.group), times, state.attributes)

    def _is_half_done(self, step: Step, place: Place, now: FileState | None) -> bool:
        """Whether what is there can only be the work of an undo that was stopped."""
        if (before := step.before) is None or now is None:
            return now is None
        if now.inode != before.inode or stat.S_IFMT(now.mode) != stat.S_IFMT(before.mode):
            return False
        if not now.is_file or (now.size, now.content) == (before.size, before.content):
            return True
        if step.after and same(now._replace(mode=step.after.mode), step.after):
            return True
        with suppress(StorageError), opened_file(*place) as file, open(file, "rb", closefd=False) as part:
            return step.copy is not None and self._contents.read(step.copy, now.size).startswith(part.read())
        return False

    def _set_aside(self, step: Step, place: Place, now: FileState) -> None:
        """It may be the only copy of what the run made."""
        destination, self.displaced = self._place_for(step, "displaced"), undo_folder(self._session, "displaced")
        if now.links == 1:
            with suppress(OSError):  # safe, because its other name is about to go
                os.link(place.name, destination, src_dir_fd=place.folder, follow_symlinks=False)
                return
        with opened_file(*place) as source, open(destination, "xb") as copy:
            copy_content(source, copy.fileno())

    def _place_for(self, step: Step, kind: str) -> str:
        """A free name at the step's own path beneath the run's folder. Where that is taken or too long, at the top."""
        top = undo_folder(self._session, kind)
        with suppress(OSError):
            os.makedirs(os.path.dirname(destination := top + step.path), 0o700, exist_ok=True)
            if not os.path.lexists(destination) and len(os.fsencode(destination)) < _MAX_PATH:
                return destination
        os.makedirs(top, 0o700, exist_ok=True)
        destination = f"{top}/{step.id}-{os.fsdecode(os.fsencode(os.path.basename(step.path))[:200])}"
        with suppress(FileNotFoundError):
            os.unlink(destination)
        return destination

    def _mark(self, step: Step, stage: Stage) -> None:
        step.stage = stage
        self._steps.update(self._session, [step])


def _is_metadata_only(step: Step, now: FileState | None) -> bool:
    return bool(step.before and now and (step.action is Action.METADATA or (step.before.is_folder and now.is_folder)))


def _require_unchanged(place: Place, earlier: FileState | None) -> None:
    if not same(file_state_in(*place), earlier):
        raise LeftAlone(tr("it has changed since"))
