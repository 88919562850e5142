"""`guardfs install phone`."""

import secrets
import sys
from urllib.parse import urlsplit

import httpx2
import segno

from guardfs.base.errors import SetupError, UsageError
from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.frontends.phone import settings
from guardfs.frontends.phone.ntfy import PRIORITY, requested_wait
from guardfs.frontends.phone.settings import Phone


def install(server: str | None, token: str, delay: int | None) -> None:
    """Run again for the same server, it keeps the topics."""
    earlier = settings.load()
    server = (server or (earlier.server if earlier else settings.DEFAULT_SERVER)).rstrip("/")
    if not server.startswith(("https://", "http://")) or not server.isprintable():
        raise UsageError(tr("{server} is not a server's address. Start it with https://.", server=printable(server)))
    topics = (f"guardfs-{secrets.token_hex(16)}" for _ in range(2))
    phone = earlier if earlier and earlier.server == server else Phone(server, next(topics), next(topics))
    phone = phone._replace(token=token or phone.token, delay=phone.delay if delay is None else delay)
    print(
        tr(
            "{server} will see each question that has waited {delay} seconds: its paths, hosts and command line, with "
            "credentials masked and no diff. Whoever runs that server, or learns the topic, can allow or deny those "
            "questions, but can give no lasting approval.",
            server=phone.public_server,
            delay=phone.delay,
        ),
        flush=True,
    )
    if sys.stdin.isatty() and input(tr("Go on? [y/N] ")).strip().lower() not in ("y", "yes", "是"):
        raise UsageError(tr("Nothing was sent."))
    _send_test(phone)
    address = urlsplit(f"{phone.public_server}/{phone.questions}")
    print(tr("A test was sent. Subscribe to this topic in the ntfy app, or scan the code:"), address.geturl(), sep="\n")
    insecure = "?secure=false" if address.scheme == "http" else ""
    segno.make(f"ntfy://{address.netloc}{address.path}{insecure}").terminal(compact=True)
    print(tr("The daemon sends the questions. `guardfs install service` starts it, if it does not run yet."))


def _send_test(phone: Phone) -> None:
    """Saves the settings once a test message is taken. Fails if the server would refuse a button's request."""
    server, text = phone.public_server, tr("This is a test. Questions will come here.")
    test = {"topic": phone.questions, "title": "guardfs", "message": text, "priority": PRIORITY}
    try:
        httpx2.post(phone.server, json=test, headers=phone.headers, timeout=15).raise_for_status()
        settings.save(phone)  # so that the topic named below is still the one at the next try
        pressed = httpx2.post(phone.answer_url, content="test", timeout=15)
        if pressed.status_code in (401, 403):
            raise SetupError(
                tr(
                    "Questions will reach the phone, but {server} refuses its buttons, which carry no token. "
                    "Run `ntfy access everyone {topic} write-only` on that server, then this command again.",
                    server=server,
                    topic=phone.answers,
                )
            )
        pressed.raise_for_status()
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause, remedy = str(error), tr("Check the address. If the server needs a token, set NTFY_TOKEN.")
        if isinstance(error, httpx2.HTTPStatusError):
            cause = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
            if wait := requested_wait(error.response):
                remedy = tr("Try again in {count} s.", count=round(wait))
        raise SetupError(
            f"{tr('Cannot send the test to {server}: {cause}.', server=server, cause=cause)} {remedy}"
        ) from error
