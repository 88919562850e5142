"""Grants of scope `always`, kept for one workspace each."""

import os
import time

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.storage import editing_store, read_store
from guardfs.base.wire import Message

VERSION = 1
_FIELDS = {"id": str, "workspace": str, "kind": str, "name": str, "folder": bool, "label": str}


def _path() -> str:
    return os.path.join(places.state_dir(), "grants.json")


def all_saved() -> list[Message]:
    grants = read_store(_path(), VERSION).get("grants", [])
    if not isinstance(grants, list) or not all(
        isinstance(grant, dict) and all(isinstance(grant.get(key), kind) for key, kind in _FIELDS.items())
        for grant in grants
    ):
        raise StorageError(
            tr("{path} holds a damaged grant. Repair it, or move it away to start afresh.", path=_path())
        )
    return [masked(grant) for grant in grants]


def masked(grant: Message) -> Message:
    """A grant as it may be stored or listed, with no credential of its command."""
    if grant["kind"] != "command":
        return grant
    return grant | {"name": _stored_name(grant["name"]), "label": mask_credentials(grant["label"])}


def _stored_name(command: str) -> str:
    """A command that holds a credential goes by its hash, which still matches that command alone."""
    if mask_credentials(command) == command:
        return command
    from hashlib import sha256

    return "sha256:" + sha256(os.fsencode(command)).hexdigest()


def revoke_saved(grant_id: str) -> bool:
    if not any(grant["id"] == grant_id for grant in all_saved()):
        return False
    with editing_store(_path(), VERSION) as store:
        store["grants"] = [grant for grant in store["grants"] if grant["id"] != grant_id]
    return True


class SavedGrants:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._path = _path()
        self._stamp: object = None
        self._by_name: dict[tuple[str, str], list[Message]] = {}
        self._load()

    def named(self, kind: str, name: str) -> list[Message]:
        return self._by_name.get((kind, _stored_name(name) if kind == "command" else name), [])

    def add(self, kind: str, name: str, folder: bool, label: str) -> None:
        grant = {"id": f"saved-{os.urandom(4).hex()}", "scope": "always", "workspace": self._workspace, "kind": kind}
        grant_fields = {"name": name, "folder": folder, "label": label, "created": int(time.time())}
        with editing_store(self._path, VERSION) as store:
            store.setdefault("grants", []).append(masked(grant | grant_fields))

    def refresh(self) -> None:
        """Another process may have added or revoked one. A file that has become unreadable grants nothing."""
        if self._stamp != self._current_stamp():
            try:
                self._load()
            except StorageError:
                self._by_name = {}

    def _load(self) -> None:
        self._stamp = self._current_stamp()
        self._by_name = {}
        for grant in all_saved():
            if grant["workspace"] == self._workspace:
                self._by_name.setdefault((grant["kind"], grant["name"]), []).append(grant)

    def _current_stamp(self) -> object:
        try:
            found = os.stat(self._path)
        except OSError:
            return None
        return found.st_ino, found.st_ctime_ns, found.st_size
