"""How the overlay and the exec gate tell the rest of the guard about the changes that they let through."""

from typing import TYPE_CHECKING, NamedTuple

from guardfs.base.terms import Operation

if TYPE_CHECKING:
    from guardfs.core.approval.requests import CommandRequest


class Change(NamedTuple):
    """Paths are real and absolute. A rename or a hard link goes from `path` to `target`."""

    operation: Operation
    path: str
    target: str | None = None
    folder: bool = False  # `path` is, or is to be, a directory
    exchange: bool = False  # a rename that swaps its two names
    native: bool = False  # a hook has announced it, and the overlay will see none of its writes
    from_draft: bool = False  # a rename in a native folder, of a file that the run has just made

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if self.target is None else (self.path, self.target)


class ChangeObserver:
    """Hears of each change. This class does nothing, and the guard passes in a subclass."""

    async def keep(self, change: Change) -> None:
        """Before a change that needed approval, or passes only while off. A `GuardfsError` refuses the change.

        The change may still be refused afterwards, or be offered again.
        """

    async def keep_discards(self, request: "CommandRequest") -> None:
        """Before an approved process destroys files that no question will be about. A `GuardfsError` refuses it."""

    def begin(self, change: Change) -> None:
        """Just before every change, those that the policy allows among them. Must be quick."""

    def before_write(self, fd: int) -> None:
        """Just before each write or resize through a handle that needed approval."""

    def after_write(self, fd: int) -> None:
        """Just after it."""

    def end(self, change: Change, inode: int = 0) -> None:
        """Once for each `begin`, whether or not it worked. For a file opened to write, at its close, with its inode."""
