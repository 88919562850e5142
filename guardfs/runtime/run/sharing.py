"""Files in and out of the sandbox's private /tmp: `guardfs share`, and what the agent leaves there."""

import os
import stat
from contextlib import suppress

import trio

from guardfs.base import places
from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.nofollow import LISTING, closing_descriptor, copy_content, opened_file, opened_folder
from guardfs.base.text import printable
from guardfs.base.wire import Message, text_field
from guardfs.core.approval.server import Connection
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.core.sandbox.streams import SHARED_INSIDE
from guardfs.runtime.guard import Guard

MAX_SHARED_BYTES = 1 << 30
_DOCUMENT_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".pdf", ".html", ".md", ".csv", ".mp4", ".webm")
_MAX_KEPT, _MAX_KEPT_BYTES = 50, 50 << 20


class Sharing:
    def __init__(self, guard: Guard, plan: MountPlan, sources: Sources) -> None:
        self._plan, self._sources, self._session = plan, sources, guard.session
        self._folder = plan.mount_at(SHARED_INSIDE).source or ""
        self._tmp = guard.facts.tmp
        guard.control_handlers["share"] = self._share
        guard.summary_parts.append(self._keep_documents)

    async def _share(self, message: Message, connection: Connection) -> Message:
        path = os.path.normpath(text_field(message, "path"))
        try:
            return {"path": await trio.to_thread.run_sync(self._show, path)}
        except OSError as error:
            raise ProtocolError(tr("Cannot share {path}: {cause}.", path=path, cause=error.strerror)) from error

    def _show(self, path: str) -> str:
        """A copy goes into a read-only folder. In a private /tmp, a link gives it its own name too."""
        found = os.stat(path)
        if not os.path.isabs(path) or not stat.S_ISREG(found.st_mode) or found.st_size > MAX_SHARED_BYTES:
            raise ProtocolError(tr("Only a file of up to 1 GB can be shared. For a folder, use `run --read-only`."))
        import shutil

        copy, inside = self._folder + path, SHARED_INSIDE + path
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copyfile(path, copy)
        if (mount := self._plan.mount_at(path)).kind is Kind.SCRATCH:
            with suppress(OSError):  # the sandbox has a file of its own under that name
                _link(self._sources.backing(mount), path.removeprefix(mount.path), inside)
                return path
        return inside

    def _keep_documents(self) -> list[str]:
        """Moves pictures and documents out of the top of /tmp, which is about to be removed."""
        kept = os.path.join(places.state_dir(), "unsaved", f"tmp-{self._session}")
        with suppress(OSError), closing_descriptor(os.open(self._tmp, LISTING)) as folder:
            for name in [name for name in os.listdir(folder) if name.lower().endswith(_DOCUMENT_SUFFIXES)][:_MAX_KEPT]:
                with suppress(OSError), opened_file(folder, name) as file:
                    if os.fstat(file).st_size <= _MAX_KEPT_BYTES:
                        with open(os.path.join(places.make_private(kept), name), "wb") as copy:
                            copy_content(file, copy.fileno())
        if not os.path.isdir(kept) or not os.isatty(2):
            return []
        return [tr("Pictures and documents from the sandbox's /tmp are kept in {folder}.", folder=printable(kept))]


def _link(root: str, relative: str, target: str) -> None:
    """Makes a link beneath a folder that the sandbox can write, and so follows none on the way."""

    def make(folder: int, name: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)

    above, name = os.path.split(relative)
    with opened_folder(above, root, make) as folder:
        try:
            os.symlink(target, name, dir_fd=folder)
        except FileExistsError:
            if os.readlink(name, dir_fd=folder) != target:
                raise
