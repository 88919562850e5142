"""Lists all runs: those in the log, and those that only the history or a draft knows."""

import os
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

from guardfs.base import client
from guardfs.base.errors import StorageError
from guardfs.base.terms import ACCEPT_SESSION_PREFIX, HOOK_SESSION_PREFIX
from guardfs.history.drafts.store import all_drafts, draft_of
from guardfs.history.store import Store
from guardfs.log.search import Filter
from guardfs.log.store import Log, Row
from guardfs.review.model import Run
from guardfs.review.runs import describe_run


class ListedRun(NamedTuple):
    run: Run
    draft_waits: bool
    refused: int
    escapes: int


def all_runs() -> list[ListedRun]:
    """Newest first. Under hooks alone, an agent's session is one run, however many of its calls were flagged."""
    rows: defaultdict[str, list[Row]] = defaultdict(list)
    with closing(Log()) as log:
        for row in log.rows(Filter(kind="session")) if log.exists() else ():
            rows[row.session].append(row)
    drafts = {session: draft for draft in all_drafts() for session in draft.runs}
    runs: dict[str, Run] = {}
    for session in {**rows, **drafts}:
        run = describe_run(session, rows[session], drafts.get(session), has_ended=False)
        if session.startswith(HOOK_SESSION_PREFIX) and (whole := rows[session][0].details.get("run")):
            run = replace(run, session=whole, command="")
        if run.started:
            runs.setdefault(run.session, run)
    for session, command, started, workspace in _recorded():
        run = runs.get(session) or describe_run(session, [], None, has_ended=True)
        started = min(run.started or started, started) if run.state == "unguarded" else run.started or started
        workspaces = tuple(dict.fromkeys((*run.workspaces, workspace)))
        runs[session] = replace(run, command=run.command or command, started=started, workspaces=workspaces)
    listed = []
    for run in sorted(runs.values(), key=lambda run: -run.started):
        end = next((row.details for row in rows[run.session] if row.details.get("event") == "ended"), {})
        listed.append(ListedRun(run, run.session in drafts, end.get("refused", 0), end.get("escapes", 0)))
    return listed


def progress_of(session: str | None) -> str:
    """A cheap value that changes when a run, or any run, has done something that its review would show."""
    with closing(Log()) as log:
        rows = log.last_rows(Filter(session, kind=None if session else "session"), 1) if log.exists() else []
    recorded = []
    with suppress(StorageError), closing(Store()) as store:
        own = "FROM starts WHERE ?1 IS NULL OR session IN (?1, ?2 || ?1)"
        rewinds = f"SELECT max(number) FROM checkpoints WHERE kind = 'rewind' AND workspace IN (SELECT workspace {own})"
        recorded += store.rows(f"SELECT max(active), count(*), ({rewinds}) {own}", session, ACCEPT_SESSION_PREFIX)
    drafts = filter(None, [draft_of(session)]) if session else all_drafts()
    running = [each for each in client.sessions() if session in (None, each)]
    return repr(([row.id for row in rows], recorded, [(each.runs, each.is_in_use()) for each in drafts], running))


def _recorded() -> list[tuple[str, str, float, str]]:
    """The session, command, start and workspace of each run that has checkpoints."""
    with suppress(StorageError), closing(Store()) as store:  # a run's review says what is wrong with the store
        query = "SELECT session, command, time, path FROM starts JOIN workspaces ON id = workspace"
        return [
            (session, store.parsed(command), started, os.fsdecode(path))
            for session, command, started, path in store.rows(query)
            if not session.startswith(ACCEPT_SESSION_PREFIX)
        ]
    return []
