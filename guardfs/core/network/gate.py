"""Decides each connection under `--network ask`. It has its own thread and loop, so that files never wait for it."""

import os
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import trio

from guardfs.base.errors import GuardfsError, SetupError
from guardfs.base.hosts import DNS_ADDRESS, LOCALHOST, Destination
from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.base.text import printable
from guardfs.core.approval.authorize import RefusedError, authorize, decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.programs import is_agents_own
from guardfs.core.approval.requests import Answer, Request
from guardfs.core.network.inbound import Inbound
from guardfs.core.network.names import Names
from guardfs.core.network.namespace import Namespace
from guardfs.core.network.outbound import Outbound, Release
from guardfs.core.network.ports import service_on
from guardfs.core.network.relay import drain
from guardfs.core.network.requests import connect_request
from guardfs.core.network.socket_call import SocketCall
from guardfs.core.network.swap import Swap
from guardfs.core.network.switchboard import Switchboard, parse_address
from guardfs.core.network.traffic import Traffic
from guardfs.core.policy.hosts import HostDecision, HostPolicy
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor, ProcessTree

_FLUSH_SECONDS = 1
_POLL_SECONDS = 0.5
Result = TypeVar("Result")


class NetworkGate:
    """Make it on the guard's loop, where the broker and `nursery` run.

    `judge_unlisted` may block. It decides on a host that no rule names and no grant covers.
    `proxies` are the person's own, with whether each speaks TLS.
    """

    def __init__(
        self,
        policy: Policy,
        hosts: HostPolicy,
        proxies: dict[Destination, bool],
        judge_unlisted: Callable[[Destination, Actor], HostDecision],
        broker: Broker,
        processes: ProcessTree,
        nursery: trio.Nursery,
        traffic: Traffic,
        report_fault: Callable[[str], None],
        swap: Swap | None = None,
    ) -> None:
        self._policy, self._hosts, self._judge_unlisted = policy, hosts, judge_unlisted
        self._broker, self._processes, self._main_nursery = broker, processes, nursery
        self._traffic, self._report_fault = traffic, report_fault
        self._proxies, self._swap = proxies, swap
        self._main_loop = trio.lowlevel.current_trio_token()
        self._thread: threading.Thread | None = None
        self._is_ready = threading.Event()

    def start(self, descriptor: int | None) -> None:
        """Takes the socket on which the launcher makes sockets in the sandbox's network namespace."""
        assert descriptor is not None
        namespace = Namespace(socket.socket(fileno=descriptor))
        try:
            namespace.route_everything_here()
            dns = namespace.socket(socket.AF_INET, socket.SOCK_DGRAM)
            dns.bind((DNS_ADDRESS, 53))
        except OSError as error:
            raise SetupError(
                tr(
                    "Cannot set up the sandbox's network: {cause}. An AppArmor profile may forbid it. "
                    "`--network open` runs without it, and lets every connection through. "
                    "`--network none` lets none through.",
                    cause=error.strerror,
                )
            ) from error
        self._thread = threading.Thread(
            target=trio.run, args=(self._serve, namespace, dns), name="network", daemon=True
        )
        self._thread.start()
        self._is_ready.wait()

    async def drain(self) -> None:
        """A program may exit while the relay still holds its last bytes."""
        if self._thread is not None and await _await_on(self._loop, self._nursery, drain) is False:
            self._report_fault(tr("A host stopped reading, so it did not get all that the command sent to it."))

    async def stop(self) -> None:
        if self._thread is not None:
            with suppress(trio.RunFinishedError):
                self._loop.run_sync_soon(self._nursery.cancel_scope.cancel)
            await trio.to_thread.run_sync(self._thread.join)
            self._flush()

    def hear(self, call: SocketCall) -> None:
        """Takes a paused call, from any thread. Once the loop has ended, the call goes on, and nothing answers it."""
        try:
            if call.name == "listen":
                self._loop.run_sync_soon(self._switchboard.listen, call.pid, call.descriptor, call.respond)
            elif found := parse_address(call.address):
                handle = self._switchboard.bind if call.name == "bind" else self._switchboard.connect
                self._loop.run_sync_soon(handle, call.pid, call.descriptor, *found, call.respond)
            else:
                call.respond(0)
        except trio.RunFinishedError:
            call.respond(0)

    async def _serve(self, namespace: Namespace, dns: socket.socket) -> None:
        self._loop = trio.lowlevel.current_trio_token()
        names = Names(self._hosts.allows_some_port, self.warn)
        outbound = Outbound(self._hosts, names, self, self._traffic, self._proxies, self._swap)
        processes = self._processes
        try:
            async with trio.open_nursery() as self._nursery:
                inbound = Inbound(namespace, self._nursery, processes.init_pid or os.getpid())
                if self._swap:
                    self._swap.sandbox_ports = inbound.ever_published
                    self._nursery.start_soon(self._swap.prepare)
                self._switchboard = Switchboard(namespace, self._nursery, processes, outbound, inbound, self.warn)
                self._nursery.start_soon(names.serve, trio.socket.from_stdlib_socket(dns))
                self._is_ready.set()
                while True:
                    await trio.sleep(_FLUSH_SECONDS)
                    if self._traffic.has_news():
                        self._on_main_loop(self._flush)
        except Exception as error:
            self.warn(tr("The network's relay failed, so nothing connects: {cause}", cause=repr(error)))
        finally:
            self._is_ready.set()

    def _flush(self) -> None:
        try:
            self._traffic.flush()
        except GuardfsError as error:
            self._report_fault(str(error))

    async def permit(
        self, destination: Destination, actor: Actor, notes: tuple[str, ...], is_wanted: Callable[[], bool]
    ) -> Release | None:
        decision = self._hosts.judge(destination, is_agents_own(actor, self._policy))
        if not decision.rule and not await self.is_granted(destination, actor):
            decision = await trio.to_thread.run_sync(self._judge_unlisted, destination, actor, abandon_on_cancel=True)
        if decision.verdict is Verdict.ALLOW:
            return lambda: None
        request = connect_request(destination, decision, actor, notes)
        return await self._await_on_main_loop(self._authorize, request, destination, is_wanted)

    async def is_granted(self, destination: Destination, actor: Actor) -> bool:
        decision = self._hosts.judge(destination, is_agents_own(actor, self._policy))
        if decision.verdict is not Verdict.ASK:
            return decision.verdict is Verdict.ALLOW
        request = connect_request(destination, decision, actor, ())

        async def is_covered() -> bool:
            return self._broker.covering(request) is not None

        return bool(await self._await_on_main_loop(is_covered))

    async def refuse(self, destination: Destination, actor: Actor, reason: str) -> None:
        request = connect_request(destination, HostDecision(Verdict.DENY, reason=reason), actor, ())
        await self._await_on_main_loop(decide, self._broker, replace(request, denied_while_off=True))

    def report_failed_lookup(self, destination: Destination, actor: Actor, cause: str) -> None:
        """The host is allowed, so this is no refusal. An agent's extras fail whenever it starts offline."""
        if not is_agents_own(actor, self._policy):
            self.warn(tr("This machine cannot look up {host}: {cause}.", host=destination.host, cause=cause))

    async def _authorize(self, request: Request, site: Destination, is_wanted: Callable[[], bool]) -> Release | None:
        """Asks about a connection. If the client gives up, the question stays, and a yes is kept for its retry."""
        broker, is_first = self._broker, True
        if site.host == LOCALHOST and request.may_be_asked and broker.covering(request) is None:
            service = await trio.to_thread.run_sync(service_on, site.port)
            note = tr("On this machine, {service} listens on that port.", service=printable(service or ""))
            request = replace(request, notes=(*request.notes, note) if service else request.notes)

        def plan() -> Request | None:
            nonlocal is_first
            is_due, is_first = is_first or is_wanted(), False
            return request if is_due else None

        async def wait(request: Request) -> Answer:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._note_giving_up, request, is_wanted)
                answer = await broker.ask(request)
                nursery.cancel_scope.cancel()
            return answer

        try:
            permit = await authorize(broker, plan, wait=wait)
        except RefusedError:
            return None
        if permit is None:
            return None
        broker.grants.hold(permit.grants)
        return partial(self._on_main_loop, broker.grants.release, permit.grants)

    async def _note_giving_up(self, request: Request, is_wanted: Callable[[], bool]) -> None:
        await trio.sleep(_POLL_SECONDS)
        while is_wanted():
            await trio.sleep(_POLL_SECONDS)
        note = tr("The program has given up waiting. If you allow this, its next try gets through.")
        for question in list(self._broker.pending.values()):
            if any(each is request for each in question.waiting) and note not in question.notes:
                question.notes.append(note)
                self._broker.updated(question)

    async def _await_on_main_loop(
        self, function: Callable[..., Awaitable[Result]], *arguments: object
    ) -> Result | None:
        return await _await_on(self._main_loop, self._main_nursery, partial(function, *arguments))

    def warn(self, text: str) -> None:
        self._on_main_loop(self._report_fault, text)

    def _on_main_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(trio.RunFinishedError):
            self._main_loop.run_sync_soon(function, *arguments)


async def _await_on(
    loop: trio.lowlevel.TrioToken, nursery: trio.Nursery, function: Callable[[], Awaitable[Result]]
) -> Result | None:
    """Runs a function on the other thread's loop. Cancelling this cancels it there. None if that loop has ended."""
    done, scope, results = trio.Event(), trio.CancelScope(), list[Result]()
    own_loop = trio.lowlevel.current_trio_token()

    async def call() -> None:
        try:
            with scope:
                results.append(await function())
        finally:
            with suppress(trio.RunFinishedError):
                own_loop.run_sync_soon(done.set)

    with suppress(trio.RunFinishedError):
        loop.run_sync_soon(nursery.start_soon, call)
        try:
            await done.wait()
        except trio.Cancelled:
            with suppress(trio.RunFinishedError):
                loop.run_sync_soon(scope.cancel)
            raise
    return results[0] if results else None
