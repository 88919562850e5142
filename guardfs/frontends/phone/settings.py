"""The server, topics and token. They lie in the state folder, which no sandbox can read."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.storage import editing_store, read_store

VERSION = 1
DEFAULT_SERVER = "https://ntfy.sh"
DEFAULT_DELAY = 10


class Phone(NamedTuple):
    server: str
    questions: str  # the topic that the phone subscribes to
    answers: str  # the topic that its buttons post to
    token: str = ""
    delay: int = DEFAULT_DELAY  # the seconds that a question waits before it is pushed

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    @property
    def public_server(self) -> str:
        """The server's address without the name and password that it may hold."""
        return re.sub(r"://[^/]*@", "://", self.server, count=1)

    @property
    def answer_url(self) -> str:
        """Where a button posts, with no credentials: all who can read a message can read its buttons."""
        return f"{self.public_server}/{self.answers}"


def folder() -> str:
    return os.path.join(places.state_dir(), "phone")


def load() -> Phone | None:
    stored = read_store(path := f"{folder()}/settings.json", VERSION)
    if "server" not in stored:
        return None
    if not all(isinstance(stored.get(name), kind) for name, kind in Phone.__annotations__.items()):
        raise StorageError(tr("{path} is damaged. Run `guardfs uninstall phone`, and install it again.", path=path))
    return Phone(*(stored[name] for name in Phone._fields))


def save(phone: Phone) -> None:
    places.make_private(places.state_dir())
    with editing_store(f"{folder()}/settings.json", VERSION) as stored:
        stored |= phone._asdict()


def remove() -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{folder()}/settings.json")
