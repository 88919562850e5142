"""Checkpoints where no guard runs. An agent's session is the run, and each hook's call takes one."""

import os
import select
import sys
from contextlib import closing, suppress

from guardfs.base import places
from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.text import say
from guardfs.core.policy.verdicts import Policy
from guardfs.git.layout import find_repository

_PATIENCE_SECONDS = 10


def take_for_hook(policy: Policy, agent: str, session: str, command: str | None) -> None:
    """A call with no `command` only reads, so it takes a checkpoint only if it is the session's first.

    A child takes it, because a large workspace's first checkpoint can outlast what an agent gives a hook.
    """
    if not policy.workspaces or policy.section("checkpoints").get("enabled") is False:
        return
    if not _is_first_call(session) and command is None:
        return
    reading, writing = os.pipe()
    sys.stdout.flush()
    if os.fork() == 0:
        try:
            from guardfs.history.store import setting_aside_if_damaged

            os.setsid()
            for stream in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            for workspace in policy.workspaces:
                with setting_aside_if_damaged():
                    _take(policy, workspace, agent, session, command)
        except GuardfsError as error:
            os.write(writing, os.fsencode(tr("A checkpoint is missing: {cause}", cause=error)))
        finally:
            os.close(writing)
            os._exit(0)
    os.close(writing)
    if select.select([reading], [], [], _PATIENCE_SECONDS)[0] and (notice := os.read(reading, 4096)):
        with suppress(OSError):
            say(os.fsdecode(notice))
    os.close(reading)


def _is_first_call(session: str) -> bool:
    """By a link that names the latest session, which spares a read the opening of the store."""
    latest = os.path.join(places.state_dir(), "hook-session")
    with suppress(OSError):
        if os.readlink(latest) == session:
            return False
        os.unlink(latest)
    with suppress(OSError, GuardfsError):
        places.make_private(places.state_dir())
        os.symlink(session, latest)
    return True


def _take(policy: Policy, workspace: str, agent: str, session: str, command: str | None) -> None:
    from guardfs.history.checkpoints.history import History
    from guardfs.history.checkpoints.model import Limits
    from guardfs.history.checkpoints.scanner import TooManyFilesError
    from guardfs.history.eviction import thin

    with closing(History(workspace)) as history:
        if history.timeline.fact("too_big") == session:
            return
        try:
            if history.timeline.start_of(session):
                if command is None:
                    return
                history.take(session, command)
            else:
                limits = Limits.from_table(policy.section("checkpoints"))
                history.begin_run(session, agent, find_repository(workspace, policy.home), limits)
                if command is not None:
                    history.name_command(session, command)
        except TooManyFilesError:
            history.timeline.set_fact("too_big", session)
            raise
        thin(history)
