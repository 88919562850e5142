"""What a person has already approved. A grant only ever turns `ask` into `allow`, and only this module changes one."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

import trio

from guardfs.base.long_paths import status
from guardfs.base.paths import is_within, lineage
from guardfs.base.terms import Operation, Scope
from guardfs.core.approval.file_states import FileState, FileStates
from guardfs.core.approval.requests import CommandRequest, Effect, FileRequest, Kind, Need, Request
from guardfs.core.approval.saved_grants import SavedGrants
from guardfs.core.approval.tasks import Extent, Task
from guardfs.core.process.procfs import is_alive
from guardfs.core.process.tree import Process

ANY_COMMAND = "*"


class GrantType(Enum):
    SAVE = auto()  # `once` for a file: one program's whole save of it
    START = auto()  # `once` for a command or a control request
    CONNECTION = auto()  # `once` for a host
    ANNOUNCED = auto()  # `once` for a file that a hook asked about, before its program has started
    OWN_FILE = auto()  # a program may remove what it was allowed to create
    COMMAND = auto()  # scope `command`, and what an approved command passes on to its children
    INSTALLER = auto()  # the folders that an approved installer writes
    TASK = auto()  # one of the paths that a question named as its whole task
    NEW_WORKSPACE = auto()  # the folder that such a task makes, where anyone may then work
    SESSION = auto()
    ALWAYS = auto()


class Holder(Enum):
    PROGRAM = auto()  # one process, until it executes another program
    TREE = auto()  # one process and its descendants
    ANYONE = auto()


class Life(NamedTuple):
    scope: Scope | None  # what the log and `guardfs grants` call it
    holder: Holder  # a grant for a request that has no process is anyone's
    unused_seconds: float = math.inf  # from the answer to the first use
    idle_seconds: float = math.inf  # from each use, or from the close of the file or connection
    needs_same_file: bool = False  # it destroys nothing that somebody else has changed since the question


LIVES = {
    GrantType.SAVE: Life(Scope.ONCE, Holder.PROGRAM, 10, 2, needs_same_file=True),
    GrantType.START: Life(Scope.ONCE, Holder.PROGRAM, 600, 0),
    GrantType.CONNECTION: Life(Scope.ONCE, Holder.PROGRAM, 60, 2),
    GrantType.ANNOUNCED: Life(Scope.ONCE, Holder.ANYONE, 600, 2, needs_same_file=True),
    GrantType.OWN_FILE: Life(None, Holder.PROGRAM, needs_same_file=True),
    GrantType.COMMAND: Life(Scope.COMMAND, Holder.TREE),
    GrantType.INSTALLER: Life(Scope.COMMAND, Holder.TREE),
    GrantType.TASK: Life(Scope.TASK, Holder.TREE, needs_same_file=True),
    GrantType.NEW_WORKSPACE: Life(Scope.SESSION, Holder.ANYONE, needs_same_file=True),
    GrantType.SESSION: Life(Scope.SESSION, Holder.ANYONE),
    GrantType.ALWAYS: Life(Scope.ALWAYS, Holder.ANYONE),
}
_LASTING = {
    Scope.COMMAND: GrantType.COMMAND,
    Scope.TASK: GrantType.SESSION,  # a connection's task is the rest of the run
    Scope.SESSION: GrantType.SESSION,
    Scope.ALWAYS: GrantType.ALWAYS,
}
_ONCE = {Kind.COMMAND: GrantType.START, Kind.CONTROL: GrantType.START, Kind.NETWORK: GrantType.CONNECTION}

_WHOLE_FOLDERS = (Extent.NEW_FOLDER, Extent.WORKSPACE, Extent.FOLDER, Extent.HOOKS, Extent.PROTECTED)
_ALL_EFFECTS = frozenset(Effect)
_HARMLESS = frozenset({Effect.METADATA, Effect.APPEND})
_REMOVAL = frozenset({Effect.REMOVE})
# What `once` covers, by the effect that its question showed.
_COVERED = {
    Effect.METADATA: frozenset({Effect.METADATA}),
    Effect.APPEND: _HARMLESS,
    Effect.REMOVE: _REMOVAL,
    Effect.SAVE: _ALL_EFFECTS - {Effect.MOVE_FOLDER},
    Effect.MOVE_FOLDER: _ALL_EFFECTS,
}


@dataclass(eq=False)
class Grant:
    """What one answer has approved, for whom and for how long."""

    id: str
    type: GrantType
    kind: Kind
    name: str
    label: str = ""
    folder: bool = False  # covers all beneath `name`
    makes_folders: bool = False  # covers new folders beneath `name`, as `mkdir -p` needs
    effects: frozenset[Effect] = _ALL_EFFECTS
    process: Process | None = None
    state: FileState | None = None
    shown: object = None  # the new content that its question showed, which its first use must bring
    deadline: float = math.inf
    holds: int = 0  # open files and connections, which keep it alive past the deadline
    cancelled: bool = False
    extent: Extent | None = None  # for a task
    reaches_protected: bool = False  # for a task's single file
    made: set[int] = field(default_factory=set)  # the inodes that a task has put in its new folder

    @property
    def life(self) -> Life:
        return LIVES[self.type]

    @property
    def scope(self) -> Scope | None:
        return self.life.scope

    @property
    def expired(self) -> bool:
        return self.cancelled or (not self.holds and trio.current_time() >= self.deadline)


class Grants:
    """One guard's grants, and the saved ones of its workspace."""

    def __init__(self, session: str, saved: SavedGrants | None = None) -> None:
        self.states = FileStates()
        self._session = session
        self._saved = saved
        self._serial = count(1)
        self._live: dict[tuple[Kind, str], list[Grant]] = {}
        self._prune_at = 256

    def add_once(self, request: Request, states: Mapping[str, FileState]) -> None:
        """Cover this request alone. `states` are those of its paths when the question was asked."""
        for need in request.needs:
            grant_type = _ONCE.get(need.kind, GrantType.ANNOUNCED if request.announced else GrantType.SAVE)
            grant = self._new(grant_type, need.kind, need.name, request, folder=need.folder and not need.protected)
            grant.makes_folders = request.makes_folder
            if grant_type is GrantType.CONNECTION and grant.process and not is_alive(grant.process.identity):
                grant.process = None  # its client has given up, and the retry is a new process
            grant.state = None if grant.folder else states.get(need.name)
            if isinstance(request, FileRequest):
                is_new = request.effect is Effect.APPEND and grant.state is not None and grant.state.stamp is None
                grant.effects = _COVERED[Effect.SAVE if is_new or request.begins_a_save else request.effect]
                grant.shown = request.shown
            elif grant_type is GrantType.SAVE:
                grant.effects = _COVERED[Effect.SAVE]

    def add_lasting(self, request: Request, scope: Scope, wider: str | None = None) -> None:
        """Cover all that the request needs. `wider` is a folder that holds its path, or one of a need's wider names."""
        wanted = []
        for need in request.needs:
            inside = wider is not None and (is_within(need.name, wider) if need.is_path else wider in need.wider)
            if wider is not None and inside:
                wanted.append((need.kind, wider, need.is_path))
            if need.protected or not inside:
                wanted.append((need.kind, need.name, (need.folder or request.makes_folder) and not need.protected))
        for kind, name, folder in dict.fromkeys(wanted):
            label = request.raw_command if kind is Kind.COMMAND and name != wider else name
            if scope is Scope.ALWAYS and self._saved is not None:
                self._saved.add(kind, name, folder, label)
            else:
                grant = self._new(_LASTING[scope], kind, name, request, folder=folder)
                grant.label, grant.makes_folders = label, request.makes_folder

    def add_kind(self, name: str) -> None:
        """Cover each command whose need has this among its wider names, for as long as the guard runs."""
        grant = Grant(f"{self._session}-g{next(self._serial)}", GrantType.SESSION, Kind.COMMAND, name, name)
        self._live.setdefault((Kind.COMMAND, name), []).append(grant)

    def add_task(self, task: Task, request: Request, states: Mapping[str, FileState]) -> None:
        """Cover what the question named as its task. A folder that was called new must have been so."""
        for path, extent in task.reaches:
            is_new = extent in (Extent.NEW_FOLDER, Extent.WORKSPACE)
            if is_new and states[path].stamp is not None:
                continue
            grant_type = GrantType.NEW_WORKSPACE if extent is Extent.WORKSPACE else GrantType.TASK
            grant = self._new(grant_type, Kind.WRITE, path, request, folder=extent in _WHOLE_FOLDERS)
            grant.extent, grant.state = extent, states[path] if is_new or extent is Extent.FILE else None
            # A task that is guessed from one write covers no other protected file. A command's task lists its files.
            grant.reaches_protected = task.command is not None or any(path == need.name for need in request.needs)
            grant.process = task.holder if grant_type is GrantType.TASK else None

    def note_made(self, grants: Iterable[Grant], path: str) -> None:
        """Records that a change under these grants made `path`, so that a new-folder task may change it again."""
        for grant in grants:
            if grant.extent is Extent.NEW_FOLDER and is_within(path, grant.name) and (found := status(path)):
                grant.made.add(found.st_ino)

    def add_own_file(self, request: Request, path: str) -> None:
        """Lets the request's program remove or rename the file that it has just created at `path`."""
        if request.actor is not None:
            grant = self._new(GrantType.OWN_FILE, Kind.WRITE, path, request)
            grant.state = self.states.of(path)

    def covering(self, request: Request) -> list[Grant] | None:
        """One grant for each need, or None if any need lacks one."""
        if self._saved is not None:
            self._saved.refresh()
        found = []
        for need in request.needs:
            grant = next((each for each in self._reaching(need, request) if self._applies(each, request)), None)
            if grant is None:
                return None
            found.append(grant)
        return found

    def outdated(self, request: Request) -> list[str]:
        """The paths that were approved for this request's program, and that somebody else has changed since."""
        grants = (grant for need in request.needs for grant in self._named(need.kind, need.name))
        own = (grant for grant in grants if grant.scope is Scope.ONCE and _is_held_by(grant, request))
        return list({each.name: None for each in own if each.state and not self.states.is_intact(each.state)})

    def spend(self, request: Request, grants: list[Grant]) -> None:
        """Uses these grants for a request that is going ahead, and restarts their idle time."""
        for grant in grants:
            grant.shown = None
            grant.cancelled |= grant.extent is Extent.ONE_FILE
            grant.deadline = trio.current_time() + grant.life.idle_seconds
        if isinstance(request, CommandRequest) and grants:
            self._pass_on(request, grants)

    def hold(self, grants: Iterable[Grant]) -> None:
        for grant in grants:
            grant.holds += 1

    def release(self, grants: Iterable[Grant]) -> None:
        for grant in grants:
            grant.holds -= 1
            grant.deadline = max(grant.deadline, trio.current_time() + grant.life.idle_seconds)

    def cancel_once(self, request: Request) -> None:
        """End the `once` grants that an earlier call has left, and that would cover this request."""
        for need in request.needs:
            for grant in list(self._reaching(need, request)):
                if grant.scope is Scope.ONCE and _is_held_by(grant, request):
                    grant.cancelled = True

    def listed(self) -> list[Grant]:
        """Those of this guard that outlast one operation."""
        self._prune()
        return [grant for grants in self._live.values() for grant in grants if grant.scope not in (None, Scope.ONCE)]

    def revoke(self, grant_id: str) -> bool:
        revoked = [grant for grant in self.listed() if grant.id == grant_id]
        for grant in revoked:
            grant.cancelled = True
        return bool(revoked)

    def _pass_on(self, request: CommandRequest, grants: list[Grant]) -> None:
        """An approved command's children are approved with it, and an installer gets its folders."""
        was_shown = any(grant.name not in (ANY_COMMAND, *request.wider) for grant in grants)
        if request.pid is None or not (was_shown or request.opens):
            return
        for path in request.removes if was_shown else ():
            self._new(GrantType.COMMAND, Kind.WRITE, path, request, folder=True).effects = _REMOVAL
        self._new(GrantType.COMMAND, Kind.COMMAND, ANY_COMMAND, request).label = request.raw_command
        for folder in request.opens:
            self._new(GrantType.INSTALLER, Kind.WRITE, folder, request, folder=True)
            while not os.path.lexists(folder := os.path.dirname(folder)):
                self._new(GrantType.INSTALLER, Kind.WRITE, folder, request)

    def _new(self, grant_type: GrantType, kind: Kind, name: str, request: Request, folder: bool = False) -> Grant:
        serial, life = next(self._serial), LIVES[grant_type]
        if serial >= self._prune_at:
            self._prune()
            self._prune_at = serial + 256 + len(self._live)
        grant = Grant(f"{self._session}-g{serial}", grant_type, kind, name, name, folder)
        grant.process = request.actor.process if request.actor and life.holder is not Holder.ANYONE else None
        grant.deadline = trio.current_time() + life.unused_seconds
        self._live.setdefault((kind, name), []).append(grant)
        return grant

    def _prune(self) -> None:
        for key, grants in list(self._live.items()):
            grants[:] = [each for each in grants if not each.expired and _is_still_usable(each)]
            if not grants:
                del self._live[key]

    def _named(self, kind: Kind, name: str) -> Iterator[Grant]:
        if self._saved is not None:
            for saved in self._saved.named(kind, name):
                yield Grant(saved["id"], GrantType.ALWAYS, kind, name, folder=saved["folder"])
        yield from (grant for grant in self._live.get((kind, name), ()) if not grant.expired)

    def _reaching(self, need: Need, request: Request) -> Iterator[Grant]:
        """The grants whose name reaches the need, whoever holds them."""
        if need.kind is Kind.COMMAND:
            yield from self._named(need.kind, ANY_COMMAND)
        exact = [grant for grant in self._named(need.kind, need.name) if grant.extent is None]
        own = [grant for grant in exact if grant.type is GrantType.OWN_FILE]
        yield from (grant for grant in exact if grant not in own and _passes_protection(grant, need, exact=True))
        for name in need.wider:
            yield from self._named(need.kind, name)
        if need.owner is not None:
            is_own = any(self._applies(grant, request) for grant in own)
            yield from (
                each
                for each in self._named(need.kind, need.owner)
                if self._covers_side_file(each, need, request, is_own)
            )
        for folder in lineage(os.path.dirname(need.name)) if need.is_path else ():
            for grant in (each for each in self._named(need.kind, folder) if each.extent is None):
                if (grant.folder or (grant.makes_folders and request.makes_folder)) and _passes_protection(
                    grant, need, False
                ):
                    yield grant
        for path in lineage(need.name) if need.kind is Kind.WRITE else ():
            yield from (each for each in self._named(need.kind, path) if _is_in_task(each, need, request))
        if isinstance(request, FileRequest) and need.name in request.vacates:
            yield from own

    def _covers_side_file(self, grant: Grant, need: Need, request: Request, is_own: bool) -> bool:
        """Whether a file's grant covers its lock or backup. One that existed before, like Gemfile.lock, does not."""
        if grant.folder or grant.extent or grant.type in (GrantType.INSTALLER, GrantType.OWN_FILE):
            return False
        if is_own or need.journal:
            return True
        is_saving = grant.scope is Scope.ONCE or any(each.name == grant.name for each in request.needs)
        return is_saving and self.states.of(need.name).stamp is None

    def _applies(self, grant: Grant, request: Request) -> bool:
        """Whether the grant is for this program, this kind of change, and the state that was shown."""
        shown = request.shown if isinstance(request, FileRequest) else None
        if request.effect not in grant.effects or grant.shown not in (None, shown):
            return False
        if not _is_held_by(grant, request):
            return False
        if grant.state is None or not grant.life.needs_same_file:
            return True
        is_harmless = request.effect in _HARMLESS and grant.scope is Scope.ONCE
        return is_harmless or self.states.is_intact(grant.state)


