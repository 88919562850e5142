"""Turns away every request that is not from this user's own page, and keeps what is served from running as code."""

import re
import secrets

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guardfs.base.language import tr
from guardfs.frontends.web.peers import is_trusted_peer

KEY_HEADER = "x-guardfs-key"
_OWN_HOST = r"(127\.0\.0\.1|localhost)(:[0-9]+)?"  # `ssh -L` may use another port
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Screening:
    """Only the empty page and its static files need no key."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key = app, key
        self._trusted: dict[int, object] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers, app = Headers(scope=scope), self._app
        host, origin = headers.get("host", ""), headers.get("origin")
        is_public = scope["method"] in ("GET", "HEAD") and re.fullmatch(r"/(static/[\w.]+)?", scope["path"])
        if not re.fullmatch(_OWN_HOST, host) or origin not in (None, f"http://{host}"):
            app = PlainTextResponse(tr("This page answers only to its own address."), 403)
        elif not await self._is_trusted(scope):
            app = PlainTextResponse(tr("This page answers only to its user, outside any sandbox."), 403)
        elif not is_public and not secrets.compare_digest(headers.get(KEY_HEADER, "").encode(), self._key.encode()):
            app = PlainTextResponse(
                tr("Open the address that `guardfs web` printed. Its key is new at each start."), 401
            )
        await app(scope, receive, send_with_headers)

    async def _is_trusted(self, scope: Scope) -> bool:
        # uvicorn makes this pair once for each connection, so a later one from the same port is looked at anew.
        peer = scope["client"]
        if self._trusted.get(peer[1]) is not peer and await run_in_threadpool(
            is_trusted_peer, peer[1], scope["server"][1]
        ):
            self._trusted[peer[1]] = peer
        return self._trusted.get(peer[1]) is peer
