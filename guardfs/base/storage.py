"""Small files that several processes read and change: versioned JSON stores, and cached results."""

import fcntl
import json
import marshal
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from guardfs.base import places
from guardfs.base.errors import GuardfsError, StorageError
from guardfs.base.language import tr

MAX_STORE_BYTES = 16 << 20
Value = TypeVar("Value")


def replace_file(path: str, content: bytes, mode: int = 0o600, durable: bool = True) -> None:
    """Replaces a file in one step, so that readers see the old content or the new."""
    draft = f"{path}.{os.urandom(6).hex()}.new"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def cached(name: str, key: Any, compute: Callable[[], Value]) -> Value:
    """The result of `compute`, kept in the cache folder under `name` for as long as `key` stays the same."""
    path = os.path.join(places.cache_dir(), name)
    value: Value
    with suppress(OSError, ValueError, EOFError, TypeError), open(path, "rb") as file:
        cached_key, value = marshal.loads(file.read())
        if cached_key == key:
            return value
    value = compute()
    with suppress(OSError, GuardfsError):  # without the cache the next start is only slower
        places.make_private(places.cache_dir())
        places.make_private(os.path.dirname(path))
        replace_file(path, marshal.dumps((key, cast(Any, value))), durable=False)
    return value


def read_store(path: str, version: int) -> dict[str, Any]:
    """Reads a JSON store and checks its version. A missing file is an empty store."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_STORE_BYTES + 1)
        if len(content) > MAX_STORE_BYTES:
            raise ValueError(tr("it is larger than {size} MB", size=MAX_STORE_BYTES >> 20))
        stored = json.loads(content)
    except FileNotFoundError:
        return {"version": version}
    except (OSError, ValueError, RecursionError) as error:
        raise StorageError(
            tr("Cannot read {path}: {cause}. Repair it, or move it away to start afresh.", path=path, cause=error)
        ) from error
    if not isinstance(stored, dict) or stored.get("version") != version:
        raise StorageError(
            tr(
                "{path} is not in format version {version}. Upgrade guardfs, or move the file away.",
                path=path,
                version=version,
            )
        )
    return stored


@contextmanager
def editing_store(path: str, version: int, durable: bool = True) -> Iterator[dict[str, Any]]:
    """Change a store under a lock on its folder, so that two editors lose nothing."""
    lock = os.open(places.make_private(os.path.dirname(path)), os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stored = read_store(path, version)
        yield stored
        if len(content := json.dumps(stored, indent=1).encode()) > MAX_STORE_BYTES:
            raise StorageError(
                tr(
                    "{path} would pass {size} MB. Remove what you no longer need from it.",
                    path=path,
                    size=MAX_STORE_BYTES >> 20,
                )
            )
        replace_file(path, content, durable=durable)
    except OSError as error:
        raise StorageError(
            tr("Cannot save {path}: {cause}. Free some space or check its owner.", path=path, cause=error.strerror)
        ) from error
    finally:
        os.close(lock)
