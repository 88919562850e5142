"""What each agent sends to a hook, and how it wants the answer."""

import json
import os
from typing import NamedTuple

from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.wire import Message, text_field
from guardfs.hooks.calls import Ruling, Stance, ToolCall
from guardfs.hooks.tools import TOOLS, call_of

AGENTS = tuple(TOOLS)
MAX_INPUT_BYTES = 64 << 20
AFTER_EVENTS = ("PostToolUse", "PostToolUseFailure", "AfterTool")
_PROJECT_VARIABLES = {"claude": "CLAUDE_PROJECT_DIR", "dsh": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR"}


class Event(NamedTuple):
    call: ToolCall | None
    projects: tuple[str, ...]  # the agent's project folders, where it names any
    cwd: str
    agent_can_ask: bool
    transcript: str = ""  # Codex's, which alone tells where its session started
    session: str = ""


def payload_of(raw: bytes) -> Message:
    if len(raw) > MAX_INPUT_BYTES:
        raise ProtocolError(tr("The call is over {limit} MiB. Split it up.", limit=MAX_INPUT_BYTES >> 20))
    try:
        payload = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(tr("The hook's input is not JSON. Send the tool call on stdin.")) from error
    if not isinstance(payload, dict):
        raise ProtocolError(tr("The hook's input is not a JSON object. Send the tool call on stdin."))
    return payload


def speaker(agent: str, payload: Message) -> str:
    """The agent that really sent the payload. Cursor also runs the hooks in Claude Code's settings."""
    return "cursor" if agent == "claude" and "cursor_version" in payload else agent


def event_of(agent: str, payload: Message) -> Event:
    roots = payload.get("workspace_roots") or [os.environ.get(_PROJECT_VARIABLES.get(agent, ""), "")]
    if not isinstance(roots, list) or not all(isinstance(root, str) for root in roots):
        raise ProtocolError(tr('"workspace_roots" must be a list of paths.'))
    projects = tuple(filter(os.path.isabs, roots))
    cwd = os.path.abspath(text_field(payload, "cwd", "") or next(iter(projects), "."))
    session = str(payload.get("session_id") or payload.get("conversation_id") or "")
    if agent == "cursor" and "tool_name" not in payload:
        # These two events carry their one argument at the top. Only the first honours `ask`.
        is_read = payload.get("hook_event_name") == "beforeReadFile"
        return Event(
            call_of(agent, "Read" if is_read else "Shell", payload, cwd), projects, cwd, not is_read, "", session
        )
    call = call_of(agent, text_field(payload, "tool_name"), payload.get("tool_input"), cwd)
    transcript = text_field(payload, "transcript_path", "") if agent == "codex" else ""
    return Event(call, projects, cwd, agent in ("claude", "dsh"), transcript, session)


def spoken(agent: str, ruling: Ruling) -> str:
    """The hook's output, to go with exit status 0."""
    answer = _answer(agent, *ruling)
    return "" if answer is None else json.dumps(answer) + "\n"


def spoken_after(agent: str, event: str, text: str) -> str:
    """The output of a hook that follows a tool, and adds `text` to what the model reads."""
    if agent in ("pi", "opencode"):
        return json.dumps({"context": text}) + "\n"
    return (
        json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}) + "\n" if text else ""
    )


def _answer(agent: str, stance: Stance, reason: str) -> Message | None:
    passes = stance in (Stance.PASS, Stance.APPROVED)
    if agent == "cursor":  # It has no word for "no opinion": under failClosed, silence blocks.
        if passes:
            return {"permission": "allow"}
        return {"permission": stance, "user_message": reason, "agent_message": reason}
    if agent in ("pi", "opencode"):  # The plugins take silence for a crash.
        return {"decision": "pass"} if passes else {"decision": "deny", "reason": reason}
    if agent == "gemini":
        return None if passes else {"decision": "deny", "reason": reason}
    # `allow` spares the person Claude's own question about the call that they have just approved.
    if passes and (agent, stance) != ("claude", Stance.APPROVED):
        return None
    decision = {"permissionDecision": "allow" if passes else stance, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
