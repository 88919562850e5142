"""A client for one ntfy server, which retries after an outage and keeps to the server's rate limit.

If the server limits requests, the client waits as long as it is asked to, or else 30 seconds. Questions get ntfy's high
priority, which wakes a sleeping phone.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import trio

from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.frontends.phone.settings import Phone

if TYPE_CHECKING:
    from httpx2 import Response

PRIORITY = 4  # the lowest that wakes a sleeping Android phone. 5 would ring through an iPhone's Do Not Disturb.
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1, 30
_RATE_LIMIT_SECONDS, _LONGEST_RATE_LIMIT_SECONDS = 30, 86_400
_SILENCE_SECONDS = 120  # ntfy sends a sign of life every 45
_TOO_MANY_REQUESTS = 429


def requested_wait(response: "Response") -> float:
    """The seconds for which a refusal asks to be left alone. `Retry-After` holds a number or a date."""
    from email.utils import parsedate_to_datetime

    text = response.headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        seconds = int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        return min(max(seconds, _RETRY_SECONDS), _LONGEST_RATE_LIMIT_SECONDS)
    return _RATE_LIMIT_SECONDS if response.status_code == _TOO_MANY_REQUESTS else 0


class Client:
    def __init__(self, phone: Phone, warn: Callable[[str], None]) -> None:
        self.phone, self._warn = phone, warn
        self._turn = trio.Lock()  # one request at a time, so that one refusal holds back all that wait
        self._send_after = self._listen_after = trio.current_time()

    async def publish(self, message: Message) -> None:
        """Returns once the server has taken the message."""
        pause = _RETRY_SECONDS
        while not await self._request("POST", "", message):
            await trio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    async def delete(self, sequence_id: str) -> None:
        """Takes a notification off the phone, if the server is ntfy 2.16 or later."""
        await self._request("DELETE", f"/{self.phone.questions}/{sequence_id}")

    async def _request(self, method: str, path: str, body: Message | None = None) -> bool:
        import httpx2

        server = self.phone.public_server
        async with self._turn:
            await trio.sleep_until(self._send_after)
            try:
                async with httpx2.AsyncClient(headers=self.phone.headers, timeout=15) as client:
                    response = await client.request(method, self.phone.server + path, json=body)
            except (httpx2.HTTPError, OSError) as error:
                cause = type(error).__name__  # the error's own text would put the topic into the journal
            else:
                if response.is_success:
                    return True
                cause = f"HTTP {response.status_code}"
                if wait := requested_wait(response):
                    self._send_after = trio.current_time() + wait
                    text = tr("{server} limits requests. Trying again in {count} s.", server=server, count=round(wait))
                    self._warn(text)
                    return False
        if body is not None:
            self._warn(tr("Cannot reach {server}: {cause}.", server=server, cause=cause))
        return False

    async def listen(self, hear: Callable[[str], None]) -> NoReturn:
        """Passes on each text posted to the answers' topic. A new connection replays them, so an outage loses none."""
        import httpx2

        address = f"{self.phone.server}/{self.phone.answers}/json?since={int(time.time()) - 300}"
        pause = _RETRY_SECONDS
        while True:
            await trio.sleep_until(self._listen_after)
            wait = 0.0
            with suppress(httpx2.HTTPError, OSError):
                async with (
                    httpx2.AsyncClient(headers=self.phone.headers, timeout=_SILENCE_SECONDS) as client,
                    client.stream("GET", address) as response,
                ):
                    wait = requested_wait(response)
                    async for line in response.raise_for_status().aiter_lines():
                        pause = _RETRY_SECONDS
                        hear(_message_in(line))
            self._listen_after = trio.current_time() + max(pause, wait)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)


def _message_in(line: str) -> str:
    event: Any = None
    with suppress(ValueError, RecursionError):
        event = json.loads(line)
    return str(event.get("message", "")) if isinstance(event, dict) else ""
