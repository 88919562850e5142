"""Asks a registry which hosts serve its files, by requesting a package that the guard chooses."""

import os
import re
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import httpx2

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.hosts import Destination, destination_of_url
from guardfs.base.storage import editing_store, read_store
from guardfs.core.known_hosts.provenance import without_login
from guardfs.core.policy.rules import Table

VERSION = 1
_KEPT_SECONDS = 7 * 24 * 3600
_SECONDS = 4  # the tool's own connection is waiting
_PAGE_CHUNKS, _CHUNK_BYTES = 16, 1 << 16


def file_hosts(
    registry: str, sample: Table, may_contact: Callable[[Destination], bool], proxy: str | None
) -> list[str] | None:
    """Each host with its port, or None if the registry does not say. It blocks, and keeps the answer for a week."""
    url = f"{registry}/{sample['path']}"
    path, key = os.path.join(places.cache_dir(), "file-hosts.json"), without_login(url)
    with suppress(StorageError, KeyError, TypeError):
        kept = read_store(path, VERSION)[key]
        if 0 <= time.time() - kept["time"] < _KEPT_SECONDS:
            return list(kept["hosts"])
    try:
        hosts = _ask(url, sample.get("link"), may_contact, proxy)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError):  # a SOCKS proxy needs a module
        return None
    with suppress(StorageError), editing_store(path, VERSION) as store:
        store[key] = {"hosts": hosts, "time": int(time.time())}
    return hosts


def _ask(
    url: str, link_pattern: str | None, may_contact: Callable[[Destination], bool], proxy: str | None
) -> list[str]:
    contacted: dict[str, None] = {}

    def note(request: httpx2.Request) -> None:
        if (host := destination_of_url(str(request.url))) is None or not may_contact(host):
            raise ValueError("the policy does not let the guard go there")
        contacted[str(host)] = None

    trust = ssl.create_default_context()
    with httpx2.Client(
        verify=trust, proxy=proxy, timeout=_SECONDS, follow_redirects=True, event_hooks={"request": [note]}
    ) as client:
        with client.stream("GET", url) as reply:
            reply.raise_for_status()
            if link_pattern is None:
                return list(contacted)
            page = b"".join(islice(reply.iter_bytes(_CHUNK_BYTES), _PAGE_CHUNKS)).decode(errors="replace")
        if (link := re.search(link_pattern, page)) is None:
            raise ValueError("the page links to no file")
        # The link's own host counts even if it wants a login. Where it redirects to counts only if the file is there.
        note(request := httpx2.Request("GET", reply.url.join(link[1])))
        linked = list(contacted)
        with suppress(httpx2.HTTPError), client.stream("GET", request.url) as reply:
            return list(contacted) if reply.is_success else linked
        return linked
