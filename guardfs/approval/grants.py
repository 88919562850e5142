"""What a person has already approved. A grant only ever turns `ask` into `allow`."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import trio

from guardfs.approval.actors import Identity, is_alive
from guardfs.approval.requests import Kind, Need, Request
from guardfs.approval.saved_grants import SavedGrants
from guardfs.base.paths import is_within
from guardfs.base.terms import Operation, Scope
from guardfs.base.wire import Message

IDLE_SECONDS = 2.0
UNCLAIMED_SECONDS = 600.0  # a hook's approval waits this long for its command to start
ANY_COMMAND = "*"
COMPANION_SUFFIXES = (".lock", "~")
_SQLITE_SUFFIXES = ("-journal", "-wal", "-shm")


@dataclass(eq=False)
class Grant:
    id: str
    scope: Scope
    kind: Kind
    name: str
    folder: bool = False  # covers all beneath `name`
    process: Identity | None = None
    installer: bool = False
    makes_folders: bool = False  # covers new folders beneath `name`, as `mkdir -p` needs
    only: Operation | None = None
    moves_folders: bool = True
    label: str = ""
    expires: float = math.inf
    open_files: int = 0

    def hold(self) -> None:
        self.open_files += 1

    def release(self) -> None:
        self.open_files -= 1
        self.touch()

    def touch(self) -> None:
        if self.scope is Scope.ONCE:
            self.expires = trio.current_time() + IDLE_SECONDS

    @property
    def expired(self) -> bool:
        return not self.open_files and trio.current_time() >= self.expires

    def to_json(self) -> Message:
        return {key: getattr(self, key) for key in ("id", "scope", "kind", "name", "folder", "label")} | {
            "pid": self.process and self.process.pid
        }


class Grants:
    def __init__(self, session: str, saved: SavedGrants | None = None) -> None:
        self._session = session
        self._saved = saved
        self._serial = count(1)
        self._live: dict[tuple[Kind, str], list[Grant]] = {}
        self._side_files: set[str] = set()
        self._prune_at = 256

    def add(self, request: Request, scope: Scope, folder: str | None = None) -> None:
        """Cover all that the request needs. `folder` widens the grant to a folder that holds the path."""
        process = request.actor.identity if request.actor and scope in (Scope.ONCE, Scope.COMMAND) else None
        wanted = []
        for need in request.needs:
            inside = folder is not None and need.is_path and is_within(need.name, folder)
            if folder is not None and inside:
                wanted.append((need.kind, folder, True))
            if need.protected or not inside:
                whole = need.folder or (request.makes_folder and scope is not Scope.ONCE)
                wanted.append((need.kind, need.name, whole and not need.protected))
        for kind, name, whole in dict.fromkeys(wanted):
            label = request.raw_command if kind is Kind.COMMAND else name
            if scope is Scope.ALWAYS and self._saved is not None:
                self._saved.add(kind, name, whole, label)
                continue
            grant = self._new(scope, kind, name, whole, process, label)
            grant.makes_folders = request.makes_folder
            if scope is Scope.ONCE and not whole:
                grant.only = None if request.may_begin_a_save else request.operation
                grant.moves_folders = request.moves_folder or request.actor is None
            if scope is Scope.ONCE and process is None:
                grant.expires = trio.current_time() + UNCLAIMED_SECONDS

    def pass_on(self, request: Request, grants: list[Grant]) -> None:
        """An approved command's children are approved with it, and an installer gets its folders."""
        process = request.actor.identity if request.actor else None
        was_shown = any(grant.name != ANY_COMMAND for grant in grants)
        if process is None or not (was_shown or request.opens):
            return
        for path in request.removes if was_shown else ():
            self._new(Scope.COMMAND, Kind.WRITE, path, True, process, path).only = Operation.DELETE
        self._new(Scope.COMMAND, Kind.COMMAND, ANY_COMMAND, False, process, request.raw_command)
        for folder in request.opens:
            self._new(Scope.COMMAND, Kind.WRITE, folder, True, process, folder).installer = True
            parent = os.path.dirname(folder)
            while not os.path.lexists(parent):
                self._new(Scope.COMMAND, Kind.WRITE, parent, False, process, parent).installer = True
                parent = os.path.dirname(parent)

    def covering(self, request: Request) -> list[Grant] | None:
        """One grant for each need, or None if any need lacks one."""
        if self._saved is not None:
            self._saved.refresh()
        found = []
        for need in request.needs:
            grant = next((each for each in self._reaching(need, request) if _binds(each, request)), None)
            if grant is None:
                return None
            found.append(grant)
        return found

    def spend(self, request: Request, grants: list[Grant]) -> None:
        for need, grant in zip(request.needs, grants, strict=False):
            if need.name.endswith(COMPANION_SUFFIXES) and not grant.folder and not os.path.lexists(need.name):
                self._side_files.add(need.name)
        for grant in grants:
            grant.touch()
            if grant.scope is Scope.ONCE and grant.kind in (Kind.COMMAND, Kind.CONTROL):
                grant.expires = -math.inf

    def listed(self) -> list[Grant]:
        """Those of this guard that outlast one operation."""
        self._prune()
        return [grant for grants in self._live.values() for grant in grants if grant.scope is not Scope.ONCE]

    def revoke(self, grant_id: str) -> bool:
        revoked = [grant for grant in self.listed() if grant.id == grant_id]
        for grant in revoked:
            self._live[grant.kind, grant.name].remove(grant)
        return bool(revoked)

    def _new(self, scope: Scope, kind: Kind, name: str, folder: bool, process: Identity | None, label: str) -> Grant:
        serial = next(self._serial)
        if serial >= self._prune_at:
            self._prune()
            self._prune_at = serial + 256 + len(self._live)
        grant = Grant(f"{self._session}-g{serial}", scope, kind, name, folder, process, label=label)
        self._live.setdefault((kind, name), []).append(grant)
        return grant

    def _prune(self) -> None:
        for key, grants in list(self._live.items()):
            grants[:] = [each for each in grants if not each.expired and (not each.process or is_alive(each.process))]
            if not grants:
                del self._live[key]

    def _named(self, kind: Kind, name: str) -> Iterator[Grant]:
        if self._saved is not None:
            for saved in self._saved.named(kind, name):
                yield Grant(saved["id"], Scope.ALWAYS, kind, name, saved["folder"])
        yield from (grant for grant in self._live.get((kind, name), ()) if not grant.expired)

    def _reaching(self, need: Need, request: Request) -> Iterator[Grant]:
        if need.kind is Kind.COMMAND:
            yield from self._named(need.kind, ANY_COMMAND)
        yield from (grant for grant in self._named(need.kind, need.name) if _opens(grant, need, exact=True))
        if not need.is_path:
            return
        for suffix in (*COMPANION_SUFFIXES, *_SQLITE_SUFFIXES):
            if need.kind is Kind.WRITE and need.name.endswith(suffix):
                for grant in self._named(need.kind, need.name.removesuffix(suffix)):
                    if not grant.folder and not grant.installer and self._is_side_file(need.name, grant, request):
                        yield grant
        folder = need.name
        while folder != "/":
            folder = os.path.dirname(folder)
            for grant in self._named(need.kind, folder):
                if (grant.folder or (grant.makes_folders and request.makes_folder)) and _opens(
                    grant, need, exact=False
                ):
                    yield grant

    def _is_side_file(self, path: str, grant: Grant, request: Request) -> bool:
        """Whether a save of the granted file owns this name. A Gemfile.lock is a file in its own right."""
        if path in self._side_files or path.endswith(_SQLITE_SUFFIXES):
            return True
        if os.path.lexists(path):
            return grant.scope is Scope.ONCE and path.endswith("~") and request.operation is not Operation.DELETE
        return grant.scope is Scope.ONCE or any(need.name == grant.name for need in request.needs)


def _opens(grant: Grant, need: Need, exact: bool) -> bool:
    if not need.protected:
        return True
    return need.installable if grant.installer else exact and not grant.folder


def _binds(grant: Grant, request: Request) -> bool:
    if grant.only not in (None, request.operation) or (request.moves_folder and not grant.moves_folders):
        return False
    if grant.process is None:
        return True
    only_removes = request.operation is Operation.DELETE and not request.may_begin_a_save
    if only_removes and grant.scope is Scope.ONCE and grant.only is None and not grant.folder:
        return False  # a shell becomes its last command, so `rm` can have the pid that was allowed a save
    lineage = request.actor.lineage if request.actor else []
    return any(each.identity == grant.process for each in (lineage[:1] if grant.scope is Scope.ONCE else lineage))
