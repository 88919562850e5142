"""Remembers, across runs, which settings a sandbox may have written. Those make no host known.

A tool's settings file stops counting once a sandbox could write it. A repository's settings are rewritten all day, so
there each remote is judged apart: it is the person's if it appeared while no sandbox could write the repository.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.base.storage import editing_store, read_store
from guardfs.base.wire import Message
from guardfs.git.layout import remote_urls

VERSION = 1
# exposed: the files and folders that a sandbox could write, now or earlier.
# runs: those of each running guard, by its process id.
# remotes: the person's remotes, for each git folder.
# settled: the git folders that no sandbox could write since their remotes were last sorted.
# foreign: the remotes that a sandbox may have added. They stay so when the repository is moved or copied.
_FIELDS = {"exposed": list, "runs": dict, "remotes": dict, "settled": list, "foreign": list}


def begin_run(writable: Sequence[str], git_dirs: Sequence[str]) -> None:
    """Call it before the sandbox can write anything. Like all here, it raises `StorageError`."""
    with _editing() as store:
        for git_dir in git_dirs:
            if git_dir in store["settled"] or not is_within_any(f"{git_dir}/config", store["exposed"]):
                kept = store["remotes"].get(git_dir, ())
                store["remotes"][git_dir] = [u for u in _remotes(git_dir) if u in kept or u not in store["foreign"]]
        _expose(store, [*writable, *git_dirs])


def note_write(path: str) -> None:
    """Call it before a sandbox changes a settings file outside its writable folders."""
    with _editing() as store:
        _expose(store, [path])


def end_run(git_dirs: Sequence[str]) -> None:
    """Call it once the sandbox has ended. After a crash, the next run accepts no new remote."""
    with _editing() as store:
        runs = store["runs"].items()
        store["runs"] = {
            pid: paths for pid, paths in runs if pid != str(os.getpid()) and os.path.exists(f"/proc/{pid}")
        }
        still_open = [path for paths in store["runs"].values() for path in paths]
        for git_dir in git_dirs:
            added = set(_remotes(git_dir)) - set(store["remotes"].get(git_dir, ()))
            store["foreign"] = sorted({*store["foreign"], *added})
            if not is_within_any(f"{git_dir}/config", still_open):
                store["settled"].append(git_dir)
        for field in ("exposed", "settled"):
            store[field] = [path for path in dict.fromkeys(store[field]) if os.path.lexists(path) or path in still_open]
        store["remotes"] = {git_dir: urls for git_dir, urls in store["remotes"].items() if os.path.lexists(git_dir)}


def exposed_paths() -> list[str]:
    return list(_checked(read_store(_path(), VERSION))["exposed"])


def persons_remotes(git_dirs: Sequence[str]) -> list[str]:
    remotes = _checked(read_store(_path(), VERSION))["remotes"]
    return [url for git_dir in git_dirs for url in remotes.get(git_dir, ())]


def without_login(url: str) -> str:
    """A URL's user name can be a token. ssh's is kept, because `insteadOf` matches it."""
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def _remotes(git_dir: str) -> list[str]:
    return [without_login(url) for url in remote_urls(git_dir)]


def _expose(store: Message, paths: Iterable[str]) -> None:
    own = store["runs"][str(os.getpid())] = sorted({*store["runs"].get(str(os.getpid()), ()), *paths})
    store["exposed"] = sorted({*store["exposed"], *own})
    store["settled"] = [git_dir for git_dir in store["settled"] if not is_within_any(f"{git_dir}/config", own)]


@contextmanager
def _editing() -> Iterator[Message]:
    with editing_store(_path(), VERSION, durable=False) as store:  # each start would wait for the disk
        yield _checked(store)


def _checked(store: Message) -> Message:
    if not all(isinstance(store.setdefault(field, kind()), kind) for field, kind in _FIELDS.items()):
        raise StorageError(tr("{path} is damaged. Move it away to start afresh.", path=_path()))
    return store


def _path() -> str:
    return os.path.join(places.state_dir(), "provenance.json")
