"""Serves a guard's ask socket, which hooks and the MCP server reach from inside the sandbox."""

import os
import socket
from functools import partial

import trio

from guardfs.base.terms import Operation, Verdict
from guardfs.base.wire import Message
from guardfs.commands.report import Finding
from guardfs.core.approval import server
from guardfs.core.approval.changes import Change
from guardfs.core.approval.requests import Kind, Request
from guardfs.core.policy.trust import declared_tools
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.plan import Kind as MountKind
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.execgate.drafted import stays_in_draft
from guardfs.history.changes.polling import changed_and_still
from guardfs.hooks.ask_api import AskApi
from guardfs.hooks.calls import Ruling, Stance
from guardfs.hooks.refusal_feed import RefusalFeed
from guardfs.hooks.shared_rulings import SharedRulings
from guardfs.runtime.guard import Guard


def serve_ask_socket(
    guard: Guard, listener: socket.socket, tokens: TokenFiles | None = None, asks_before_reads: bool = True
) -> None:
    """Without `asks_before_reads`, the run's own hook leaves reads to the overlay, which sees what is really opened."""
    guard.ask_handlers |= _ask_handlers(guard, tokens, asks_before_reads)
    guard.nursery.start_soon(partial(server.serve, listener, guard.ask_handlers, admit_sandboxed=True))


def _ask_handlers(guard: Guard, tokens: TokenFiles | None, asks_before_reads: bool) -> server.Handlers:
    api = AskApi(guard.broker, guard.policy, guard.processes, guard.facts, partial(_record_announced, guard))
    api.is_excused = partial(_is_excused, guard, tokens)
    handlers, feed = api.handlers() | _tool_handlers(guard.policy), RefusalFeed(guard.footprint.scratch)
    guard.broker.on_refusal.append(feed.note)
    rulings = SharedRulings(handlers["ask"])

    async def ask(message: Message, connection: server.Connection) -> Message:
        if message.get("supplied") is True and message.get("reads") and not asks_before_reads:
            return Ruling(Stance.PASS)._asdict()
        if not guard.facts.exec_gate and isinstance(command := message.get("command"), str):
            for recorder in guard.recorders:
                await trio.to_thread.run_sync(recorder.before_command, command)
        return await rulings.ask(message, connection)

    return {**handlers, "ask": ask, "take_refusals": feed.take}


def _is_excused(guard: Guard, tokens: TokenFiles | None, finding: Finding) -> bool:
    """Whether a hook need not ask: the change stays in a draft, or the read would show only stand-ins."""
    if tokens and finding.operation is Operation.READ and (path := finding.path):
        return guard.policy.judge_read(path, tokens.hides_secret).verdict is Verdict.ALLOW
    return guard.plan is not None and stays_in_draft(finding, guard.plan)


async def _record_announced(guard: Guard, request: Request) -> None:
    """Records what an approved hook's call will change, where neither the overlay nor a listener will see it.

    Raises `GuardfsError` if a copy cannot be kept.
    """
    if guard.facts.exec_gate:
        return
    for part in request.destructive_commands:
        await guard.records.keep_discards(part)
    for need in request.needs:
        if need.kind is Kind.WRITE and guard.plan and guard.plan.mount_at(need.name).kind is MountKind.NATIVE:
            change = Change(Operation.WRITE, need.name, folder=os.path.isdir(need.name), native=True)
            await guard.records.keep(change)
            guard.records.begin(change)
            guard.nursery.start_soon(_end_later, guard, change)


async def _end_later(guard: Guard, change: Change) -> None:
    await changed_and_still([change.path])
    guard.records.end(change)


def _tool_handlers(policy: Policy) -> dict[str, server.Handler]:
    """Hands the trusted policy's tools to `guardfs mcp` in a sandbox, which cannot read what is trusted."""

    async def tools(message: Message, connection: server.Connection) -> Message:
        declared = declared_tools(policy.documents, policy.workspaces[0]) if policy.workspaces else {}
        return {"tools": list(declared.values()), "notices": policy.notices}

    return {"tools": tools}
