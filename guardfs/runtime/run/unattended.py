"""`--unattended`: lets through what a checkpoint or a tool can bring back."""

from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.core.approval.requests import CommandRequest, Record, Request
from guardfs.core.approval.unattended import REVERSIBLE, with_reversible_kind
from guardfs.runtime.guard import Guard


class Unattended:
    """Lets recoverable commands through in an unattended run. The programs that they start are still judged."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        guard.broker.is_unattended = True
        guard.broker.grants.add_kind(REVERSIBLE)
        guard.records.run_log.describers.append(self._promise)

    def require_first_checkpoints(self) -> None:
        """Nobody is there to read that the run goes on unrecorded."""
        if any(recorder.has_failed_to_start for recorder in self._guard.recorders):
            raise StorageError(
                tr("An unattended run needs its first checkpoint. Fix the cause above, or add --no-checkpoints.")
            )

    def widened(self, request: Request) -> Request:
        return with_reversible_kind(request, self._guard.policy, self._guard.recorders)

    def _promise(self, record: Record) -> Message:
        """Has the history keep a passing command's edits apart. Its row gets the number that takes them back."""
        if (
            record.event == "passed"
            and isinstance(record.request, CommandRequest)
            and REVERSIBLE in record.request.wider
        ):
            request, commands = record.request, self._guard.recorders[0].commands
            number = commands.note(request.pid or 0, request.subject, is_promised=True, destroys=bool(request.discards))
            return {"number": number}
        return {}
