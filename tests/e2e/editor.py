"""An editor, built on the Agent Client Protocol's own SDK. It offers everything, and notes what it is asked to do."""

import asyncio
from contextlib import asynccontextmanager

import acp
from acp import schema

from tests.e2e.harness import PATIENCE


class Editor:
    def __init__(self):
        self.questions = asyncio.Queue()  # each with the future that takes its answer
        self.updates, self.errands = [], []

    async def _ask(self, question):
        answer = asyncio.get_running_loop().create_future()
        self.questions.put_nowait((question, answer))
        return await answer

    async def request_permission(self, session_id, tool_call, options, **_):
        request = schema.RequestPermissionRequest(session_id=session_id, tool_call=tool_call, options=options)
        choice = await self._ask(request)
        outcome = {"outcome": "selected", "optionId": choice} if choice else {"outcome": "cancelled"}
        return schema.RequestPermissionResponse.model_validate({"outcome": outcome})

    async def create_elicitation(self, message, mode, **_):
        return schema.AcceptElicitationResponse(action="accept", content={"answer": await self._ask(message)})

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def _errand(self, **arguments):
        self.errands.append(arguments)

    write_text_file = read_text_file = create_terminal = _errand

    async def initialize(self, **more):
        offer = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True, "auth": {"terminal": True}}
        capabilities = schema.ClientCapabilities.model_validate(offer | more)
        return await self.agent.initialize(protocol_version=1, client_capabilities=capabilities)

    async def open(self, folder, servers=()):
        return (await self.agent.new_session(cwd=str(folder), mcp_servers=list(servers))).session_id

    def prompt(self, session, text):
        return asyncio.ensure_future(
            self.agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=text)])
        )

    def said(self):
        return "".join(each.content.text for each in self.updates if each.session_update == "agent_message_chunk")


@asynccontextmanager
async def editing(command, folder, environment, patience=PATIENCE):
    editor = Editor()
    async with (
        asyncio.timeout(patience),
        acp.spawn_agent_process(
            editor, *map(str, command), cwd=folder, env=environment, use_unstable_protocol=True
        ) as (
            editor.agent,
            editor.process,
        ),
    ):
        yield editor


def text_of(question):
    return "\n".join(part.content.text for part in question.tool_call.content)
