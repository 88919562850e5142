"""Serves the page on the loopback, and tells it when a guard has news."""

import asyncio
import secrets
import socket
import threading
import webbrowser
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress

import trio
import uvicorn
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from guardfs.base import presence
from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.frontends import attaching
from guardfs.frontends.web.routes import application
from guardfs.frontends.web.screening import Screening

_HEARTBEAT_SECONDS = 2  # static/news.js takes a longer silence for a lost connection


class _Server(uvicorn.Server):
    """uvicorn's own loop wakes ten times a second to look for a signal."""

    async def main_loop(self) -> None:
        await asyncio.Event().wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class _News:
    def __init__(self) -> None:
        self._pages: set[Callable[[], object]] = set()
        threading.Thread(target=trio.run, args=(self._follow_guards,), daemon=True).start()

    async def _follow_guards(self) -> None:
        async with attaching.attached() as events:
            async for _ in events:
                for wake in list(self._pages):
                    wake()

    async def stream(self, request: Request) -> Response:
        """One line for each burst of news, and an empty one as a heartbeat. An open page counts as an approver."""

        async def lines() -> AsyncIterator[str]:
            loop, changed = asyncio.get_running_loop(), asyncio.Event()
            self._pages.add(wake := lambda: loop.call_soon_threadsafe(changed.set))
            try:
                with presence.attending():
                    changed.set()
                    while True:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(changed.wait(), _HEARTBEAT_SECONDS)
                        line = "news\n" if changed.is_set() else "\n"
                        changed.clear()
                        yield line
            finally:
                self._pages.discard(wake)

        return StreamingResponse(lines(), media_type="text/event-stream")


def serve(port: int, open_browser: bool) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise SetupError(
            tr("Cannot listen on port {port}: {cause}. Choose another.", port=port, cause=error)
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    key = secrets.token_urlsafe(32)
    app = Screening(application(_News().stream), key)
    quiet = {"log_level": "critical", "access_log": False, "server_header": False}
    config = uvicorn.Config(app, lifespan="off", ws="none", proxy_headers=False, timeout_keep_alive=600, **quiet)  # type: ignore[arg-type]
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/#key={key}"  # a browser sends nobody what follows `#`
    print(address, flush=True)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
    asyncio.run(_Server(config).serve([listener]))
