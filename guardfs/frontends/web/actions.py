"""What the page's buttons do.

A button shows a preview and applies exactly that. If the files have changed meanwhile, it shows a new preview instead.
"""

import os
import threading
from collections.abc import Mapping

from guardfs.base import client
from guardfs.base.errors import UsageError
from guardfs.base.language import language, tr
from guardfs.base.programs import run_program
from guardfs.frontends.web.sheets import out_of_date, sheet_of
from guardfs.frontends.web.views import Values, progress
from guardfs.hooks.agent_folders import own_program
from guardfs.review import previews

Fields = Mapping[str, str]
_one_at_a_time = threading.Lock()


def act(name: str, fields: Fields) -> None:
    """For the actions that need no confirmation."""
    match name:
        case "approve" | "deny":
            message = {key: fields[key] for key in ("id", "scope", "path", "reason") if key in fields}
            if (session := client.session_of(fields["id"])) not in client.sessions():
                raise UsageError(tr("No question {id} is waiting. `guardfs pending` lists them.", id=fields["id"]))
            client.request(client.control_socket(session), message | {"type": name, "approver": "web"})
        case "revoke":
            _own_command("revoke", "--", fields["id"])
        case "language":
            _own_command("lang", "--", fields["language"])
            language.cache_clear()
            if language() != fields["language"]:
                raise UsageError(tr("In this shell, GUARDFS_LANG or PI_LANG outranks that."))
        case _:
            raise LookupError(name)


def confirm(name: str, fields: Fields) -> Values:
    """Plans anew, and goes on only if the field `shown` names that very plan. Otherwise it shows the plan."""
    with _one_at_a_time:
        preview = _preview(name, fields)
        if preview.apply and fields.get("shown") == preview.id:
            return {"name": name, "outcome": preview.apply()}
        return {"name": name, "preview": preview, "is_stale": "shown" in fields}


def _preview(name: str, fields: Fields) -> previews.Preview:
    if name == "reverse":
        return previews.preview_reversal(fields["rewinds"].split())
    sheet = sheet_of(fields["sheet"])
    review, choice = sheet.review, sheet.choice(fields.get("ticked", "").split(), fields.get("unticked", "").split())
    if name == "rewind":
        return previews.preview_rewind(review, choice) if review else previews.preview_return(sheet.origin, choice)
    if name not in ("accept", "discard") or review is None or review.run.draft_id is None:
        raise LookupError(name)
    if sheet.origin != progress(review.session):  # the draft has gone on, and its diffs were not these
        raise out_of_date()
    draft = review.run.draft_id
    return previews.preview_accept(draft, choice) if name == "accept" else previews.preview_discard(draft)


def _own_command(*arguments: str) -> None:
    done = run_program([*own_program(), *arguments], os.environ)
    if done.returncode:
        raise UsageError(done.stderr.decode(errors="replace").removeprefix("guardfs: "))
