"""Connects the exec gate to a guard."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from guardfs.commands.classifier import Classifier
from guardfs.core.approval.questions import Question
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.execgate.gate import ExecGate
from guardfs.execgate.requests import script_note
from guardfs.execgate.sandbox_view import SandboxView
from guardfs.hints.agents import find_agent
from guardfs.hints.task_detector import CommandTasks
from guardfs.runtime.guard import Guard
from guardfs.runtime.run.unattended import Unattended


def gate_commands(
    guard: Guard,
    sandbox: Sandbox,
    view: SandboxView,
    unattended: Unattended | None,
    catch_up: Callable[[], None],
    is_caught_up: Callable[[], bool],
) -> ExecGate:
    argv: Any = sandbox.job["argv"]
    command = [os.fsdecode(word) for word in argv]
    agent = find_agent(command)
    classifier = Classifier(guard.policy, view, command=command[: agent[1] + 1] if agent else ())
    widen = unattended.widened if unattended else lambda request: request
    detector = CommandTasks(guard.policy, view.plan, view.real_path, widen, is_unattended=unattended is not None)
    guard.summary_parts.append(lambda: list(detector.causes.named.values()) if guard.exit_status else [])
    gate = ExecGate(
        guard.policy,
        classifier,
        view,
        guard.broker,
        guard.processes,
        guard.nursery,
        guard.records,
        guard.report_fault,
        guard.recorders,
        detector,
        catch_up,
        is_caught_up,
    )

    def note_ready(event: Event) -> None:
        view.init_pid = event.sender

    sandbox.on("ready", note_ready)
    guard.broker.annotators.append(partial(_show_scripts, classifier))
    guard.broker.annotators.append(partial(_note_removals, guard))
    return gate


def _note_removals(guard: Guard, question: Question) -> None:
    if "clean" in question.request.raw_command:
        from guardfs.hints.clean_notes import note_removals

        guard.nursery.start_soon(note_removals, question, guard.policy.git_dirs, guard.broker.updated)


def _show_scripts(classifier: Classifier, question: Question) -> None:
    """Adds the package.json scripts that the paused process runs under, outermost first."""
    lineage = question.request.actor.lineage if question.request.actor else []
    launches = [process.launch for process in reversed(lineage) if process.launch]
    scripts = [script for launch in launches for script in classifier.scripts_of(launch.argv, launch.cwd)]
    question.notes += dict.fromkeys(map(script_note, scripts))
