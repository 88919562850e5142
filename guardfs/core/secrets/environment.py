"""Decides what the sandbox gets for each variable: its value, a stand-in, or nothing.

A word such as `not-needed` is no token. Paths, proxies and this machine's URLs pass even if they look secret. A
variable that encodes others, as `DIRENV_DIFF` does, is removed. Under `--network open`, tokens are real, but other
secret variables are still withheld.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from guardfs.base import masking
from guardfs.base.hosts import LOCALHOST, normal_host
from guardfs.base.services import service_of_variable, table
from guardfs.base.tokens import MIN_LENGTH, Token, assignments, is_placeholder
from guardfs.core.known_hosts.endpoints import texts_of
from guardfs.core.secrets.audience import recipients_of_urls
from guardfs.core.secrets.vault import Vault

_URL_LOGIN = rb"([A-Za-z][\w+.-]{0,30})://[^\s/:@]*+:([^\s/]{1,512})@([^\s/?#@,|]*)"
_URL_PARAMETER = rb"(?i)://(?:[^\s/@]*+@)?([^\s/?;]*+)[^\s?;]*+[?;](?:\S{0,2000}?[&;])?(?:password|pwd)=([^\s&;]+)"
# A table of variables in JSON or TOML: between braces, or as a section.
_ENV_TABLE = (
    rb"""env(?:ironment)?(?:"?\s*+[:=]\s*+\{(?:"(?:[^"\\]|\\.)*+"|[^}"])*+|(?<=\.env)\](?:[^\n]|\n(?!\s*+\[))*+)"""
)
_SWITCH = rb"(?i)\d{0,4}|true|false|yes|no|on|off|none|auto"


class Screened(NamedTuple):
    environment: dict[bytes, bytes]
    withheld: list[str]
    real_tokens: list[str]  # those that stay real only because no relay runs


def screen(
    environment: dict[bytes, bytes],
    vault: Vault,
    passed: Collection[str],
    chosen: Collection[str],
    keys: Collection[str] = (),
) -> Screened:
    """`passed` variables keep their values. Those `chosen` for the sandbox in a policy file are never withheld.

    `keys` are variables that hold a secret, whatever their names say.
    """
    kept, real_tokens = dict[str, bytes](), list[str]()
    variables = {os.fsdecode(name): value for name, value in environment.items()}
    vault.passed |= {variables[name] for name in passed if name in variables}
    vault.passed_names |= {name for name in passed if "/" not in name}
    vault.passed_files |= files_among(passed)
    if vault.audience.of_variable:
        masking.remember_names(vault.audience.of_variable)
    suspects = [name for name, value in variables.items() if name in keys or looks_secret(name, value)]
    mentioned = vault.audience.mentioned([name for name in suspects if name not in service_of_variable()])
    for name in suspects:
        if not is_placeholder(variables[name]):
            masking.remember(variables[name])
    everything = b"\n".join(variables.values())  # one search is quicker than one for each variable
    spotted = {everything[token.start : token.end] for token in vault.find(everything)}
    for name, value in variables.items():
        if name in passed:
            kept[name] = value
        elif tokens := _tokens(name, value, vault, name in mentioned, spotted):
            kept[name] = _with_stand_ins(value, tokens, vault) if vault.is_active else value
            real_tokens += [] if vault.is_active else [name]
            if name not in chosen and name in suspects and _leaves_a_secret(name, value, tokens):
                del kept[name]
        elif _is_listed(name, "encoded"):
            continue
        elif name in chosen or not (name in suspects or name in vault.audience.of_variable):
            kept[name] = value
        elif name in service_of_variable() and name not in vault.audience.of_variable:
            kept[name] = value  # a word such as `not-needed`, which a local model's client insists on
    withheld = sorted(name for name in variables if name not in kept and not _is_listed(name, "encoded"))
    # A token can be in a second variable too, under a name that says nothing.
    hidden = {os.fsencode(name): value if name in passed else vault.hide(value) for name, value in kept.items()}
    return Screened(hidden, withheld, sorted(real_tokens))


def files_among(passed: Collection[str]) -> set[str]:
    """The real paths of the files that `--pass-secret` names. A variable's name has no slash."""
    return {os.path.realpath(os.path.expanduser(name)) for name in passed if "/" in name}


def unswappable(agent: str | None, environment: dict[bytes, bytes], argv: Sequence[str], home: str) -> list[str]:
    """The variables that an agent needs as they are, because it is set up for a provider such as Bedrock."""
    needed = []
    for provider in table()["unswappable"]:
        if agent in provider["agents"]:
            texts = [os.fsdecode(b"=".join(pair)) for pair in environment.items()]
            setup = "\0".join([*texts, *argv, *(text for _, text in texts_of(provider["paths"], home))])
            present = [name for name in provider["variables"] if name in setup]
            needed += present if present and re.search(provider["sign"], setup) else []
    return needed


def exported_secrets(script: bytes) -> Iterator[Token]:
    """The secrets that a shell script assigns. A shell in the sandbox would bring back what the run has withheld."""
    has_urls = b"@" in script and re.search(_URL_LOGIN, script) is not None
    for token in assignments(script, lambda name: name.isupper() and (has_urls or _names_a_secret(name))):
        name, value = token.variable or "", script[token.start : token.end]
        if b"://" in value and not _names_a_secret(name):
            is_address = _is_listed(name, "addresses")
            for login in re.finditer(_URL_LOGIN, value) if is_address or looks_secret(name, value) else ():
                start, end = (token.start + offset for offset in login.span(2))
                url = os.fsdecode(b"%b://%b" % (login[1], login[3])) if is_address else None
                yield Token(start, end, variable=name, url=url, encoding="url")
        elif looks_secret(name, value) and ("PASS" in name or not is_placeholder(value)):
            yield token


def secrets_in_env_tables(settings: bytes) -> Iterator[Token]:
    """The secrets that an agent's settings put into the environment of its commands, or of an MCP server."""
    for found in re.finditer(_ENV_TABLE, settings) if b"env" in settings else ():
        for token in exported_secrets(found[0]):
            yield token._replace(start=found.start() + token.start, end=found.start() + token.end)


def _tokens(name: str, value: bytes, vault: Vault, is_mentioned: bool, spotted: set[bytes]) -> list[Token]:
    """The parts of a value that can be swapped."""
    if name in vault.audience.of_variable:
        is_token = len(value) >= MIN_LENGTH
    else:
        is_token = (is_mentioned or name in service_of_variable()) and not is_placeholder(value)
    if is_token:
        return [Token(len(value) - len(value.lstrip()), len(value.rstrip()), variable=name)]
    if b"@" in value and _is_listed(name, "addresses"):
        logins = [found for found in re.finditer(_URL_LOGIN, value) if len(found[2]) >= MIN_LENGTH]
        urls = {found: os.fsdecode(b"%b://%b" % (found[1], found[3])) for found in logins}
        return [Token(*found.span(2), url=url, encoding="url") for found, url in urls.items()]
    return vault.find(value) if any(each in value for each in spotted) and not _is_listed(name, "encoded") else []


def _with_stand_ins(value: bytes, tokens: list[Token], vault: Vault) -> bytes:
    shown = bytearray(value)
    for token in tokens:
        recipients = recipients_of_urls([token.url] if token.url else [])
        shown[token.start : token.end] = vault.stand_in_for(value, token, recipients=recipients)
    return bytes(shown)


def _leaves_a_secret(name: str, value: bytes, tokens: list[Token]) -> bool:
    """Whether more than these tokens may be secret, as in a JSON document or a list of keys."""
    covered = sum(token.end - token.start for token in tokens)
    return masking.names_a_secret(name) and len(value) - covered > 2 * MIN_LENGTH


def looks_secret(name: str, value: bytes) -> bool:
    if b"://" in value and not _is_listed(name, "proxies") and _has_remote_password(value):
        return not _is_listed(name, "addresses") or not value.startswith((b"http", b"sparse+http"))
    if not _names_a_secret(name):
        return False
    is_path = value.startswith((b"/", b"~/", b"./")) and os.path.lexists(os.path.expanduser(value))
    return not is_path and not re.fullmatch(_SWITCH, value)


def _names_a_secret(name: str) -> bool:
    return (masking.names_a_secret(name) or _is_listed(name, "secret")) and not _is_listed(name, "plain")


def _has_remote_password(value: bytes) -> bool:
    places = [found[3] for found in re.finditer(_URL_LOGIN, value)] if b"@" in value else []
    places += [found[1] for found in re.finditer(_URL_PARAMETER, value)] if b"=" in value else []
    hosts = (re.sub(r":\d*$", "", os.fsdecode(place)) for place in places)
    return any(host and normal_host(host) != LOCALHOST for host in hosts)


def _is_listed(name: str, kind: str) -> bool:
    whole, starts, ends = _names(kind)
    return (name := name.upper()) in whole or name.startswith(starts) or name.endswith(ends)


@cache
def _names(kind: str) -> tuple[set[str], tuple[str, ...], tuple[str, ...]]:
    """Whole names, starts and ends. Compiling them as globs would take milliseconds."""
    listed = table()["environment"][kind]
    starts = tuple(each[:-1] for each in listed if each.endswith("*"))
    return set(listed), starts, tuple(each[1:] for each in listed if each.startswith("*"))
