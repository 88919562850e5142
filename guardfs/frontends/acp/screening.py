"""What may pass between the editor and the agent. No I/O here.

The editor runs outside the sandbox, so the agent may have it show things and ask the person, and nothing else.
Whatever is not listed here is refused, extensions and later additions to the protocol included.
"""

import os
from collections.abc import Sequence

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.wire import Message
from guardfs.frontends.acp.messages import INVALID_PARAMS, Refusal, fields, items, only

VERSION = 1
CANCEL_REQUEST, UPDATE = "$/cancel_request", "session/update"
PERMISSION, FORM = "session/request_permission", "elicitation/create"

OPENING_METHODS = {"session/new", "session/load", "session/resume", "session/fork"}
CLOSING_METHODS = {"session/close", "session/delete"}
EDITOR_METHODS = {
    *("initialize", "authenticate", "logout", "auth/status", "quota/status", CANCEL_REQUEST),
    *("providers/list", "providers/set", "providers/disable"),
    *OPENING_METHODS,
    *CLOSING_METHODS,
    *("session/prompt", "session/cancel", "session/list", "session/status", "session/options"),
    *("session/set_mode", "session/set_model", "session/set_config_option", "session/set_title"),
    *("session/archive", "session/unarchive"),
}
AGENT_REQUESTS = {PERMISSION, FORM}
AGENT_NOTIFICATIONS = {UPDATE, "auth/status_update", "quota/status_update", CANCEL_REQUEST}

_AGENT_CAPABILITIES = ("loadSession", "promptCapabilities", "sessionCapabilities", "auth", "providers", "quota")


def editor_offer(params: Message) -> Message:
    """The editor's `initialize`, with only the capabilities that show something."""
    offered = fields(params.get("clientCapabilities"))
    kept = only(offered, "session", "plan", "subagents")
    kept |= {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
    if (form := fields(offered.get("elicitation")).get("form")) is not None:
        kept["elicitation"] = {"form": form}
    if display := only(offered.get("_meta"), "terminal_output"):  # Zed shows the output of the agent's own commands
        kept["_meta"] = display
    return only(params, "clientInfo") | {"protocolVersion": VERSION, "clientCapabilities": kept}


def agent_offer(result: object) -> Message:
    """The agent's reply to `initialize`. The editor would run a login of type `terminal` itself, outside."""
    offer = fields(result)
    if offer.get("protocolVersion") != VERSION:
        raise Refusal(INVALID_PARAMS, tr("The agent does not speak version 1 of the Agent Client Protocol."))
    offered = fields(offer.get("agentCapabilities"))
    servers = only(offered.get("mcpCapabilities"), "http", "sse")
    logins = [
        only(login, "id", "name", "description")
        for login in map(fields, items(offer.get("authMethods")))
        if login.get("type") != "terminal" and "terminal-auth" not in fields(login.get("_meta"))
    ]
    return only(offer, "protocolVersion", "agentInfo") | {
        "agentCapabilities": only(offered, *_AGENT_CAPABILITIES) | {"mcpCapabilities": servers},
        "authMethods": logins,
    }


def agent_error(error: Message) -> Message:
    """An error that asks for a login may list the ways to log in once more."""
    kept = only(error, "code", "message", "data")
    fields(kept.get("data")).pop("authMethods", None)
    return kept


def check_folder(params: Message, workspaces: Sequence[str]) -> None:
    """Refuses a session in another project. It would have no checkpoints, and each of its writes would ask."""
    folder = params.get("cwd")
    if not isinstance(folder, str):
        return
    try:
        real = os.path.realpath(folder)
    except ValueError:
        raise Refusal(INVALID_PARAMS, tr("The session's folder is not a path.")) from None
    if not any(is_within(real, each) or is_within(each, real) for each in workspaces):
        text = tr(
            "This session is in {folder}, but the workspace is {workspace}. "
            "In the editor's settings for this agent, add the arguments -w {folder} before the --.",
            folder=folder,
            workspace=workspaces[0],
        )
        raise Refusal(INVALID_PARAMS, text)
