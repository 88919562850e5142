"""Connects a draft to its run: mounts the layers, pins merge bases, and says at the end what comes next.

A workspace file that the draft has already seen usually stays as it was for that run, even if the host changes it. A
secret file that shows only stand-ins may be changed, since its copy reveals nothing.
"""

import os
import stat
from contextlib import suppress
from functools import partial

import trio

from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.long_paths import status
from guardfs.core.sandbox.launcher_client import Sandbox
from guardfs.core.sandbox.layers import LayerKeeper, LayerView
from guardfs.core.sandbox.plan import MountPlan
from guardfs.core.syscalls.layer_gate import LayerGate
from guardfs.hints.hints import ProgramHints
from guardfs.history.drafts.bases import ABSENT, MAX_CONTENT_BYTES, Base
from guardfs.history.drafts.store import Draft
from guardfs.runtime.guard import Guard
from guardfs.runtime.overlay.caching import CachingOverlay
from guardfs.runtime.run.draft_start import DraftRun, no_layer
from guardfs.runtime.run.layer_refresh import LayerRefresh
from guardfs.runtime.run.undrafted_files import UndraftedFiles


def gate_layers(guard: Guard, sandbox: Sandbox, plan: MountPlan, overlay: CachingOverlay, run: DraftRun) -> LayerGate:
    sandbox.before_job.append(partial(_mount, run.keeper))
    guard.summary_parts.append(partial(_closing_lines, guard.session))
    refresh = LayerRefresh(plan, run.keeper, overlay)
    overlay.before_look, overlay.shown_group = refresh.note, os.getegid()
    for path in plan.undrafted_files:
        overlay.follow_by_name(path)
    guard.nursery.start_soon(refresh.follow)
    pin, save = partial(_pin, run.draft, refresh), UndraftedFiles(guard, overlay).save
    hints, tokens = ProgramHints(), overlay.tokens
    return LayerGate(guard.policy, plan, run.keeper, guard.processes, hints, tokens, pin, save, refresh.catch_up)


async def _mount(keeper: LayerKeeper, init_pid: int) -> None:
    try:
        await trio.to_thread.run_sync(keeper.mount, init_pid, abandon_on_cancel=True)
    except OSError as error:
        raise no_layer(error.strerror) from error


def _pin(draft: Draft, refresh: LayerRefresh, view: LayerView, path: str) -> None:
    """Keeps what the sandbox sees at a path as its merge base.

    A direct layer goes on showing a file that the person has replaced or removed since the sandbox first looked, and
    does not show one that was missing then. The draft's change starts from that older state.
    """
    if view.descriptor is None:
        refresh.catch_up_on(path)
    if view.descriptor is None or view.has_changed(path):
        draft.pin(path)
        return
    seen = _status(place := view.on_host(path))
    base, content = _base(seen), None
    if base == _base(_status(path)) or stat.S_ISDIR(base.mode):
        draft.pin(path)
    elif base[:3] != draft.bases.get(path)[:3]:
        with suppress(OSError):
            if stat.S_ISLNK(base.mode):
                content = os.readlink(os.fsencode(place))
            elif stat.S_ISREG(base.mode):
                content = read_regular_file(place, MAX_CONTENT_BYTES)
        draft.bases.put(path, base, content)


def _status(path: str) -> os.stat_result | None:
    try:
        return status(path)
    except OSError:
        return None


def _base(found: os.stat_result | None) -> Base:
    return Base(found.st_mode, found.st_size, found.st_mtime_ns) if found else ABSENT


def _closing_lines(run: str) -> list[str]:
    return [
        tr("This run's changes are in a draft."),
        "  " + tr("`guardfs review {run}` shows the changes.", run=run),
        "  " + tr("`guardfs accept {run}` applies them, and `guardfs discard {run}` drops them.", run=run),
        "  " + tr("`guardfs run --resume-draft {run} -- COMMAND` works on in the draft.", run=run),
    ]
