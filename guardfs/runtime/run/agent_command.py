"""Adds flags to a command that starts an agent, and refuses one that would run the agent's tools elsewhere."""

import os
import shlex
from collections.abc import Sequence
from itertools import takewhile

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.core.policy.verdicts import Policy
from guardfs.hints.agents import find_agent


def agent_command(command: Sequence[str], policy: Policy) -> list[str]:
    """The command with the flags of `[agent.NAME]`. A wrapper or a script stays as it is."""
    if (found := started_agent(command)) is None:
        return list(command)
    name, position = found
    settings = policy.section("agent").get(name, {})
    given = {word.partition("=")[0] for word in takewhile(lambda word: word != "--", command[position:])}
    for flag in given.intersection(settings.get("remote_flags", ())):
        raise UsageError(
            tr(
                "With {flag}, {agent} runs its tools in a server outside the sandbox, where nothing guards them. "
                "Leave the flag out, or start that server under `guardfs run` instead.",
                flag=flag,
                agent=name,
            )
        )
    flags = settings.get("flags", [])
    return list(command) if given.intersection(flags[:1]) else with_flags(command, flags)


def with_optional_flags(command: Sequence[str], policy: Policy) -> list[str]:
    """Adds the flags that only some versions of the agent know. Its help tells, and is read inside the sandbox."""
    if (found := started_agent(command)) is None:
        return list(command)
    name, position = found
    flags = policy.section("agent").get(name, {}).get("optional_flags", [])
    if not flags or flags[0] in command:
        return list(command)
    end = command.index("--", position) if "--" in command[position:] else len(command)
    words = [f'"${{{number}}}"' for number in range(1, len(command) + 1)]
    head, tail = " ".join(words[:end]), " ".join(words[end:])
    is_offered = f"{head} --help </dev/null 2>&1 | grep -q {shlex.quote(f'^ *{flags[0]} ')}"
    script = f'{is_offered} && exec {head} {shlex.join(flags)} {tail}; exec "$@"'
    return ["/bin/sh", "-c", script, "guardfs", *command]


def with_flags(command: Sequence[str], flags: Sequence[str]) -> list[str]:
    """Puts flags before the agent's own arguments. A command that starts no agent stays as it is."""
    if not flags or (found := started_agent(command)) is None:
        return list(command)
    _, position = found
    separator = ["--"] if _npm_reads_flags(command[:position]) else []
    return [*command[:position], *separator, *flags, *command[position:]]


def started_agent(command: Sequence[str]) -> tuple[str, int] | None:
    """The agent that the command itself starts, and the position of the agent's first argument."""
    if (found := find_agent(command)) is None:
        return None
    name, position = found[0], found[1] + 1
    if position > 1 and command[position - 2] in ("-p", "--package"):  # as in `npx -p PACKAGE PROGRAM`
        program = started_agent(command[position:])
        return program and (program[0], position + program[1])
    if _npm_reads_flags(command[:position]) and "--" in command[position : position + 1]:
        position += 1
    return name, position


def _npm_reads_flags(words: Sequence[str]) -> bool:
    """`npm exec` keeps each flag before a `--` for itself."""
    return "npm" in map(os.path.basename, words) and "--" not in words
