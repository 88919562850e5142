"""Judges a host and port by the policy's `[[host]]` tables."""

import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from guardfs.base.files import read_regular_file
from guardfs.base.hosts import Destination, HostPattern, destination_of_url, parse_pattern
from guardfs.base.language import translated
from guardfs.base.terms import Verdict
from guardfs.core.policy.anchoring import Anchors
from guardfs.core.policy.rules import Document, Layer, Table
from guardfs.core.policy.verdicts import Policy

_BASE_URL = r"""(?i)(?:base_?url|api[-_]base)"?\s*[=:]\s*["']?(https?://[^"'\s]+)"""


class HostDecision(NamedTuple):
    verdict: Verdict
    rule: str = ""
    source: str = ""
    reason: str = ""
    quiet: bool = False


class _Rule(NamedTuple):
    pattern: HostPattern
    decision: HostDecision
    tightens_only: bool = False
    agent_only: bool = False
    until: float = math.inf


class HostPolicy:
    """The last match decides, `allowed` comes after the files, and a project's rules only tighten."""

    def __init__(self, policy: Policy, allowed: Sequence[str] = ()) -> None:
        self._rules: list[_Rule] = []
        for document in policy.documents:
            for table in document.content.get("host", ()):
                reason, quiet = translated(table.get("reason", "")), table.get("quiet", False)
                for name, pattern in _patterns(table, document, policy):
                    decision = HostDecision(Verdict(table["connect"]), name, document.source, reason, quiet)
                    is_projects = document.layer is Layer.PROJECT
                    until = time.monotonic() + (table.get("first_seconds") or math.inf)
                    self._rules.append(_Rule(pattern, decision, is_projects, table.get("agent_only", False), until))
        for text in allowed:
            self._rules.append(_Rule(parse_pattern(text), HostDecision(Verdict.ALLOW, text, "--allow-host")))
        self._rules.sort(key=lambda rule: rule.tightens_only)

    def judge(self, destination: Destination, by_agent: bool = False) -> HostDecision:
        decision = HostDecision(Verdict.ASK)
        for rule in self._rules:
            if (
                rule.pattern.matches(destination)
                and (by_agent or not rule.agent_only)
                and time.monotonic() < rule.until
            ):
                is_stricter = rule.decision.verdict.rank > decision.verdict.rank
                decision = rule.decision if is_stricter or not rule.tightens_only else decision
        return decision

    def allows_some_port(self, host: str) -> bool:
        ports = {rule.pattern.port or 443 for rule in self._rules}
        return any(self.judge(Destination(host, port)).verdict is Verdict.ALLOW for port in ports)


def _patterns(table: Table, document: Document, policy: Policy) -> Iterator[tuple[str, HostPattern]]:
    for name in table["name"]:
        if not name.startswith("$"):
            yield name, parse_pattern(name)
        elif found := destination_of_url(os.environ.get(name[1:], "")):
            yield name, HostPattern(*found)
    anchors = Anchors(policy.home, policy.workspaces)
    for path in (path for text in table.get("base_urls_in", ()) for path in anchors.paths(text, document)):
        with suppress(OSError):
            urls = re.findall(_BASE_URL, read_regular_file(path, 1 << 20).decode(errors="replace"))
            yield from ((path, HostPattern(*found)) for found in map(destination_of_url, urls) if found)
