"""In the guard's process: runs the commands that the caller sends, and replies with how each ended.

A request is one packet of descriptors: a socket for the reply, a file that holds the request's JSON, the command's
three streams, and the reading ends of its two outputs. Anything sent on that socket cancels the command.
"""

import marshal
import math
import os
import signal
import socket
from contextlib import suppress

import trio

from guardfs.api.descriptors import REQUEST_DESCRIPTORS, content_of
from guardfs.api.keeper_client import Keeper
from guardfs.base import wire
from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.base.wire import Message
from guardfs.core.approval.requests import Answer, Request
from guardfs.core.process.procfs import Identity
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.core.secrets.environment import screen
from guardfs.core.secrets.vault import Vault
from guardfs.hooks.ask_api import refusal_json
from guardfs.runtime.guard import Guard

_MAX_REFUSALS = 1000  # for one command
_KILLED = 128 + signal.SIGKILL


class CommandServer:
    """With `asks_anew` a denial holds only for its own command, and another may ask about the same thing."""

    def __init__(self, channel: socket.socket, asks_anew: bool, vault: Vault, guard: Guard, sandbox: Sandbox) -> None:
        self._channel = trio.socket.from_stdlib_socket(channel)
        self._guard, self._vault = guard, vault
        self._latest: Identity | None = None  # the command that started last
        self._refusals: dict[int, list[Message]] = {}  # of each running command, by its keeper's pid
        self._serving = trio.CancelScope()
        self._folder = guard.policy.workspaces[0]
        sandbox.job["serves_commands"] = True
        sandbox.on("requests", lambda event: guard.nursery.start_soon(self._serve, event))
        sandbox.on("exited", lambda _: self._serving.cancel())
        guard.broker.on_refusal.append(self._note_refusal)
        if asks_anew:
            guard.broker.denials.group_of = self._command_of

    async def _serve(self, event: Event) -> None:
        """Ends when the caller shuts the channel. The launcher then ends the sandbox."""
        space = socket.CMSG_SPACE(4 * REQUEST_DESCRIPTORS)
        with trio.socket.socket(fileno=event.descriptor) as launcher, self._serving, suppress(ConnectionError):
            spare = await Keeper.order(launcher)
            try:
                await self._channel.send(wire.encode(self._greeting()))
                while ancillary := (await self._channel.recvmsg(1, space, socket.MSG_CMSG_CLOEXEC))[1]:
                    if not await spare.is_ready():  # a command has killed it
                        spare.close()
                        spare = await Keeper.order(launcher)
                        await spare.is_ready()
                    self._start(spare, memoryview(ancillary[0][2]).cast("i").tolist())
                    spare = await Keeper.order(launcher)
            finally:
                spare.close()
                self._serving.cancel()

    def _greeting(self) -> Message:
        recorded = {recorder.workspace for recorder in self._guard.recorders if recorder.start}
        unrecorded = [folder for folder in self._guard.policy.workspaces if folder not in recorded]
        return {"session": self._guard.session, "workspace": self._folder, "unrecorded": unrecorded}

    def _start(self, keeper: Keeper, descriptors: list[int]) -> None:
        (caller_fd, request_fd), streams, outputs = descriptors[:2], descriptors[2:5], descriptors[5:]
        request = wire.decode(content_of(request_fd))
        if keeper.command is not None:
            self._guard.processes.keepers[keeper.pid] = self._latest = keeper.command
            self._refusals[keeper.pid] = []
            keeper.give(self._command(request), streams)
        for descriptor in (request_fd, *streams):
            os.close(descriptor)
        self._guard.nursery.start_soon(self._attend, keeper, request, caller_fd, outputs)

    async def _attend(self, keeper: Keeper, request: Message, caller_fd: int, outputs: list[int]) -> None:
        with trio.socket.socket(fileno=caller_fd) as caller:
            reply = await self._outcome(keeper, request, caller)
            if not self._serving.cancel_called:  # with no reply, the caller learns that the sandbox has ended
                with suppress(ConnectionError, trio.BrokenResourceError):
                    await trio.SocketStream(caller).send_all(wire.encode(reply))
                    while await caller.recv(16):  # until the caller has read the output
                        pass
        async with trio.open_nursery() as nursery:
            for output in outputs:
                nursery.start_soon(_discard, output)
            await keeper.wait_for(None)
            keeper.close()
            self._guard.processes.keepers.pop(keeper.pid, None)

    def _command(self, request: Message) -> bytes:
        """As the keeper takes it."""
        folder = os.path.normpath(os.path.join(self._folder, request["cwd"]))
        variables = {b"PWD": os.fsencode(folder)} | self._variables(request["env"])
        return marshal.dumps(([os.fsencode(word) for word in request["argv"]], os.fsencode(folder), variables))

    def _variables(self, given: dict[str, str | None]) -> dict[bytes, bytes | None]:
        """What a command's `env` changes. Its tokens become stand-ins.

        A variable that only repeats the caller's own changes nothing. Otherwise `os.environ | {...}`, as people write
        it for `subprocess`, would bring back each withheld secret, and undo what guardfs has set.
        """
        removed = {os.fsencode(name): None for name, value in given.items() if value is None}
        added = {
            os.fsencode(name): os.fsencode(value)
            for name, value in given.items()
            if value not in (None, os.environ.get(name))
        }
        return removed | (screen(added, self._vault, self._vault.passed_names, given).environment if added else {})

    async def _outcome(self, keeper: Keeper, request: Message, caller: trio.socket.SocketType) -> Message:
        if keeper.command is None:
            return {"kind": "SetupError", "error": tr("The sandbox cannot start another process. End some, and retry.")}
        with trio.move_on_after(math.inf if request["timeout"] is None else request["timeout"]) as limit:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_when_readable, caller, limit)
                await keeper.wait_for("exited")
                nursery.cancel_scope.cancel()
        if is_cut_short := "exited" not in keeper.events and limit.cancel_called:
            await keeper.kill_all()
        for land in self._guard.late_writes:
            await land()
        for recorder in self._guard.recorders:
            if recorder.has_unrecorded_writes:  # or what the caller writes there next would pass for the command's
                await trio.to_thread.run_sync(recorder.record_writes)
        refused = self._refusals.pop(keeper.pid)
        if code := keeper.events.get("no-folder"):
            text = tr(
                "Cannot start in {folder}: {cause}. Name a folder that the sandbox can see.",
                folder=printable(request["cwd"]),
                cause=os.strerror(code),
            )
            return {"kind": "UsageError", "error": text}
        return {"returncode": keeper.events.get("exited", _KILLED), "refused": refused, "timed_out": is_cut_short}

    def _command_of(self, request: Request) -> Identity | None:
        """A request with no known process is taken for the latest command's."""
        lineage = request.actor.lineage if request.actor else []
        return self._guard.processes.keepers.get(lineage[-1].parent) if lineage else self._latest

    def _note_refusal(self, request: Request, answer: Answer) -> None:
        """A refusal with no known process belongs to the running command, if there is only one."""
        lineage = request.actor.lineage if request.actor else []
        keepers = [lineage[-1].parent] if lineage else list(self._refusals)
        refused = self._refusals.get(keepers[0]) if len(keepers) == 1 else None
        if refused is not None and len(refused) < _MAX_REFUSALS:
            refused.append(request.details | refusal_json(request, answer))


async def _cancel_when_readable(caller: trio.socket.SocketType, scope: trio.CancelScope) -> None:
    await trio.lowlevel.wait_readable(caller)
    scope.cancel()


async def _discard(output: int) -> None:
    """Reads what a command's background jobs go on writing. They would otherwise block, or get SIGPIPE."""
    async with trio.lowlevel.FdStream(output) as stream:
        async for _ in stream:
            pass
