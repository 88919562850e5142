"""Hands the trusted policy's tools to `guardfs mcp` in a sandbox, which cannot read what is trusted."""

from guardfs.base.wire import Message
from guardfs.core.approval.server import Connection, Handler
from guardfs.core.policy.trust import declared_tools
from guardfs.core.policy.verdicts import Policy


def tool_handlers(policy: Policy) -> dict[str, Handler]:
    async def tools(message: Message, connection: Connection) -> Message:
        declared = declared_tools(policy.documents, policy.workspaces[0]) if policy.workspaces else {}
        return {"tools": list(declared.values()), "notices": policy.notices}

    return {"tools": tools}
