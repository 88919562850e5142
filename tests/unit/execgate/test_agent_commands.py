"""Which programs start a command. The processes are real, and their execs are pretended."""

import os
import subprocess

import pytest

from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import Launch, ProcessTree
from guardfs.execgate.agent_commands import AgentCommands

SHELL, TOOL = Launch("/bin/sh", ("sh", "-c", "a"), "/"), Launch("/bin/tool", ("tool",), "/")


@pytest.fixture
def child():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


def tree_under(program, is_first=True):
    """This process is the parent, and has executed `program`."""
    processes = ProcessTree(agent_names=["made-up-agent"])
    processes.first = identify(os.getpid() if is_first else os.getppid()).identity
    processes.note_launch(os.getpid(), Launch(f"/bin/{program}", (program,), "/"))
    return processes


@pytest.mark.parametrize(
    ("parent", "is_first", "expected"),
    [("made-up-agent", True, [True, False]), ("script", True, [True, True]), ("make", False, [False, False])],
)
def test_a_new_child_is_told_alike_before_and_after_it_starts(child, parent, is_first, expected):
    processes = tree_under(parent, is_first)
    commands = AgentCommands(processes)
    assert commands.is_new_child(child.pid)
    assert [commands.is_command(child.pid, each) for each in (SHELL, TOOL)] == expected

    processes.note_launch(child.pid, TOOL)

    assert [commands.began_command(child.pid, each) for each in (SHELL, TOOL)] == expected


def test_a_wrapper_the_first_process_and_a_keepers_child_are_told_before_they_start(child):
    processes = tree_under("script")
    commands = AgentCommands(processes)
    processes.first = identify(os.getppid()).identity
    assert not commands.is_new_child(os.getppid())
    assert not commands.is_new_child(os.getpid())
    processes.keepers[os.getpid()] = identify(child.pid).identity
    assert not commands.is_new_child(child.pid)


def test_a_child_that_is_gone_began_no_command(child):
    commands = AgentCommands(tree_under("script"))
    child.communicate()
    assert not commands.began_command(child.pid, TOOL)


def test_a_parent_that_executes_another_program_has_another_role_at_once(child, monkeypatch):
    processes = tree_under("script")
    commands = AgentCommands(processes)
    assert commands.is_command(child.pid, TOOL)

    processes.note_launch(os.getpid(), Launch("/bin/made-up-agent", ("made-up-agent",), "/"))
    monkeypatch.setattr("guardfs.execgate.agent_commands.identify", lambda pid: identify(pid)._replace(image=()))

    assert not commands.is_command(child.pid, TOOL)
