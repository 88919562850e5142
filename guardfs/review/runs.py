"""Finds runs. A guard's run is in the log, and in the history if it took checkpoints.

Under hooks alone the run is only in the history. Each flagged call has a session of its own in the log, which names it.
"""

from contextlib import closing, suppress
from dataclasses import replace

from guardfs.base import client
from guardfs.base.errors import GuardGoneError, GuardSilentError, StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.base.terms import ACCEPT_SESSION_PREFIX, HOOK_SESSION_PREFIX
from guardfs.history.checkpoints.history import History
from guardfs.history.drafts.store import Draft, draft_of, drafts_holding
from guardfs.log.search import Filter
from guardfs.log.store import Log, Row
from guardfs.review.model import Run, State


def latest_run(folder: str) -> str:
    """The run that was last active in the workspace that holds a real path. Raises `UsageError` if there is none."""
    starts: dict[str, Row] = {}
    active: dict[str, float] = {}
    with suppress(StorageError), closing(Log()) as log:
        for row in log.rows(Filter(kind="session")) if log.exists() else ():
            if row.details.get("event") == "started" and not row.session.startswith(HOOK_SESSION_PREFIX):
                starts[row.session] = row
            if row.session in starts and row.details.get("event") in ("started", "ended"):
                active[row.session] = row.time
    workspaces = {session: row.details.get("workspaces", ()) for session, row in starts.items()}
    own = {session: moment for session, moment in active.items() if is_within_any(folder, workspaces[session])}
    if history := History.holding(folder):  # it also knows hooks' runs, and a workspace that has moved
        with closing(history):
            for run in history.timeline.runs()[-1:]:
                newest = history.timeline.newest(run.session)
                if not run.session.startswith(ACCEPT_SESSION_PREFIX):
                    own.setdefault(run.session, max(run.time, newest.time if newest else 0))
    for draft in drafts_holding(folder):
        own.setdefault(draft.runs[-1], draft.created)  # a draft outlives its rows in the log
    own = own or {session: moment for session, moment in active.items() if not workspaces[session]}  # of `mount`
    if own:
        return max(own, key=own.__getitem__)
    text = tr("guardfs knows no run in a workspace that holds {folder}.", folder=folder)
    if active:
        text += " " + tr("The latest run elsewhere is {session}.", session=max(active, key=active.__getitem__))
    raise UsageError(text)


def is_under_hooks_alone(session: str) -> bool:
    """Such a run is named AGENT-NUMBER."""
    return "-" in session or session.startswith(HOOK_SESSION_PREFIX)


def is_in_history(session: str) -> bool:
    """Whether a run has checkpoints or a draft."""
    for history in (histories := History.naming(session)):
        history.close()
    return bool(histories or draft_of(session))


def recorded_session(session: str) -> str:
    """`Run.recorded_as`, from the run's first row."""
    rows: list[Row] = []
    with suppress(StorageError), closing(Log()) as log:
        rows += log.rows(Filter(session, kind="session")) if log.exists() else ()
    return describe_run(session, rows, None, has_ended=True).recorded_as


def rows_of(session: str) -> list[Row]:
    """Oldest first."""
    with closing(Log()) as log:
        if not log.exists():
            return []
        calls = log.rows(Filter(kind="session")) if is_under_hooks_alone(session) else ()
        sessions = [session, *(row.session for row in calls if row.details.get("run") == session)]
        return [row for each in sessions for row in log.rows(Filter(each))]


def describe_run(session: str, rows: list[Row], draft: Draft | None, has_ended: bool) -> Run:
    """As far as the log and the run's draft know it."""
    events = {row.details.get("event"): row for row in rows if row.kind == "session" and row.session == session}
    first, last = events.get("started"), events.get("ended")
    facts = first.details if first else {}
    state: State = "ended"
    if is_under_hooks_alone(session):
        state = "unguarded"
    elif not last and not has_ended:
        state = "running" if _is_running(session) else "killed" if first else "ended"
    return Run(
        session,
        facts.get("command", ""),
        first.time if first else draft.created if draft else 0,
        state,
        tuple(draft.workspaces if draft else facts.get("workspaces", ())),
        last.details.get("status") if last else None,
        facts.get("unattended", False),
        facts.get("network"),
        draft.id if draft else facts.get("draft"),
    )


def with_recorded_facts(run: Run, histories: list[History]) -> Run:
    """The history also knows a workspace that was added or has moved, and a run whose rows the log lacks."""
    for recorded in (each for history in histories for each in history.timeline.runs() if each.session == run.session):
        workspaces = tuple(history.workspace for history in histories)
        return replace(
            run, command=run.command or recorded.command, started=run.started or recorded.time, workspaces=workspaces
        )
    return run


def _is_running(session: str) -> bool:
    try:
        client.request(client.control_socket(session), {"type": "status"})
    except GuardSilentError:
        return True  # it is suspended
    except GuardGoneError:
        return False
    return True
