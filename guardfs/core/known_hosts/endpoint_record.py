"""Remembers, across runs, which endpoints appeared while a sandbox could write their files. Those get no secret.

Agents and people both edit these files all day, so each endpoint is judged apart. All here raise `StorageError`.
"""

import os
from collections.abc import Sequence

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.storage import editing_store, read_store
from guardfs.base.wire import Message
from guardfs.core.known_hosts.endpoints import Endpoint, endpoints
from guardfs.core.known_hosts.provenance import without_login

VERSION = 1
# watched: for each guard's process id, the endpoints that each scope had before its sandbox could write there.
# foreign: the endpoints that a sandbox may have added.
_FIELDS = {"watched": dict, "foreign": list}


def watch(scopes: Sequence[str]) -> None:
    """Call it before a sandbox can write the files of these scopes."""
    with editing_store(_path(), VERSION, durable=False) as store:
        _settle(_checked(store), ending=None)
        own = store["watched"].setdefault(str(os.getpid()), {})
        own |= {scope: _present(scope) for scope in scopes if scope not in own}


def settle() -> None:
    """Call it once the sandbox has ended. After a crash, the next run does it."""
    with editing_store(_path(), VERSION, durable=False) as store:
        _settle(_checked(store), ending=str(os.getpid()))


def without_foreign(found: Sequence[Endpoint]) -> list[Endpoint]:
    """Read the files first: a write is noted before it happens."""
    store = _checked(read_store(_path(), VERSION))
    return [
        each
        for each in found
        if _identity(each) not in store["foreign"]
        and all(_identity(each) in scopes[each.scope] for scopes in store["watched"].values() if each.scope in scopes)
    ]


def _settle(store: Message, ending: str | None) -> None:
    for pid in [pid for pid in store["watched"] if pid == ending or not os.path.exists(f"/proc/{pid}")]:
        for scope, before in store["watched"].pop(pid).items():
            store["foreign"] = sorted({*store["foreign"], *set(_present(scope)).difference(before)})


def _present(scope: str) -> list[str]:
    return sorted({_identity(each) for each in endpoints(scope)})


def _identity(endpoint: Endpoint) -> str:
    """A URL's path can hold a token."""
    origin = "/".join(without_login(endpoint.url).partition("?")[0].split("/")[:3])
    return f"{endpoint.name} {origin}"


def _checked(store: Message) -> Message:
    if not all(isinstance(store.setdefault(field, kind()), kind) for field, kind in _FIELDS.items()):
        raise StorageError(tr("{path} is damaged. Move it away to start afresh.", path=_path()))
    return store


def _path() -> str:
    return os.path.join(places.state_dir(), "endpoints.json")
