"""The overlay's interface to guesses about what programs mean.

A hint picks the question, or makes it wider. The overlay still judges each path that a hint names, and shows it.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from guardfs.core.approval.changes import Change
from guardfs.core.approval.tasks import Task
from guardfs.core.policy.rules import Decision
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor


class SideFile(NamedTuple):
    """A lock, backup or journal that belongs to a save of `owner`, a name in the same folder."""

    owner: str
    journal: bool = False  # it belongs to the owner even if it was there before


class Hints(Protocol):
    def diff_between(self, old_path: str, new_path: str) -> str:
        """The diff that a question shows."""

    def is_temp_file(self, actor: Actor, path: str, flags: int, mode: int) -> bool:
        """Whether a new file is a temp file, to be asked about only when it is renamed."""

    def saved_by(self, actor: Actor, path: str, exclusive: bool) -> str | None:
        """The file whose save begins with creating `path`."""

    def linked_over(self, actor: Actor, path: str) -> str | None:
        """The name that a new link at `path` is about to replace."""

    def side_file(self, name: str) -> SideFile | None:
        """The file that a lock, backup or journal of this name belongs to."""

    def replacement_for(self, actor: Actor, path: str) -> str | None:
        """The file that will be copied to `path`, once that is deleted."""

    def moved_away(self, actor: Actor) -> tuple[str, ...]:
        """What the program will remove out of the overlay's sight, once it has made its copy."""

    def only_removes(self, actor: Actor) -> bool:
        """Whether a delete by this program is never the start of a save."""

    def is_optional(self, actor: Actor, path: str) -> bool:
        """Whether the program does as well without creating `path`, so that nobody need be asked."""

    def task_of(self, actor: Actor, policy: Policy, change: Change, decision: Decision) -> Task | None:
        """The whole task that a change begins. `decision` is the strictest that stands in its way."""

    def comes_back(self, actor: Actor, path: str) -> bool:
        """Whether the program deletes `path` only to write it again, so that it can stay."""

    def changes_nothing(self, actor: Actor, versions: Callable[[], tuple[bytes, bytes]]) -> bool:
        """Whether the old and the new content mean the same to the program, so that its save can be dropped."""

    def needs_no_socket(self, actor: Actor) -> bool:
        """Whether the program goes on if a socket's name is taken, and would remove the host's socket as stale."""
