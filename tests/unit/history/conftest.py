import os
import stat
from pathlib import Path

import pytest

from guardfs.base.kernel import renameat2
from guardfs.base.terms import Operation
from guardfs.core.approval.changes import Change
from guardfs.history.changes.copies import Copies
from guardfs.history.changes.file_recorder import FileRecorder
from guardfs.history.changes.steps import Steps
from guardfs.history.changes.undo import pending_steps, undo
from guardfs.log.limits import MEGABYTE, Limits


class Run:
    """Changes files as the overlay does: `keep`, `begin`, the change, `end`."""

    def __init__(self, session="run1", size=MEGABYTE, observers=()):
        self.session = session
        self.store = Steps()
        self.copies = Copies(self.store, session, Limits(3600, size))
        self.files = FileRecorder(self.copies)
        self.observers = [self.files, *observers]

    async def do(self, operation, path, act, target=None, approved=True, exchange=False):
        change = Change(operation, str(path), target and str(target), os.path.isdir(path), exchange)
        if approved:
            await self.files.keep(change)
        for observer in self.observers:
            observer.begin(change)
        try:
            act()
        finally:
            for observer in self.observers:
                observer.end(change)

    async def write(self, path, content, mode="wb", approved=True):
        def act():
            with open(path, mode) as file:
                file.write(content)

        await self.do(Operation.WRITE if path.exists() else Operation.CREATE, path, act, approved=approved)

    async def remove(self, path):
        await self.do(Operation.DELETE, path, path.rmdir if path.is_dir() and not path.is_symlink() else path.unlink)

    async def mkdir(self, path):
        await self.do(Operation.CREATE, path, path.mkdir)

    async def symlink(self, path, destination):
        await self.do(Operation.CREATE, path, lambda: path.symlink_to(destination))

    async def chmod(self, path, mode):
        await self.do(Operation.METADATA, path, lambda: path.chmod(mode))

    async def rename(self, path, target):
        await self.do(Operation.RENAME, path, lambda: path.rename(target), target)

    async def exchange(self, path, target):
        def act():
            renameat2(-100, bytes(path), -100, bytes(target), 2)

        await self.do(Operation.RENAME, path, act, target, exchange=True)

    async def link(self, path, target):
        await self.do(Operation.LINK, path, lambda: os.link(path, target), target)

    def end(self):
        self.files.close()
        self.copies.close()

    def held(self, session=None):
        """The contents of a run's copies."""
        return [self.store.contents.read(hold) for hold in self.store.contents.holds(session or self.session)]

    def steps(self, *paths):
        return pending_steps(self.store, self.session, [str(path) for path in paths])

    def undo(self, *paths, progress=lambda done: None):
        self.end()
        return undo(self.store, self.session, self.steps(*paths), progress)


@pytest.fixture
def new_run():
    runs = []

    def make(*arguments, **options):
        runs.append(Run(*arguments, **options))
        return runs[-1]

    yield make
    for each in runs:
        each.store.close()


@pytest.fixture
def run(new_run):
    return new_run()


@pytest.fixture
def outside(home):
    folder = home / "outside"
    folder.mkdir()
    return folder


@pytest.fixture
def picture():
    """Every name under a folder, with its mode, and a file's time and content."""

    def take(folder):
        seen = {}
        for top, folders, files in os.walk(folder):
            for path in (Path(top, name) for name in folders + files):
                found = path.lstat()
                if stat.S_ISREG(found.st_mode):
                    seen[str(path)] = found.st_mode, found.st_mtime_ns, path.read_bytes()
                else:
                    seen[str(path)] = found.st_mode, path.is_symlink() and os.readlink(path)
        return seen

    return take
