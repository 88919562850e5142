"""Gives a guarded opencode a lasting database of its own: a copy of the host's, whose logins are kept up to date.

The host's cannot be shared: a row there can name code to run, or an address from which to take settings.

The copy is in `~/.local/share/opencode-guarded`, and has no scheduled tasks.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import quote

from guardfs.base import places
from guardfs.base.errors import SetupError
from guardfs.base.files import read_regular_file
from guardfs.base.kernel import memfd_create
from guardfs.base.language import tr
from guardfs.base.programs import complaint_of, run_program
from guardfs.hints.agents import profile_for
from guardfs.runtime.run import opencode_logins
from guardfs.runtime.run.opencode_logins import DATABASE, LAST_MERGED, Logins, read_logins


def _data_home() -> str:
    return places.xdg_dir("XDG_DATA_HOME", ".local/share")


def is_in_use(command: Sequence[str]) -> bool:
    """Whether the command names opencode, or it is installed, or it has run in this home."""
    is_named = profile_for(command) == "opencode"
    return is_named or bool(shutil.which("opencode")) or os.path.isdir(os.path.join(_data_home(), "opencode"))


def prepare_database(bwrap: str) -> list[str]:
    """Makes or updates the sandbox's database, and returns what the user should be told."""
    data = _data_home()
    folder = os.path.realpath(places.make_private(os.path.join(data, "opencode-guarded")))
    if not os.path.isfile(source := os.path.join(data, "opencode", DATABASE)):
        return []
    try:
        with closing(sqlite3.connect(f"file:{quote(os.fsencode(source))}?mode=rw", uri=True)) as host:
            if not os.path.lexists(os.path.join(folder, DATABASE)):
                _copy(host, folder)
            problem = _merge(read_logins(host), folder, bwrap)
    except (OSError, sqlite3.Error, SetupError) as error:
        problem = str(error)
    if not problem:
        return []
    text = tr(
        "opencode may lack your logins from {path}: {cause}. The next run tries again, and you can also log in here.",
        path=source,
        cause=problem.splitlines()[-1],
    )
    return [text]


def _copy(host: sqlite3.Connection, folder: str) -> None:
    """The copy is made where no sandbox reaches it, and appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=places.make_private(places.state_dir())) as scratch:
        with closing(sqlite3.connect(path := os.path.join(scratch, DATABASE), isolation_level=None)) as copy:
            host.backup(copy)
            if copy.execute("PRAGMA table_info(schedule)").fetchall():
                copy.execute("DELETE FROM schedule")  # or each task would run on both sides
        with open(path, "rb") as made, tempfile.NamedTemporaryFile(prefix=f"{DATABASE}-", dir=folder) as moved:
            shutil.copyfileobj(made, moved)
            moved.flush()
            os.fsync(moved.fileno())
            with suppress(FileExistsError):  # another run was first
                os.link(moved.name, os.path.join(folder, DATABASE), follow_symlinks=False)


def _merge(logins: Logins, folder: str, bwrap: str) -> str:
    """Returns why it failed, or nothing. The guard never opens that database: its links and journals may be hostile."""
    wanted = json.dumps(logins).encode()
    with suppress(OSError):
        if read_regular_file(os.path.join(folder, LAST_MERGED), len(wanted)) == wanted:
            return ""
    confined = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    confined += ["--ro-bind", "/", "/", "--bind", folder, folder, "--chdir", folder]
    with open(memfd_create("logins"), "w+b", buffering=0) as given:
        given.write(wanted)
        given.seek(0)
        return complaint_of(run_program([*confined, sys.executable, "-IS", opencode_logins.__file__], stdin=given))
