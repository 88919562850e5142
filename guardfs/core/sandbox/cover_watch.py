"""Stops the sandbox when the host moves, removes or replaces a workspace or a covered folder.

A cover goes with its folder, and a workspace is judged and recorded by its path.
"""

import os
import signal
from collections.abc import Callable, Sequence

import trio

from guardfs.base.kernel import IN_DELETE, IN_MOVED_FROM, IN_MOVED_TO, inotify_or_timer
from guardfs.base.language import tr
from guardfs.base.paths import is_within, lineage
from guardfs.base.terms import RiskType, Severity
from guardfs.base.text import printable
from guardfs.core.approval.authorize import decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import ControlRequest, Kind, Need
from guardfs.core.sandbox.launcher_client import Sandbox

_POLL_SECONDS = 0.02  # without inotify: the longest that a replaced folder stays unprotected


def watch_covers(
    covers: Sequence[str],
    sandbox: Sandbox,
    command: Sequence[str],
    broker: Broker,
    nursery: trio.Nursery,
    report_fault: Callable[[str], None],
) -> None:
    """Starts the watch. Call it before the command starts."""
    if not covers:
        return
    above = {folder for each in covers for folder in lineage(os.path.dirname(each))}
    parents = [folder for folder in above if os.access(folder, os.R_OK)]
    events = trio.lowlevel.FdStream(inotify_or_timer(parents, IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE, _POLL_SECONDS))
    # The overlay or a mount holds each of these folders open, so none of their inode numbers can be reused.
    identities = {cover: _identity(cover) for cover in sorted(covers)}

    async def watch() -> None:
        while identities:
            await events.receive_some()
            for cover in [cover for cover, identity in identities.items() if _identity(cover) != identity]:
                if cover not in identities:
                    continue
                for each in [each for each in identities if is_within(each, cover)]:  # one question for them all
                    del identities[each]
                sandbox.signal(signal.SIGSTOP, "all")
                if not (await decide(broker, _request(cover, command))).allowed:
                    report_fault(tr("Ended the command: {path} was no longer protected. Start it again.", path=cover))
                    sandbox.kill()
                    return
                sandbox.signal(signal.SIGCONT, "all")

    nursery.start_soon(watch)


def _identity(path: str) -> object:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _request(cover: str, command: Sequence[str]) -> ControlRequest:
    return ControlRequest(
        risk_type=RiskType.PROTECTED_PATH,
        severity=Severity.HIGH,
        message=tr("{path} was removed or replaced from outside. Go on without protecting it?", path=printable(cover)),
        needs=(Need(Kind.CONTROL, cover, protected=True),),
        explanation=tr("The sandbox is stopped. Denying ends it; a new run protects the folder again."),
        path=cover,
        command=" ".join(command),
    )
