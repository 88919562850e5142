"""Works out which hosts get a real token: a service's own, and those that the person named."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from guardfs.base.errors import StorageError
from guardfs.base.files import HOST
from guardfs.base.hosts import Destination, HostPattern, destination_of_url, parse_pattern
from guardfs.base.services import services
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy

if TYPE_CHECKING:
    from guardfs.core.known_hosts.registries import Settings

_MAX_BYTES = 1 << 20


class Recipient(NamedTuple):
    """Hosts that get a real token."""

    pattern: HostPattern
    tls: bool = True  # False where the person's setting says `http://`

    def matches(self, destination: Destination, tls: bool) -> bool:
        return (tls or not self.tls) and self.pattern.matches(destination)


def recipient_of_url(url: str) -> Recipient | None:
    """A bare host means TLS."""
    url = url.strip()
    found = destination_of_url(url if "://" in url else f"https://{url}")
    return found and Recipient(HostPattern(*found), not url.lower().startswith(("http://", "ws://")))


class Audience:
    """Reads nothing until it is asked. What a sandbox may have written names no host."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._of_service: dict[str, list[Recipient]] = {}
        self._of_registry: dict[str, list[Recipient]] = {}
        self.of_variable: dict[str, list[Recipient]] = {}  # from `[[secret]]`
        for document in policy.documents:
            if document.layer is not Layer.PROJECT or document.trusted:
                for secret in document.content.get("secret", ()):
                    self.of_variable.setdefault(secret["name"], []).extend(map(_named, secret["hosts"]))

    def of_service(self, name: str) -> list[Recipient]:
        """Its hosts and the person's base URLs."""
        if name not in self._of_service:
            own = [Recipient(HostPattern(host, 443)) for host in services()[name].get("hosts", ())]
            self._of_service[name] = [*own, *filter(None, map(recipient_of_url, self._base_urls(name)))]
        return self._of_service[name]

    def of_registry(self, name: str) -> list[Recipient]:
        """The registries of a service's tool. The first call may run that tool."""
        if name not in self._of_registry:
            service, urls = services()[name], list[str]()
            with suppress(StorageError):  # reported as the run began
                urls = self._settings.registries(service["registry"])[0]
            if "subdomain" in service:
                urls = [re.sub(r"://([^/]*@)?", f"://{service['subdomain']}.", url, count=1) for url in urls]
            self._of_registry[name] = list(filter(None, map(recipient_of_url, urls)))
        return self._of_registry[name]

    def is_persons(self, path: str) -> bool:
        """Whether no sandbox could have written the file."""
        with suppress(StorageError):
            return self._settings.is_persons(path)
        return False

    def persons_texts(self, texts: list[str]) -> Iterator[str]:
        """What those of the files hold that are the person's. Each path starts with `~` or a variable."""
        from guardfs.core.known_hosts.registries import expanded

        for path in (path for text in texts for each in expanded(text, self._policy.home) for path in glob.glob(each)):
            if self.is_persons(path) and (content := HOST.data(path, _MAX_BYTES)):
                yield content.decode("utf-8-sig", "replace")

    @cached_property
    def _settings(self) -> "Settings":
        from guardfs.core.known_hosts.registries import Settings

        return Settings(self._policy)

    def _base_urls(self, name: str) -> Iterator[str]:
        variables = services()[name].get("base_urls", ())
        yield from (os.environ[variable] for variable in variables if os.environ.get(variable))
        keys = "|".join([*variables, r"(?:openai_)?base_url"])
        for text in self.persons_texts(services()[name].get("settings", [])):
            yield from re.findall(rf"""(?m)^[^#\n]*?\b(?:{keys})"?\s*[=:]\s*["']?(https?://[^"'\s]+)""", text)


def _named(host: str) -> Recipient:
    return Recipient(parse_pattern(host.removeprefix("http://")), not host.startswith("http://"))
