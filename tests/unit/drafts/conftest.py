import os
import subprocess
from contextlib import closing

import pytest

from guardfs.history.drafts.accept import accept
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.plan import plan_accept
from guardfs.history.drafts.store import Draft

GIT_IDENTITY = {
    f"GIT_{who}_{field}": "t@example.invalid" for who in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
}


class Project:
    """A workspace, and a draft whose commands run on the kernel's own overlayfs."""

    def __init__(self, home, workspace):
        self.top, self.notes = workspace, home / "notes"
        self.notes.mkdir()
        self._is_made = False

    def person(self, script):
        return self._shell(["sh", "-ec", script])

    def agent(self, script, pins=None):
        """It pins the paths that are given, or else all, as the listener would before each change."""
        if not self._is_made:
            Draft.create("d1", [str(self.top)]).close()
            self._is_made = True
        with closing(Draft("d1")) as draft:
            layers = draft.add_layers([str(self.top), str(self.notes)])
            for path in [self.top, self.notes] if pins is None else [self.top / each for each in pins]:
                draft.pin_tree(str(path))
        mounts = "".join(
            f"mount -t overlay -o userxattr,lowerdir={root},upperdir={upper},workdir={work},volatile none {root}; "
            for root, upper, work in layers
        )
        try:
            return self._shell(["unshare", "-Urm", "sh", "-ec", f"{mounts} cd {self.top}; {script}"])
        finally:
            for layer in layers:
                subprocess.run(f"chmod -R u+rwX {layer.work}; rm -rf {layer.work}/work", shell=True, check=True)

    def changes(self):
        return {os.path.relpath(each.path, self.top): each.verb for each in ChangeSet(Draft("d1")).work}

    def plan(self, *paths):
        return plan_accept(ChangeSet(Draft("d1")), [os.path.normpath(self.top / path) for path in paths])

    def accept(self, *paths):
        result = accept(self.plan(*paths))
        self._is_made = not result.is_finished
        return result._replace(left={os.path.relpath(path, self.top): why for path, why in result.left.items()})

    def files(self, folder=None):
        folder = folder or self.top
        found = (path for path in folder.rglob("*") if ".git" not in path.parts and path.is_file())
        return {str(path.relative_to(folder)): path.read_text() for path in found}

    def _shell(self, argv):
        done = subprocess.run(
            argv, cwd=self.top, env=os.environ | GIT_IDENTITY, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def project(home, workspace):
    return Project(home, workspace)
