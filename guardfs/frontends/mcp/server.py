"""Serves the tools over stdio.

When stdin closes, the calls that have not been answered are dropped.
"""

import json
import signal
from functools import partial
from typing import Any

import trio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from guardfs import __version__
from guardfs.base.errors import GuardfsError, UsageError
from guardfs.base.language import tr
from guardfs.base.text import say, shortened
from guardfs.base.wire import Message
from guardfs.core.policy.rules import Table
from guardfs.frontends.mcp import results
from guardfs.frontends.mcp.arguments import checked_arguments, input_schema
from guardfs.frontends.mcp.backends import Backend
from guardfs.frontends.mcp.builtin_tools import BUILTIN_TOOLS
from guardfs.frontends.mcp.tool_runner import run_command
from guardfs.schema.tool_templates import DEFAULT_TIMEOUT, command_for

_INSTRUCTIONS = (
    "guardfs pauses writes outside the workspace, and risky commands, until the user answers. "
    "The guardfs_ tools tell you what would be asked or was refused. Only the user can approve. "
    "Any other tools here are this project's own commands: prefer them to running those commands in a shell."
)
_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


class Tools:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def list(self, context: object, params: object) -> types.ListToolsResult:
        listed = [
            _described(name, builtin.tool, _READ_ONLY if builtin.is_read_only else None)
            for name, builtin in BUILTIN_TOOLS.items()
        ]
        try:
            declared = await trio.to_thread.run_sync(self._backend.declared)
        except GuardfsError as error:
            say(str(error))  # guardfs_status says it too
        else:
            listed += [_described(name, tool) for name, tool in declared.tools.items()]
        return types.ListToolsResult(tools=listed)

    async def call(self, context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await self._result(params.name, params.arguments or {})
        except (GuardfsError, OSError, ValueError) as error:
            result = results.failure(results.NOT_STARTED, shortened(str(error), results.MAX_CHARACTERS))
        # A file's name need not be UTF-8, but the reply must be.
        text = json.dumps(result, ensure_ascii=False).encode(errors="replace").decode()
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=text)],
            structured_content=json.loads(text),
            is_error=not result["ok"],
        )

    async def _result(self, name: str, arguments: dict[str, Any]) -> Message:
        if builtin := BUILTIN_TOOLS.get(name):
            answer = partial(builtin.answer, self._backend, **checked_arguments(builtin.tool, arguments))
            return results.success(await trio.to_thread.run_sync(answer))
        tools, notices = await trio.to_thread.run_sync(self._backend.declared)
        if name not in tools:
            raise UsageError(
                " ".join([tr("Trusted policy declares no tool {name}.", name=shortened(name, 100)), *notices])
            )
        tool = tools[name]
        argv = self._backend.guarded(command_for(tool, checked_arguments(tool, arguments)))
        return await run_command(argv, tool["folder"], tool.get("timeout", DEFAULT_TIMEOUT))


def _described(name: str, tool: Table, annotations: types.ToolAnnotations | None = None) -> types.Tool:
    return types.Tool(
        name=name,
        description=tool["description"],
        input_schema=input_schema(tool),
        output_schema=results.SCHEMA,
        annotations=annotations,
    )


async def serve(backend: Backend) -> None:
    """Until stdin closes or a signal comes. Either ends the calls that still run."""
    tools = Tools(backend)
    server: Server[Any] = Server(
        "guardfs", version=__version__, instructions=_INSTRUCTIONS, on_list_tools=tools.list, on_call_tool=tools.call
    )
    ending = None
    async with stdio_server() as (incoming, outgoing):
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:

                async def answer_requests() -> None:
                    await server.run(incoming, outgoing, server.create_initialization_options())
                    nursery.cancel_scope.cancel()

                nursery.start_soon(answer_requests)
                ending = await anext(signals)
                nursery.cancel_scope.cancel()
        if ending is not None:
            # The SDK reads stdin in a thread that cannot be cancelled, so there is no other way out of this block.
            signal.signal(ending, signal.SIG_DFL)
            signal.raise_signal(ending)
