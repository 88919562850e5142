"""A stored draft: a folder in the state folder, which nothing but `accept` and `discard` removes.

drafts/ID/draft.json    its workspaces, runs, policy file and the roots of its layers
drafts/ID/bases         the merge bases
drafts/ID/N/upper, work the Nth layer, as the kernel's overlayfs keeps it with `userxattr`
"""

import fcntl
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.base.storage import editing_store, read_store
from guardfs.history.drafts.bases import Bases
from guardfs.history.drafts.layers import Layer

VERSION = 1


class DraftBusyError(StorageError):
    """A run, an accept or a discard has the draft."""


def drafts_folder(*names: str) -> str:
    return os.path.join(places.state_dir(), "drafts", *names)


class Draft:
    """Its id is that of its first run. Anyone may read it, and only the holder of its lock may change it."""

    def __init__(self, draft_id: str) -> None:
        self.id, self.folder = draft_id, drafts_folder(draft_id)
        self.bases = Bases(os.path.join(self.folder, "bases"))
        self._file = os.path.join(self.folder, "draft.json")
        self._lock: int | None = None
        self._load()

    @classmethod
    def create(cls, session: str, workspaces: Sequence[str]) -> "Draft":
        """Makes an empty draft for a run, and locks it. The workspaces are real paths."""
        places.make_private(places.state_dir())
        with editing_store(drafts_folder(session, "draft.json"), VERSION, durable=False) as stored:
            stored.update(created=time.time(), workspaces=[*workspaces], runs=[session], roots=[])
        draft = cls(session)
        draft.lock()
        return draft

    def lock(self) -> None:
        """Takes the draft until `close`, or until this process ends. It does not wait."""
        try:
            lock = os.open(os.path.join(self.folder, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageError(tr("Cannot open draft {id}: {reason}.", id=self.id, reason=error.strerror)) from error
        try:
            fcntl.fcntl(lock, fcntl.F_OFD_SETLK, _WHOLE_FILE)
        except OSError:
            os.close(lock)
            raise DraftBusyError(tr("Draft {id} is in use. Wait for its run to end, or stop it.", id=self.id)) from None
        self._lock = lock
        self._load()

    def is_in_use(self) -> bool:
        """Whether another holder has the lock. Asking does not take it."""
        with suppress(FileNotFoundError), open(os.path.join(self.folder, "lock"), "rb") as lock:
            return self._lock is None and fcntl.fcntl(lock, fcntl.F_OFD_GETLK, _WHOLE_FILE)[:2] == _WHOLE_FILE[:2]
        return False

    def close(self) -> None:
        self.bases.close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def take_up(self, session: str) -> None:
        """Locks the draft for a later run."""
        self.lock()
        with editing_store(self._file, VERSION) as stored:
            stored["runs"].append(session)
        self._load()

    def note_policy_file(self, path: str) -> None:
        """A run's `--policy`, whose rules still say at the accept which files are protected."""
        with editing_store(self._file, VERSION) as stored:
            stored["policy_file"] = path
        self._load()

    def add_layers(self, roots: Sequence[str]) -> list[Layer]:
        """The layers over these real folders. Those that the draft lacks are made."""
        if new := [root for root in dict.fromkeys(roots) if root not in [layer.root for layer in self.layers]]:
            with editing_store(self._file, VERSION) as stored:
                for root in new:
                    layer = self._layer(len(stored["roots"]), root)
                    os.makedirs(layer.work, 0o700, exist_ok=True)
                    os.makedirs(layer.upper, exist_ok=True)
                    os.chmod(layer.upper, stat.S_IMODE(os.stat(root).st_mode))  # the mount's root shows this mode
                    stored["roots"].append(root)
            self._load()
        return [next(layer for layer in self.layers if layer.root == root) for root in roots]

    def layer_of(self, path: str) -> Layer | None:
        """The innermost layer over a real path."""
        covering = [layer for layer in self.layers if (path + "/").startswith(layer.root + "/")]
        return max(covering, key=lambda layer: len(layer.root), default=None)

    def pin(self, path: str) -> None:
        """Keeps a real path's state as its merge base. Call it before each call that may change the path in a layer.

        It does nothing once the layer hides the real file, and costs two `lstat` for a new one. Raises `OSError`.
        """
        if layer := self.layer_of(path):
            self.bases.pin(path, layer)

    def pin_tree(self, path: str) -> None:
        """Pins a folder and all in it, before it is renamed."""
        self.pin(path)
        for folder, folders, files in os.walk(path) if not os.path.islink(path) else ():
            for name in (*folders, *files):
                self.pin(os.path.join(folder, name))

    def remove(self) -> None:
        """Deletes the draft, and what earlier removals left when they were stopped. Hold its lock."""
        from guardfs.base.programs import run_program

        os.rename(self.folder, drafts_folder(f".{self.id}-{os.urandom(4).hex()}"))
        removed = [drafts_folder(name) for name in os.listdir(drafts_folder()) if name.startswith(".")]
        # These cope with any depth, and with folders that are closed to their owner, as the kernel's work folder is.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf", "--one-file-system"]):
            run_program([*command, "--", *removed], {"PATH": os.defpath}, seconds=3600)

    def _layer(self, number: int, root: str) -> Layer:
        return Layer(root, f"{self.folder}/{number}/upper", f"{self.folder}/{number}/work")

    def _load(self) -> None:
        stored = read_store(self._file, VERSION)
        if "runs" not in stored:
            self.close()
            raise StorageError(tr("There is no draft {id}.", id=self.id))
        self.created: float = stored["created"]
        self.workspaces: list[str] = stored["workspaces"]
        self.runs: list[str] = stored["runs"]
        self.policy_file: str | None = stored.get("policy_file")
        self.layers = [self._layer(number, root) for number, root in enumerate(stored["roots"])]


_WHOLE_FILE = fcntl.F_WRLCK.to_bytes(2, "little") + bytes(30)  # a `struct flock`


def all_drafts() -> list[Draft]:
    """Oldest first. One that cannot be read is left out, and `Draft(id)` says why."""
    found = []
    with suppress(FileNotFoundError):
        for name in (each for each in os.listdir(drafts_folder()) if not each.startswith(".")):
            with suppress(StorageError):
                found.append(Draft(name))
    return sorted(found, key=lambda draft: draft.created)


def drafts_holding(folder: str) -> list[Draft]:
    """Those of the workspaces that hold a real path, oldest first."""
    return [draft for draft in all_drafts() if is_within_any(folder, draft.workspaces)]


def draft_of(session: str) -> Draft | None:
    """The draft that a run wrote to, unless it has been accepted whole or discarded.

    Raises `StorageError` if the run's own draft is damaged, or is of an unknown version.
    """
    if session.isalnum() and os.path.exists(drafts_folder(session, "draft.json")):
        return Draft(session)
    return next((draft for draft in all_drafts() if session in draft.runs), None)
