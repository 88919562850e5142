"""Hides a workspace's tokens in a draft: a folder of copies with stand-ins lies between the layer and the workspace.

The kernel then copies the stand-ins into the draft, and `accept` puts the real values back.
"""

import os
import stat
import threading
from collections.abc import Callable
from contextlib import suppress

from guardfs.base.nofollow import closing_descriptor
from guardfs.base.paths import lineage
from guardfs.core.sandbox.bubblewrap import flat_name
from guardfs.core.sandbox.layers import LayerView
from guardfs.core.sandbox.plan import MountPlan
from guardfs.core.secrets.project_files import ProjectFiles
from guardfs.core.secrets.token_files import TokenFiles, content_of, overwrite


class LayerCopies:
    """A mounted layer keeps showing the file that it first found at a name. So a file gets its copy before it holds a
    token, and the copy is changed in place.

    `replace` gives a file new content in the draft itself.
    """

    is_busy = False

    def __init__(
        self,
        tokens: TokenFiles,
        files: ProjectFiles,
        plan: MountPlan,
        folder: str,
        replace: Callable[[LayerView, str, bytes], None],
    ) -> None:
        self._tokens, self._files, self._plan, self._replace = tokens, files, plan, replace
        self._made: dict[str, str] = {}  # each copy and each folder for one, by the real path
        self._lock = threading.Lock()
        for view in plan.layers.values():
            if view.may_be_direct:
                view.copies = f"{folder}/{flat_name(view.root)}"
                os.makedirs(view.copies, exist_ok=True)

    def refresh(self) -> None:
        with self._lock:
            for path in self._files.take(self._tokens.holds_tokens):
                if os.path.islink(path):
                    self._tokens.paths.note_link(path)
                elif (view := self._plan.layer_at(path)) and view.copies and os.path.isfile(path):
                    with suppress(FileNotFoundError):
                        self._copy(path, view.root, view.copies)
                        self._hide_if_showing(view, path)
            for path in sorted((each for each in self._made if not os.path.lexists(each)), reverse=True):
                with suppress(OSError):
                    (os.rmdir if os.path.isdir(self._made[path]) else os.unlink)(self._made.pop(path))

    def end(self) -> None:
        pass

    def _hide_if_showing(self, view: LayerView, path: str) -> None:
        """A layer looks for no copies in a folder that had none when the sandbox first came there."""
        real = content_of(path)
        if view.descriptor is not None and (shown := self._tokens.shown(path, real)) != real:
            seen = view.on_host(path)
            if not os.path.islink(seen) and content_of(seen) == real:
                self._replace(view, path, shown)

    def _copy(self, path: str, root: str, copies: str) -> None:
        copy, found = copies + path.removeprefix(root), os.stat(path)
        for folder in sorted(set(lineage(os.path.dirname(path))).difference(lineage(root))):
            with suppress(FileExistsError):
                os.mkdir(made := copies + folder.removeprefix(root))
                os.chmod(made, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)
                self._made[folder] = made
        self._made[path] = copy
        with suppress(FileNotFoundError):
            os.chmod(copy, 0o600)
        with closing_descriptor(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600)) as fd:
            overwrite(fd, self._tokens.shown(path, content_of(path)))
            os.fchmod(fd, stat.S_IMODE(found.st_mode))
            os.utime(fd, ns=(found.st_atime_ns, found.st_mtime_ns))  # by which the draft knows it for the real file
