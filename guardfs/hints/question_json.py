"""A question as approvers get it. docs/protocol.md describes its fields."""

import math
import os

from guardfs.base.masking import mask_fields, mask_tokens
from guardfs.base.paths import is_within
from guardfs.base.text import shortened
from guardfs.base.wire import Message
from guardfs.core.approval.questions import Question
from guardfs.core.approval.requests import Request

MAX_SHOWN_COMMAND = 16_384
MAX_PARENTS = 8


def question_json(session: str, workspace: str | None, question: Question) -> Message:
    request, task = question.request, question.task
    parents = request.actor.lineage[1 : MAX_PARENTS + 1] if request.actor else []
    fields = {
        **question.extra,
        "id": question.id,
        "risk_type": request.risk_type,
        "severity": request.severity,
        "approval_message": question.message,
        "explanation": question.explanation,
        "pid": request.pid,
        "raw_command": shortened(mask_tokens(request.raw_command), MAX_SHOWN_COMMAND),
        "parents": [
            {"pid": each.pid, "command": shortened(mask_tokens(each.command), MAX_SHOWN_COMMAND // 4)}
            for each in parents
        ],
        "operation": request.operation,
        "path": request.path,
        **({"target": request.target} if request.target is not None else {}),
        "rule": request.rule,
        "scopes": question.scopes,
        "folder": question.folder,
        "task": task and {"pid": task.holder.pid, "reaches": [reach._asdict() for reach in task.reaches]},
        "wider": request.wider,
        "diff": question.diff or None,
        "notes": question.notes,
        "waiting": len(question.waiting),
        "asked_at": question.asked_at,
        "expires_at": question.asked_at + question.timeout if question.timeout < math.inf else None,
        "session": session,
        "workspace": workspace,
    }
    return mask_fields(fields)


def offer_folder(home: str, question: Question) -> None:
    """An annotator that proposes the folder for scope `command`."""
    question.folder = _default_folder(question.request, home)


def _default_folder(request: Request, home: str) -> str | None:
    """None where no folder's grant would reach."""
    paths = [need.name for need in request.needs if need.is_path and not need.protected]
    if not paths or is_within(home, paths[-1]):
        return None
    parent = os.path.dirname(paths[-1])
    # A tree is removed from its leaves up, so the first path says less than the command line does.
    process = request.actor.process if request.actor else None
    named = [os.path.normpath(os.path.join(process.cwd, word)) for word in process.argv[1:]] if process else []
    folders = [each for each in (parent, *named) if is_within(parent, each) and not is_within(home, each)]
    return min(folders, key=len, default=paths[-1] if paths[-1] in (request.path, request.target) else None)
