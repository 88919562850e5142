"""Works out which hosts get a real token: a service's own, and those that the person named."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from guardfs.base.errors import StorageError
from guardfs.base.hosts import Destination, HostPattern, destination_of_url, normal_host, parse_pattern
from guardfs.base.paths import is_within_any
from guardfs.base.services import services
from guardfs.base.tokens import AUTHENTICATION_HEADER, is_placeholder
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy

if TYPE_CHECKING:
    from guardfs.core.known_hosts.endpoints import Endpoint
    from guardfs.core.known_hosts.registries import Settings

_HEADER_TABLES = ("headers", "http_headers")
_KEY_NAMES = ("apiKey", "experimental_bearer_token")
_LITERAL_KEY = r"(?:(?i:bearer|token) )?(?![A-Z0-9]+_[A-Z0-9_]+$)([\w.~+/=-]+)"  # and not a variable's name


class Recipient(NamedTuple):
    """Hosts that get a real token."""

    pattern: HostPattern
    tls: bool = True  # False where the person's setting says `http://`

    def matches(self, destination: Destination, tls: bool) -> bool:
        return (tls or not self.tls) and self.pattern.matches(destination)


def recipient_of_url(url: str) -> Recipient | None:
    """A bare host means TLS, and `host:*` any port."""
    if (url := url.strip()).endswith(":*"):
        host = normal_host(url.removesuffix(":*"))
        return Recipient(HostPattern(host)) if host else None
    found = destination_of_url(url if "://" in url else f"https://{url}")
    return found and Recipient(HostPattern(*found), not url.lower().startswith(("http://", "ws://")))


def recipients_of_urls(urls: Iterable[str]) -> list[Recipient]:
    return list(filter(None, map(recipient_of_url, urls)))


class Audience:
    """Reads nothing until it is asked. What a sandbox may have written names no host."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._of_service: dict[str, list[Recipient]] = {}
        self._of_registry: dict[str, list[Recipient]] = {}
        self.of_variable: dict[str, list[Recipient]] = {}  # from `[[secret]]`
        self._versions: object = None
        self.given: list[Endpoint] = []  # on the agent's command line. Set it before the first question.
        for document in policy.documents:
            if document.layer is not Layer.PROJECT or document.trusted:
                for secret in document.content.get("secret", ()):
                    self.of_variable.setdefault(secret["name"], []).extend(map(_named, secret["hosts"]))

    def refresh(self) -> None:
        """Reads the agents' settings if they have changed, as when the person switches providers during a run."""
        from guardfs.core.known_hosts.endpoints import versions

        if (present := versions(self._policy.home)) != self._versions:
            self._endpoints = [*self.given, *self._persons_endpoints(None)]
            self._of_service, self._versions = {}, present

    def of_service(self, name: str) -> list[Recipient]:
        """Its hosts, and the base URLs in the person's variables, policy and agents' settings."""
        if name not in (known := self._of_service):
            service, variables = services()[name], self._policy.section("sandbox").get("env", {})
            names = service.get("base_urls", ())
            urls = [url for each in names if (url := variables.get(each) or os.environ.get(each))]
            urls += [each.url for each in self._endpoints if _serves(each, name)]
            own = [Recipient(HostPattern(host, 443)) for host in service.get("hosts", ())]
            known[name] = own + recipients_of_urls(urls)
        return known[name]

    def of_registry(self, name: str) -> list[Recipient]:
        """The registries of a service's tool. The first call may run that tool."""
        if name not in self._of_registry:
            service, urls = services()[name], list[str]()
            with suppress(StorageError):  # reported as the run began
                urls = self._settings.registries(service["registry"])[0]
            if "subdomain" in service:
                urls = [re.sub(r"://([^/]*@)?", f"://{service['subdomain']}.", url, count=1) for url in urls]
            self._of_registry[name] = recipients_of_urls(urls)
        return self._of_registry[name]

    def of_mention(self, word: str) -> list[Recipient]:
        """The endpoints whose entries in the agents' settings hold a variable's name, or a token itself."""
        return recipients_of_urls(each.url for each in self._endpoints if _mentions(each, word))

    def in_file(self, path: str, token: str, names: Iterable[str]) -> list[Recipient]:
        """The endpoints that a project's file names for a token in it, which is of the services `names`."""
        found = [each for each in self._project_endpoints if each.path == path]
        named = (each for each in found if _mentions(each, token) or any(_serves(each, name) for name in names))
        return recipients_of_urls(each.url for each in named)

    def keys_of_endpoints(self, path: str) -> set[bytes]:
        """The keys that a settings file has its endpoints send in an authentication header."""
        found = self._project_endpoints if is_within_any(path, self._policy.workspaces) else self._endpoints
        entries = (each.text for each in found if each.path == path and each.text.startswith("{"))
        return {key for entry in entries for key in _keys_in(json.loads(entry)) if not is_placeholder(key)}

    def mentioned(self, names: Sequence[str]) -> set[str]:
        """Those of the variables that some endpoint gets. It is quick where no settings file names any."""
        found = [*self.given, *self._persons_endpoints(None, names)] if names else []
        return {name for name in names if any(_mentions(each, name) for each in found)}

    def is_persons(self, path: str) -> bool:
        """Whether no sandbox could have written the file."""
        with suppress(StorageError):
            return self._settings.is_persons(path)
        return False

    @cached_property
    def _settings(self) -> "Settings":
        from guardfs.core.known_hosts.registries import Settings

        return Settings(self._policy)

    @cached_property
    def _endpoints(self) -> list["Endpoint"]:
        return [*self.given, *self._persons_endpoints(None)]

    @cached_property
    def _project_endpoints(self) -> list["Endpoint"]:
        return [each for workspace in self._policy.workspaces for each in self._persons_endpoints(workspace)]

    def _persons_endpoints(self, workspace: str | None, mentioning: Sequence[str] = ("",)) -> list["Endpoint"]:
        """Those in a workspace's files, or else in the agents' own."""
        from guardfs.core.known_hosts.endpoint_record import without_foreign
        from guardfs.core.known_hosts.endpoints import HOME, endpoints
        from guardfs.core.known_hosts.provenance import exposed_paths

        with suppress(StorageError):
            if found := list(endpoints(workspace or HOME, mentioning)):
                if workspace is None:
                    return [each for each in without_foreign(found) if self.is_persons(each.path)]
                # A run in a folder above this one did not watch these files.
                unwatched = [path for path in exposed_paths() if path != workspace]
                return [each for each in without_foreign(found) if not is_within_any(each.path, unwatched)]
        return []


def _serves(endpoint: "Endpoint", service: str) -> bool:
    if service == "openai" and '"requires_openai_auth": true' in endpoint.text:  # one of Codex's providers
        return True
    return endpoint.name in (service.upper(), *services()[service].get("base_urls", ()))


def _keys_in(entry: dict[str, Any], are_headers: bool = False) -> Iterator[bytes]:
    for name, value in entry.items():
        if isinstance(value, dict):
            yield from _keys_in(value, name in _HEADER_TABLES)
        elif isinstance(value, str) and (found := re.fullmatch(_LITERAL_KEY, value, re.ASCII)):
            is_header = are_headers and re.fullmatch(AUTHENTICATION_HEADER, name.encode(errors="replace"))
            yield from [found[1].encode()] if is_header or name in _KEY_NAMES else ()


def _mentions(endpoint: "Endpoint", word: str) -> bool:
    return word in endpoint.text and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", endpoint.text) is not None


def _named(host: str) -> Recipient:
    return Recipient(parse_pattern(host.removeprefix("http://")), not host.startswith("http://"))
