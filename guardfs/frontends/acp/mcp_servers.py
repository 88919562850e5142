"""Keeps the tokens of the editor's MCP servers out of the sandbox, where the agent starts or reaches those servers."""

import shlex
from collections.abc import Collection
from contextlib import suppress

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.tokens import MIN_LENGTH
from guardfs.base.wire import Message
from guardfs.core.secrets.audience import recipient_of_url
from guardfs.core.secrets.vault import Vault
from guardfs.frontends.acp.messages import fields, items


def screen_servers(vault: Vault, passed: Collection[str], servers: object) -> tuple[list[Message], list[str]]:
    """The servers for the agent, and a notice for each that is left out. `passed` names servers and variables."""
    kept, notices = [], []
    for server in map(fields, items(servers)):
        name = str(server.get("name"))
        if server.get("type") not in (None, "stdio", "http", "sse"):
            notices.append(tr("The MCP server {name} is left out, because it runs in the editor.", name=name))
        elif name in passed or _hide_secrets(server, vault, passed):
            kept.append(server)
        else:
            text = tr(
                "The MCP server {name} is left out, because its settings hold a secret. "
                "`--pass-secret {word}` gives both to the agent.",
                name=name,
                word=shlex.quote(name),
            )
            notices.append(text)
    return kept, notices


def _hide_secrets(server: Message, vault: Vault, passed: Collection[str]) -> bool:
    """Puts stand-ins into a server's settings. False if a secret remains."""
    url = str(server.get("url", ""))
    if _looks_secret(url) or _looks_secret(shlex.join(map(str, items(server.get("args"))))):
        return False
    for pair in map(fields, (*items(server.get("env")), *items(server.get("headers")))):
        name, value = str(pair.get("name")), str(pair.get("value", ""))
        if not value or name in passed:
            continue
        if stand_in := _stand_in(name, value, url, vault):
            pair["value"] = stand_in
        elif _looks_secret(f"{name}={value}") or name in vault.audience.of_variable:
            return False
    return True


def _stand_in(name: str, value: str, url: str, vault: Vault) -> str | None:
    """A header's token belongs to the server's own host. A variable's belongs to its service, if that is known."""
    if not vault.is_active:
        return None
    with suppress(GuardfsError, UnicodeError):
        if not url:
            shown = vault.with_stand_ins(f"{name}={value}".encode()).decode()[len(name) + 1 :]
            return shown if shown != value and vault.is_stand_in(shown.encode()) else None
        scheme, space, token = value.rpartition(" ")
        is_token = scheme.lower() in ("", "bearer", "token") and len(token) >= MIN_LENGTH
        if is_token and _looks_secret(f"{name}={value}") and (host := recipient_of_url(url)):
            return scheme + space + vault.stand_in(token.encode(), recipients=[host]).decode()
    return None


def _looks_secret(text: str) -> bool:
    return mask_credentials(text) != text
