"""The Claude Agent SDK runs its tools itself, so the whole program goes under a guard.

    guardfs run -- python claude_agent.py "Fix the failing test"

guardfs sees the import below, and uses its profile for Claude Code.
"""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query


async def main(task: str) -> None:
    # guardfs asks the questions, so the SDK need not.
    async for message in query(prompt=task, options=ClaudeAgentOptions(permission_mode="bypassPermissions")):
        if isinstance(message, ResultMessage):
            print(message.result)


asyncio.run(main(sys.argv[1]))
