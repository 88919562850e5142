"""Holds a guard's real tokens, each with its stand-in and with the hosts that get it. Any thread may use it."""

import binascii
import re
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from guardfs.base import masking
from guardfs.base.hosts import Destination
from guardfs.base.services import service_of_variable, services, tokens_by_format
from guardfs.base.tokens import MIN_LENGTH, Token, find_tokens, is_placeholder
from guardfs.core.policy.verdicts import Policy
from guardfs.core.secrets.audience import Audience, Recipient, recipients_of_urls
from guardfs.core.secrets.finding import entries_for
from guardfs.core.secrets.stand_ins import derive, is_derived, users_key

_TOKEN_CHARACTERS = bytes(byte for byte in range(128) if chr(byte).isalnum()) + b"_-+="


class Pair(NamedTuple):
    """Both have the same length."""

    stand_in: bytes
    real: bytes


class _Secret(NamedTuple):
    stand_in: bytes
    services: frozenset[str] = frozenset()
    recipients: frozenset[Recipient] = frozenset()
    variables: frozenset[str] = frozenset()
    paths: frozenset[str] = frozenset()  # of the files that hold it


class Vault:
    """Making one reads nothing. The first stand-in reads the user's key, and can raise `StorageError`."""

    def __init__(self, policy: Policy, is_active: bool = True) -> None:
        self.is_active = is_active  # False with `--network open`: no relay could swap, so hand out no stand-in
        self.audience = Audience(policy)
        self.passed: set[bytes] = set()  # real values that the sandbox may see, which `find` leaves out
        self.passed_names: set[str] = set()  # the same, by their variables
        self.passed_files: set[str] = set()  # and by the real paths of their files
        self._home = policy.home
        self._lock = threading.Lock()
        self._secrets: dict[bytes, _Secret] = {}  # by real value
        self.generation = 0  # what `pairs` gave holds until this changes
        self._reals: dict[bytes, bytes] = {}  # by stand-in

    def stand_in(
        self,
        real: bytes,
        service: str | None = None,
        variable: str | None = None,
        recipients: Iterable[Recipient] = (),
        path: str = "",
    ) -> bytes:
        """Makes a value's stand-in, and binds the value to the hosts of its service, its variable and `recipients`.

        Its format names a service too, unless `[[secret]]` or `recipients` alone name its hosts. Bindings add up.
        A stand-in comes back as it is.
        """
        if self.is_stand_in(real):
            return real
        hosts = {*recipients, *self.audience.of_variable.get(variable or "", ())}
        names = set(filter(None, (service, service_of_variable().get(variable or ""))))
        if not hosts:
            formats = {name for start, end, name in tokens_by_format(real) if end - start == len(real)}
            names |= {name for name in formats if not names or not services()[name].get("ambiguous")}
        with self._lock:
            known = self._secrets.get(real) or _Secret(derive(self._key, real))
            self._secrets[real] = _Secret(
                known.stand_in,
                known.services | names,
                known.recipients | hosts,
                known.variables.union(filter(None, [variable])),
                known.paths.union(filter(None, [path])),
            )
            self._reals[known.stand_in] = real
            self.generation += 1
        # The sandbox can write a "token" of its choice, and must not blank a path or a URL in a question with it.
        if not real.translate(None, _TOKEN_CHARACTERS) and not is_placeholder(real):
            masking.remember(real)
        return known.stand_in

    def is_stand_in(self, value: bytes) -> bool:
        """True for one from an earlier run too, unless it is short."""
        return value in self._reals or is_derived(self._key, value)

    def real(self, stand_in: bytes) -> bytes | None:
        return self._reals.get(stand_in)

    def find(self, content: bytes, path: str = "", more: Iterable[Token] = ()) -> list[Token]:
        """The real tokens, in order. It binds nothing. With `path`, a tool's own file is read by its syntax.

        Each of `more` counts too, unless it overlaps another.
        """
        names, entries = (*self.audience.of_variable, *self.passed_names), entries_for(path, self._home) if path else []
        found = find_tokens(content, names, entries, more)
        tokens = [token for token in found if token.variable not in self.passed_names]
        values = ((token, _decoded(content[token.start : token.end], token.encoding)) for token in tokens)
        return [token for token, value in values if value not in self.passed and not self.is_stand_in(value)]

    def stand_in_for(self, content: bytes, token: Token, path: str = "", recipients: Iterable[Recipient] = ()) -> bytes:
        """Binds a token that `find` gave, and returns the bytes that take its place. They have its length."""
        written, service = content[token.start : token.end], token.service
        if path and token.url:
            # npm's line for a token has no scheme. That of its registry does.
            is_plain = f"http://{token.url}/".encode() in content
            named = recipients_of_urls([f"http://{token.url}" if is_plain else token.url])
            recipients = named if self.audience.is_persons(path) else []
            facts = services()[service] if service else {}
            is_its_own = any(each.pattern.host in facts.get("hosts", ()) for each in named)
            service = service if is_its_own or ("registry" in facts and not recipients) else None
        made = self.stand_in(_decoded(written, token.encoding), service, token.variable, recipients, path)
        return _encoded(made, written, token.encoding)

    def with_stand_ins(self, content: bytes, path: str = "") -> bytes:
        """The content as the sandbox may see it. It has the same length."""
        shown = bytearray(content)
        for token in self.find(content, path):
            shown[token.start : token.end] = self.stand_in_for(content, token, path)
        return bytes(shown)

    @property
    def holds_secrets(self) -> bool:
        return bool(self._secrets)

    def pairs(self, destination: Destination, tls: bool) -> list[Pair]:
        """The secrets that this host gets, the longest first. It can block, once, to ask a tool for its registries."""
        with self._lock:
            secrets = dict(self._secrets)

        def is_among(recipients: Iterable[Recipient]) -> bool:
            return any(each.matches(destination, tls) for each in recipients)

        held = {name for secret in secrets.values() for name in secret.services}
        served = {name for name in held if is_among(self.audience.of_service(name))}
        if not served:  # a model's first reply must not wait for npm
            served = {name for name in held if "registry" in services()[name]}
            served = {name for name in served if is_among(self.audience.of_registry(name))}
        found = [
            Pair(secret.stand_in, real)
            for real, secret in secrets.items()
            if len(real) >= MIN_LENGTH and (secret.services & served or is_among(self._named_for(real, secret)))
        ]
        return sorted(found, key=lambda pair: -len(pair.real))

    def hide(self, content: bytes) -> bytes:
        """Replaces each real value that it holds by the stand-in. `masking.mask_credentials` hides them too."""
        with self._lock:
            secrets = dict(self._secrets)
        for real in sorted(secrets, key=len, reverse=True):
            content = content.replace(real, secrets[real].stand_in) if len(real) >= MIN_LENGTH else content
        return content

    def ends(self, length: int) -> dict[bytes, bytes]:
        """The last characters of each stand-in, by those of its real value."""
        with self._lock:
            return {real[-length:]: secret.stand_in[-length:] for real, secret in self._secrets.items()}

    def _named_for(self, real: bytes, secret: _Secret) -> Iterator[Recipient]:
        """The hosts that the person named for this very secret."""
        text = real.decode(errors="replace")
        yield from secret.recipients
        for word in (text, *secret.variables):
            yield from self.audience.of_mention(word)
        for path in secret.paths:
            yield from self.audience.in_file(path, text, secret.services)

    @cached_property
    def _key(self) -> bytes:
        return users_key()


def _decoded(written: bytes, encoding: str | None) -> bytes:
    if encoding == "url":
        return re.sub(rb"%([0-9A-Fa-f]{2})", lambda found: bytes([int(found[1], 16)]), written)
    if encoding == "base64" and re.fullmatch(rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?", written):
        return binascii.a2b_base64(written)
    return written


def _encoded(value: bytes, like: bytes, encoding: str | None) -> bytes:
    if len(value) == len(like):
        return value
    if encoding == "base64":
        return binascii.b2a_base64(value, newline=False)
    pieces = re.findall(rb"(?s)%[0-9A-Fa-f]{2}|.", like)
    return b"".join(b"%%%02X" % byte if piece[1:] else bytes([byte]) for piece, byte in zip(pieces, value, strict=True))
