"""Prepares a run with `--draft`: makes the draft or takes it up again, and plans its layers."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from guardfs.base import places
from guardfs.base.errors import SetupError, UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.core.policy.loading import setting_paths, user_policy_file
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.layers import LayerKeeper, add_layers, roots_for
from guardfs.core.sandbox.plan import MountPlan
from guardfs.history.drafts.store import Draft, all_drafts, draft_of
from guardfs.runtime.footprint import Footprint


class DraftRun(NamedTuple):
    draft: Draft
    keeper: LayerKeeper


def draft_to_resume(run: str) -> Draft:
    """The draft of a run. With no name, it is the newest one of the workspace that holds the current folder."""
    if run:
        found = [draft for draft in all_drafts() if any(each.startswith(run) for each in draft.runs)]
        if draft := draft_of(run) or (found[0] if len(found) == 1 else None):
            return draft
        raise UsageError(tr("Run {run} has no draft. `guardfs log --kind session` lists the runs.", run=run))
    here = os.path.realpath(".")
    if found := [draft for draft in all_drafts() if is_within_any(here, draft.workspaces)]:
        return found[-1]
    raise UsageError(tr("This workspace has no draft. Start one with `guardfs run --draft`."))


@contextmanager
def drafting(resumed: str | None, policy: Policy, plan: MountPlan, footprint: Footprint) -> Iterator[DraftRun]:
    """Puts layers into the plan, and holds the draft's lock until the block ends."""
    with closing(Draft(resumed) if resumed else Draft.create(footprint.session, policy.workspaces)) as draft:
        if resumed:
            draft.take_up(footprint.session)
        try:
            _require_attributes(draft.folder)
            for each in policy.documents:
                if each.layer is Layer.USER and not each.shipped and each.source != user_policy_file():
                    draft.note_policy_file(each.source)
            undrafted = [os.path.realpath(path) for path in setting_paths(policy, "sandbox", "undrafted")]
            layers = draft.add_layers(roots_for(policy, undrafted, [layer.root for layer in draft.layers]))
            add_layers(plan, policy, layers, undrafted)
            for path in undrafted:
                if path.endswith(".json") and path in plan.by_path:
                    _create_if_missing(path)
            plan.undrafted_files = [path for path in undrafted if path in plan.by_path and os.path.isfile(path)]
            policy.is_drafted = lambda path: bool((view := plan.layer_at(path)) and view.has_changed(path))
            with closing(LayerKeeper(plan, footprint.mountpoint)) as keeper:
                yield DraftRun(draft, keeper)
        except SetupError:
            if not resumed and not any(os.listdir(layer.upper) for layer in draft.layers):
                _remove_unused(draft)
            raise


def no_layer(cause: str | None) -> SetupError:
    return SetupError(
        tr(
            "Cannot start a draft: the kernel's overlayfs cannot keep a layer in {folder} ({cause}). "
            "Set XDG_STATE_HOME to a folder on a local file system such as ext4, xfs or btrfs.",
            folder=places.state_dir(),
            cause=cause,
        )
    )


def _require_attributes(folder: str) -> None:
    """Without extended attributes the kernel would mount the layer, and then fail to replace a folder in it."""
    try:
        os.setxattr(folder, "user.guardfs", b"draft")
    except OSError as error:
        raise no_layer(error.strerror) from error


def _create_if_missing(path: str) -> None:
    """A bind needs a file, and an empty one would not be JSON."""
    if not os.path.lexists(path):
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write("{}")


def _remove_unused(draft: Draft) -> None:
    for layer in draft.layers:
        with suppress(OSError):
            os.chmod(f"{layer.work}/work", 0o700)  # the kernel makes it with no permissions
    shutil.rmtree(draft.folder, ignore_errors=True)
