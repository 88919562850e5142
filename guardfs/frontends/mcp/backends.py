"""Where the server's answers come from: the enclosing guard, or, outside any, the policy and the log.

No request made here answers or files a question.
"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from guardfs.base import client, places, settings
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.wire import Message
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.rules import Document, Layer, Table
from guardfs.core.policy.trust import declared_tools
from guardfs.core.policy.verdicts import Policy
from guardfs.history.checkpoints.requests import RewindRequest, listed
from guardfs.hooks.calls import call_from
from guardfs.hooks.judge import CallJudge
from guardfs.hooks.standalone_broker import StandaloneBroker
from guardfs.schema.reader import read_document

_REPLY_SECONDS = 30.0
_SEARCHED_REFUSALS = 200


class Declared(NamedTuple):
    tools: dict[str, Table]
    notices: Sequence[str]


class Backend(Protocol):
    """These calls block."""

    workspace: str

    def status(self) -> Message: ...

    def check(self, call: Message) -> Message:
        """`call` is as the ask socket's `check` takes it."""

    def refusals(self) -> list[Message]:
        """Newest first."""

    def declared(self) -> Declared: ...

    def checkpoints(self) -> Message: ...

    def rewind(self, wish: Message) -> Message:
        """Waits for the person's answer."""

    def guarded(self, argv: list[str]) -> list[str]:
        """What to start so that `argv` runs under a guard."""


class Inside:
    def __init__(self, workspace: str, policy_file: str | None, ask_socket: str) -> None:
        self.workspace = workspace
        self._policy_file = policy_file
        self._ask_socket = ask_socket

    def status(self) -> Message:
        guard = self._request("status")
        return {"inside": True, "enabled": guard["enabled"], "workspaces": guard["workspaces"], "guards": [guard]}

    def check(self, call: Message) -> Message:
        return self._request("check", **call)

    def refusals(self) -> list[Message]:
        return list(self._request("refusals", limit=_SEARCHED_REFUSALS)["refusals"])

    def declared(self) -> Declared:
        reply = self._request("tools")
        tools = {tool["name"]: tool for tool in reply["tools"]}
        if self._policy_file is not None:
            # These gain nothing: the guard's own policy still says what they may write.
            document = Document(Layer.USER, self._policy_file, read_document(self._policy_file))
            tools |= declared_tools([document], self.workspace)
        return Declared(tools, reply["notices"])

    def checkpoints(self) -> Message:
        return self._request("checkpoints", cwd=self.workspace)

    def rewind(self, wish: Message) -> Message:
        return _content(client.request(self._ask_socket, {"type": "rewind", "cwd": self.workspace, **wish}, None))

    def guarded(self, argv: list[str]) -> list[str]:
        return argv

    def _request(self, kind: str, **fields: object) -> Message:
        return _content(client.request(self._ask_socket, {"type": kind, **fields}, _REPLY_SECONDS))


class Outside:
    """The policy is read for each request, so that an edit or `guardfs trust` counts at once."""

    def __init__(
        self, workspace: str, policy_file: str | None, logged_refusals: Callable[[str], list[Message]]
    ) -> None:
        self.workspace = workspace
        self._policy_file = policy_file
        self._logged_refusals = logged_refusals

    def status(self) -> Message:
        guards = [_content(reply) for reply in client.request_all({"type": "status"})]
        return {
            "inside": False,
            "enabled": settings.guard_enabled(),
            "workspaces": [self.workspace],
            "guards": [guard for guard in guards if self.workspace in guard["workspaces"]],
        }

    def check(self, call: Message) -> Message:
        report = CallJudge(self._policy()).report(call_from(call, self.workspace))
        return report.to_json() | {"enabled": settings.guard_enabled()}

    def refusals(self) -> list[Message]:
        return self._logged_refusals(self.workspace)

    def declared(self) -> Declared:
        policy = self._policy()
        return Declared(declared_tools(policy.documents, self.workspace), policy.notices)

    def checkpoints(self) -> Message:
        return listed(self.workspace)

    def rewind(self, wish: Message) -> Message:
        policy = self._policy()
        planned = RewindRequest(self.workspace, policy, wish)
        if not planned.plan.steps:
            return planned.reply()
        return planned.carry_out(StandaloneBroker(policy, "mcp", planned.request(None), enabled=True).ask(None))

    def guarded(self, argv: list[str]) -> list[str]:
        policy = [] if self._policy_file is None else ["--policy", self._policy_file]
        return [sys.executable, "-I", "-m", "guardfs", "run", "-w", self.workspace, *policy, "--", *argv]

    def _policy(self) -> Policy:
        if is_within(places.home(), self.workspace):
            raise UsageError(
                tr(
                    "The workspace {workspace} holds the whole home. Start `guardfs mcp` in a project's folder, "
                    "or name one with -w.",
                    workspace=self.workspace,
                )
            )
        if not os.path.isdir(self.workspace):
            raise UsageError(
                tr("The workspace {workspace} is not a folder. Name another with -w.", workspace=self.workspace)
            )
        return load_policy([self.workspace], policy_file=self._policy_file)


def _content(reply: Message) -> Message:
    return {key: value for key, value in reply.items() if key not in ("v", "ok")}