def _passes_protection(grant: Grant, need: Need, exact: bool) -> bool:
    if not need.protected:
        return True
    return need.installable if grant.type is GrantType.INSTALLER else exact and not grant.folder


def _is_in_task(grant: Grant, need: Need, request: Request) -> bool:
    """Whether a task's grant, for the need's path or a folder above it, covers the need."""
    match grant.extent:
        case Extent.NEW_FOLDER:
            return not need.protected and ((found := status(need.name)) is None or found.st_ino in grant.made)
        case Extent.WORKSPACE | Extent.FOLDER:
            return not need.protected
        case Extent.PROTECTED:
            return need.protected
        case Extent.HOOKS:
            return (need.hook or not need.protected) and (need.name != grant.name or request.makes_folder)
        case Extent.FILE:
            is_covered = grant.reaches_protected or not need.protected
            return is_covered and need.name == grant.name and request.effect is not Effect.MOVE_FOLDER
        case Extent.EMPTY_FOLDER:
            removes_it = request.effect is Effect.REMOVE and os.path.isdir(need.name) and not os.path.islink(need.name)
            return need.name == grant.name and (request.makes_folder or removes_it)
        case Extent.ONE_FILE:
            is_brought = request.operation is Operation.RENAME and request.effect is Effect.SAVE
            is_there = need.name == request.target and os.path.dirname(need.name) == grant.name
            return is_brought and is_there and not need.protected
    return False


def _is_held_by(grant: Grant, request: Request) -> bool:
    if grant.process is None:
        return True
    processes = request.actor.lineage if request.actor else []
    if grant.life.holder is Holder.TREE:
        return any(each.identity == grant.process.identity for each in processes)
    return bool(processes) and processes[0].program == grant.process.program


def _is_still_usable(grant: Grant) -> bool:
    is_gone = grant.type is GrantType.OWN_FILE and grant.state is not None and grant.state.stamp is None
    return not is_gone and (grant.process is None or is_alive(grant.process.identity))
