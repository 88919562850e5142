"""Serves a guard's ask socket."""

import socket
from functools import partial

import trio

from guardfs.base.wire import Message
from guardfs.core.approval import server
from guardfs.frontends.mcp.tools_api import tool_handlers
from guardfs.hooks.ask_api import AskApi
from guardfs.hooks.refusal_feed import RefusalFeed
from guardfs.hooks.shared_rulings import SharedRulings
from guardfs.runtime.announced_changes import expect
from guardfs.runtime.guard import Guard


def serve_ask_socket(guard: Guard, listener: socket.socket) -> None:
    guard.ask_handlers |= _ask_handlers(guard)
    guard.nursery.start_soon(partial(server.serve, listener, guard.ask_handlers, admit_sandboxed=True))


def _ask_handlers(guard: Guard) -> server.Handlers:
    api = AskApi(guard.broker, guard.policy, guard.processes, guard.facts, partial(expect, guard))
    handlers, feed = api.handlers() | tool_handlers(guard.policy), RefusalFeed(guard.footprint.scratch)
    guard.broker.on_refusal.append(feed.note)
    rulings = SharedRulings(handlers["ask"])

    async def ask(message: Message, connection: server.Connection) -> Message:
        if not guard.facts.get("exec_gate") and isinstance(command := message.get("command"), str):
            for recorder in guard.recorders:
                await trio.to_thread.run_sync(recorder.before_command, command)
        return await rulings.ask(message, connection)

    return {**handlers, "ask": ask, "take_refusals": feed.take}
