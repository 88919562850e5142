"""Decides whether a connection goes to a host that the person chose for the program that makes it.

The agent can give a program any name. So a pass needs an installed program, or an install that was approved.

If a registry does not say which hosts serve its files, the person is asked, and a yes is kept for that tool in all
projects. `guardfs grants` lists it under `tool:NAME`.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from guardfs.base.errors import StorageError
from guardfs.base.hosts import LOCALHOST, Destination, as_address, destination_of_url
from guardfs.base.language import tr
from guardfs.base.terms import Outcome, RiskType, Scope, Verdict
from guardfs.core.approval.programs import is_agents_own, runs_installed
from guardfs.core.approval.requests import Kind, Record
from guardfs.core.approval.saved_grants import SavedGrants
from guardfs.core.known_hosts.provenance import persons_remotes
from guardfs.core.known_hosts.registries import Settings, tools
from guardfs.core.known_hosts.remotes import Subcommand, destination_of_remote, is_fetch
from guardfs.core.policy.hosts import HostDecision, HostPolicy
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor, ByProcess

TOOL_PREFIX = "tool:"  # in place of a saved grant's workspace
_KNOWN, _UNKNOWN = HostDecision(Verdict.ALLOW), HostDecision(Verdict.ASK)


class KnownHosts:
    """Learns nothing until a connection needs it, so a run that stays offline pays nothing."""

    def __init__(self, policy: Policy, hosts: HostPolicy, subcommand_of: Subcommand, proxies: dict[str, str]) -> None:
        self._proxies = proxies  # the URL that each tool's settings name
        self._policy, self._hosts, self._subcommand_of = policy, hosts, subcommand_of
        self._installs: ByProcess[str] = ByProcess()  # the program of each approved install
        self._lock = threading.Lock()
        self._registries: dict[tuple[str, Destination], tuple[list[str], bool]] = {}
        self._file_hosts: dict[tuple[str, str], list[str] | None] = {}
        self._remotes: set[Destination | None] | None = None
        self._kept_for: dict[str, str] = {}  # each explanation that promises to keep a yes, with its tool

    def judge(self, destination: Destination, actor: Actor) -> HostDecision:
        """For a destination that no rule names. It blocks."""
        with suppress(StorageError):  # reported as the run began
            if is_fetch(actor.lineage, self._policy, self._subcommand_of):
                return _KNOWN if destination in self._remote_hosts() else _UNKNOWN
            decisions = [self._for_tool(tool, destination, actor) for tool in dict.fromkeys(self._tools_of(actor))]
            return min(decisions, key=lambda each: each.verdict is Verdict.ASK, default=_UNKNOWN)
        return _UNKNOWN

    def _tools_of(self, actor: Actor) -> Iterator[str]:
        approved = {self._installs.get(process.identity) for process in actor.lineage}
        for name, tool in tools().items():
            if approved & set(tool["programs"]):
                yield name
            elif actor.process and _is_named(actor, name):
                if tool.get("refused"):
                    yield from [name] if is_agents_own(actor, self._policy) else []
                elif runs_installed(actor.process, self._policy, tool["programs"]):
                    yield name

    def _for_tool(self, tool: str, destination: Destination, actor: Actor) -> HostDecision:
        if SavedGrants(TOOL_PREFIX + tool).named(Kind.NETWORK, str(destination)):
            return _KNOWN
        with self._lock:
            if (tool, destination) not in self._registries:
                self._registries[tool, destination] = Settings(self._policy).registries(tool, destination)
        urls, is_learned = self._registries[tool, destination]
        is_registry = destination in map(destination_of_url, urls)
        if tools()[tool].get("refused"):
            reason = tr("The agent works without its telemetry and its checks for updates.")
            return HostDecision(Verdict.DENY, reason=reason, quiet=True) if is_registry else _UNKNOWN
        if is_registry or _is_near(destination):
            return _KNOWN if is_registry else _UNKNOWN
        for url in urls:
            if str(destination) in ((hosts := self._files_of(url, tool)) or ()):
                return _KNOWN
            is_learned &= hosts is not None
        if is_learned or not _is_named(actor, tool):
            return _UNKNOWN
        note = tr(
            "guardfs could not learn where {tool} gets its packages. "
            "Any yes but `once` allows this host for {tool} in all projects.",
            tool=tool,
        )
        self._kept_for[note] = tool
        return HostDecision(Verdict.ASK, reason=note)

    def _files_of(self, registry: str, tool: str) -> list[str] | None:
        from guardfs.core.known_hosts.file_hosts import file_hosts

        with self._lock:
            if (registry, tool) not in self._file_hosts:
                may_contact = partial(self._may_contact, destination_of_url(registry))
                ask = partial(file_hosts, registry, tools()[tool]["sample"], may_contact)
                proxy = self._proxies.get(tool)  # the tool's settings may exempt this registry from it
                self._file_hosts[registry, tool] = (ask(proxy) if proxy else None) or ask(None)
        return self._file_hosts[registry, tool]

    def _may_contact(self, registry: Destination | None, host: Destination) -> bool:
        decision = self._hosts.judge(host)
        return decision.verdict is Verdict.ALLOW or (not decision.rule and (host == registry or not _is_near(host)))

    def _remote_hosts(self) -> set[Destination | None]:
        if self._remotes is None:
            urls, settings = persons_remotes(self._policy.git_dirs), Settings(self._policy)
            self._remotes = {destination_of_remote(url, settings) for url in urls}
        return self._remotes

    def hear(self, record: Record) -> None:
        """For `Broker.recorders`. Notes each approved install, and keeps a yes where its question promised that."""
        request, answer = record.request, record.answer
        if answer is None or answer.outcome is not Outcome.ALLOW:
            return
        if record.event == "passed" and request.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE and request.pid:
            self._installs.put(request.pid, request.details.get("tool") or "")
        tool = self._kept_for.get(request.explanation)
        if tool and record.event == "answered" and answer.scope not in (None, Scope.ONCE):
            SavedGrants(TOOL_PREFIX + tool).add(Kind.NETWORK, request.subject, False, request.subject)


def _is_named(actor: Actor, tool: str) -> bool:
    """Whether the connecting process claims to be the tool."""
    process, table = actor.process, tools()[tool]
    if process is None:
        return False
    words = process.launch.argv if process.launch else process.argv
    names = {re.sub(r"[\d.]*(\.[cm]?js)?$", "", os.path.basename(name)) for name in (*process.names, *words[1:3])}
    return (
        not names.isdisjoint(table["programs"]) and re.search(table.get("command_has", ""), " ".join(words)) is not None
    )


def _is_near(destination: Destination) -> bool:
    """A registry's answer cannot open a service on this machine or its link."""
    address = as_address(destination.host)
    return destination.host == LOCALHOST or (address is not None and address.is_link_local)
