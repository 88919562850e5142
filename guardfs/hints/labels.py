"""A question's fields, in a person's words."""

import math
import re

from guardfs.base.language import tr
from guardfs.base.terms import KIND_PREFIX, PROJECT_INSTALL, REBUILDABLE_REMOVAL
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.commands.agent_line import without_prelude

_MAX_PARENTS, _MAX_PARENT_LENGTH = 3, 200


def risk_label(risk_type: str) -> str:
    return {
        "write_outside_workspace": tr("write outside the workspace"),
        "protected_path": tr("protected path"),
        "secret_read": tr("read of a secret"),
        "dangerous_command": tr("dangerous command"),
        "dependency_or_environment_change": tr("dependency or environment change"),
        "project_rule": tr("project rule"),
        "network_access": tr("network access"),
        "resource_limit": tr("resource limit"),
        "unparsed_command": tr("unreadable command"),
    }.get(risk_type, risk_type)


def risk_title(question: Message) -> str:
    """The risk's label. A program that opens a secret to change it is not only reading it."""
    changes = question["risk_type"] == "secret_read" and question["operation"] not in ("read", "exec")
    return tr("change to a secret") if changes else risk_label(question["risk_type"])


def command_of(question: Message) -> str:
    """The command to show. One that is itself in question is shown whole, with any prelude."""
    command: str = question["raw_command"]
    return command if question["operation"] == "exec" else without_prelude(command)


def facts_of(question: Message) -> list[tuple[str, str]]:
    """Each with its label. A fact that continues the one before has none."""
    operation = operation_label(question["operation"])
    if question["waiting"] > 1:
        operation = tr("{operation} ({count} alike are waiting)", operation=operation, count=question["waiting"])
    facts = [
        (tr("Operation"), operation),
        (tr("Path"), question["path"]),
        (tr("Target"), question.get("target")),
        (tr("Command"), command_of(question)),
    ]
    # A shell that forks for a subshell shows twice.
    parents = dict.fromkeys(without_prelude(parent["command"]) for parent in question["parents"])
    for position, parent in enumerate(list(parents)[:_MAX_PARENTS]):
        facts.append(("" if position else tr("Started by"), shortened(parent, _MAX_PARENT_LENGTH)))
    facts.append((tr("Workspace"), question.get("workspace")))
    return [(label, value) for label, value in facts if value]


def time_left(question: Message, now: float) -> str:
    if question["expires_at"] is None:
        return tr("no time limit")
    return tr("{seconds} s left", seconds=max(0, math.ceil(question["expires_at"] - now)))


def severity_label(severity: str) -> str:
    return {"low": tr("low"), "medium": tr("medium"), "high": tr("high")}.get(severity, severity)


def verdict_label(verdict: str) -> str:
    return {"allow": tr("allow"), "ask": tr("ask"), "deny": tr("deny")}[verdict]


def operation_label(operation: str) -> str:
    return {
        "read": tr("read"),
        "write": tr("write"),
        "create": tr("create"),
        "delete": tr("delete"),
        "rename": tr("rename"),
        "link": tr("link"),
        "metadata": tr("change metadata"),
        "exec": tr("run a command"),
        "connect": tr("connect"),
        "control": tr("control the guard"),
    }.get(operation, operation)


def approver_label(approver: str) -> str:
    return {
        "web": tr("the page"),
        "phone": tr("the phone"),
        "editor": tr("the editor"),
        "notification": tr("a notification"),
        **dict.fromkeys(("terminal", "prompt", "cli"), tr("a terminal")),
        "socket": tr("a program of yours"),
    }.get(approver, approver)


def remarks(question: Message) -> list[str]:
    """What the explanation adds to the message, then the notes."""
    sentences = re.split(r"(?<=\. )|(?<=。)", question["explanation"])
    added = "".join(each for each in sentences if each.strip() not in question["approval_message"]).strip()
    return [remark for remark in (added, *question["notes"]) if remark]


def wider_label(name: str) -> str:
    """What a grant under this name covers."""
    return {
        KIND_PREFIX + PROJECT_INSTALL: tr("all of this project's own installs"),
        KIND_PREFIX + REBUILDABLE_REMOVAL: tr("all removals of dependency, cache and build folders"),
    }.get(name) or printable(name)
