"""Hides a workspace's tokens in a draft: a folder of copies with stand-ins lies between the layer and the workspace.

The kernel then copies the stand-ins into the draft, and `accept` puts the real values back.
"""

import os
import stat
import threading
from contextlib import suppress

from guardfs.base.nofollow import closing_descriptor
from guardfs.base.paths import lineage
from guardfs.core.sandbox.bubblewrap import flat_name
from guardfs.core.sandbox.plan import MountPlan
from guardfs.core.secrets.project_files import ProjectFiles
from guardfs.core.secrets.token_files import TokenFiles, content_of, overwrite


class LayerCopies:
    """A mounted layer keeps showing the file that it first found at a name. So a file gets its copy before it holds a
    token, and the copy is changed in place."""

    is_busy = False

    def __init__(self, tokens: TokenFiles, files: ProjectFiles, plan: MountPlan, folder: str) -> None:
        self._tokens, self._files, self._plan = tokens, files, plan
        self._lock = threading.Lock()
        for view in plan.layers.values():
            if view.may_be_direct:
                view.copies = f"{folder}/{flat_name(view.root)}"
                os.makedirs(view.copies, exist_ok=True)

    def refresh(self) -> None:
        with self._lock:
            for path in self._files.take():
                if os.path.islink(path):
                    self._tokens.paths.note_link(path)
                elif (view := self._plan.layer_at(path)) and view.copies and os.path.isfile(path):
                    with suppress(FileNotFoundError):
                        self._copy(path, view.root, view.copies)

    def end(self) -> None:
        pass

    def _copy(self, path: str, root: str, copies: str) -> None:
        copy, found = copies + path.removeprefix(root), os.stat(path)
        for folder in sorted(set(lineage(os.path.dirname(path))).difference(lineage(root))):
            with suppress(FileExistsError):
                os.mkdir(made := copies + folder.removeprefix(root))
                os.chmod(made, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)
        with suppress(FileNotFoundError):
            os.chmod(copy, 0o600)
        with closing_descriptor(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600)) as fd:
            overwrite(fd, self._tokens.shown(path, content_of(path)))
            os.fchmod(fd, stat.S_IMODE(found.st_mode))
            os.utime(fd, ns=(found.st_atime_ns, found.st_mtime_ns))  # by which the draft knows it for the real file
