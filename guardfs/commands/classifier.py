"""One classifier for `guardfs check`, the hooks and the exec gate."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from guardfs.base.language import tr
from guardfs.base.terms import Operation, RiskType, Severity, Verdict
from guardfs.base.text import shortened
from guardfs.commands.calls import Call, Target
from guardfs.commands.disk import Disk
from guardfs.commands.programs import INTERPRETERS, PACKAGE_RUNNERS, launched, program_name
from guardfs.commands.report import Finding, Report, Script
from guardfs.commands.rules import RuleTable, command_tables
from guardfs.commands.shell import syntax
from guardfs.commands.shell.values import as_line, shown
from guardfs.commands.variables import names_read_by
from guardfs.commands.wrapper_table import REMOTE_RUNNERS
from guardfs.core.policy.verdicts import Policy

if TYPE_CHECKING:
    from guardfs.commands.command_findings import CommandJudge
    from guardfs.commands.path_findings import PathJudge
    from guardfs.commands.walker import Walker

_SCRIPT_RUNNERS = ("npm", "pnpm", "yarn", "bun")
_MAX_LAUNCHERS = 4
_MAX_PATHS = 20_000


class Classifier:
    """`sandboxed` says that lines run in guardfs's sandbox, which has its own processes and caches.

    `command` is how the person started the agent. If that is `npx -y PACKAGE`, the package may be downloaded.
    """

    def __init__(
        self, policy: Policy, disk: Disk | None = None, sandboxed: bool = False, command: Sequence[str] = ()
    ) -> None:
        self._policy = policy
        self._disk = disk or Disk()
        self._table = RuleTable(map(command_tables, policy.documents))
        self._sandboxed, self._command = sandboxed, command

    @cached_property
    def _commands(self) -> "CommandJudge":
        from guardfs.commands.command_findings import CommandJudge

        return CommandJudge(self._table, self._policy, self._disk, self._sandboxed, self._command)

    @cached_property
    def _paths(self) -> "PathJudge":
        from guardfs.commands.path_findings import PathJudge

        return PathJudge(self._policy, self._disk)

    def classify_line(self, line: str, cwd: str) -> Report:
        """Every finding for a line of shell, run from the absolute folder `cwd`."""
        if len(line) > syntax.MAX_CHARACTERS:
            return Report((_unparsed(line, syntax.LimitError()),))
        try:
            line.encode(errors="surrogateescape")
        except UnicodeError:  # No shell can be given such text, and it could pass for a mark.
            return Report((_unparsed(line, syntax.UnreadableError()),))
        walker = self._walk(line.removeprefix("\ufeff"), cwd)
        findings = [finding for call in walker.calls for finding in self._commands.findings(call)]
        for call in walker.downloads_run:
            findings += self._commands.built_in("run-download", call)
        findings += self._files(line, walker.accesses)
        findings += [_unparsed(text, error) for text, error in walker.unread]
        scripts = [script for call in walker.calls if not call.remote for script in self._scripts(call)]
        return Report(_distinct(findings), tuple(dict.fromkeys(scripts)))

    def classify_argv(self, argv: Sequence[str], cwd: str, variables: Mapping[str, str] | None = None) -> Report:
        """The findings for one program as it starts. What it starts in turn, and what it writes, are judged later.

        `variables` holds those of `variables_of(argv)` that are set. Without it, the program inherits this process's.
        """
        findings = []
        for call in _within_one_process(argv, cwd):
            if variables is not None:
                names = names_read_by(program_name(call.argv[0]))
                call = call._replace(variables={name: variables.get(name, "") for name in names})
            findings += self._commands.findings(call, at_gate=True)
            if any("/dev/" in word for word in call.argv) and not findings:
                from guardfs.commands.targets import writes

                paths = (path for target in writes(call.argv) for path in self._paths.resolved(target, cwd))
                for device in filter(self._paths.is_block_device, paths):
                    findings += self._commands.built_in("device-write", call, device)
            if program_name(call.argv[0]) in REMOTE_RUNNERS:  # No gate runs on the other machine.
                remote_calls = [each for each in self._walk(as_line(call.argv), cwd).calls if each.remote]
                findings += [finding for each in remote_calls for finding in self._commands.findings(each)]
        if not findings:
            return Report()
        text = as_line(argv)
        return Report(_distinct(finding._replace(raw_command=text) for finding in findings))

    def knows(self, program: str) -> bool:
        """Whether any rule may apply to a program. For others, `classify_argv` finds only writes to a device."""
        runs_another = program in INTERPRETERS or program in REMOTE_RUNNERS or program.startswith("git-")
        return runs_another or program in PACKAGE_RUNNERS or bool(self._table.for_program(program))

    def scripts_of(self, argv: Sequence[str], cwd: str) -> tuple[Script, ...]:
        """The package.json scripts that one program starts, such as an ancestor of a paused process."""
        if argv and argv[0].startswith("npm "):  # npm sets its title, and /proc then shows it as one word.
            argv = argv[0].split()
        return tuple(script for call in _within_one_process(argv, cwd) for script in self._scripts(call))

    def _walk(self, line: str, cwd: str) -> "Walker":
        from guardfs.commands.shell.expansion import Shell
        from guardfs.commands.walker import Walker

        home = self._policy.home
        variables = {"HOME": [home], "USER": [posixpath.basename(home)], "SHELL": ["/bin/sh"]}
        walker = Walker(self._disk.matches, self._table.describes)
        walker.follow(line, Shell(cwd, variables | {"BASH": ["/bin/bash"], "IFS": [" "]}))
        return walker

    def _scripts(self, call: Call) -> list[Script]:
        if program_name(call.argv[0]) not in _SCRIPT_RUNNERS:
            return []
        from guardfs.commands.scripts import scripts_started

        return scripts_started(call.argv, call.cwd, self._disk)

    def _files(self, line: str, accesses: list[tuple[Target, Call]]) -> list[Finding]:
        distinct = {(target, call.cwd, call.argv[0]): call for target, call in accesses}
        if len(distinct) > _MAX_PATHS:
            return [_unparsed(line, syntax.LimitError())]
        findings = []
        for (target, cwd, _), call in distinct.items():
            for path in self._paths.resolved(target, cwd):
                is_device = target.operation is Operation.WRITE and self._paths.is_block_device(path)
                on_device = self._commands.built_in("device-write", call, path) if is_device else []
                findings += on_device or self._paths.findings(target, path, call)
        return findings


def variables_of(argv: Sequence[str]) -> list[str]:
    """The names of the variables that can move this program's target."""
    return [name for call in _within_one_process(argv, "/") for name in names_read_by(program_name(call.argv[0]))]


def _within_one_process(argv: Sequence[str], cwd: str) -> list[Call]:
    calls = [Call(argv, cwd)] if argv else []
    while calls and len(calls) <= _MAX_LAUNCHERS and (inner := launched(calls[-1].argv)):
        calls.append(Call(inner, cwd, interpreter=argv[0]))
    return calls


def _distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The strictest first, and otherwise in the line's order."""
    kept = {(finding.rule, finding.risk_type, finding.key): finding for finding in findings}
    return tuple(sorted(kept.values(), key=lambda finding: -finding.verdict.rank))


def _unparsed(text: str, error: syntax.UnreadableError) -> Finding:
    if isinstance(error, syntax.LimitError):
        message = tr(
            "The line is too big to check: the limits are {characters} characters, {commands} commands, "
            "{variables} variables and {nesting} levels of nesting. Split it up.",
            characters=syntax.MAX_CHARACTERS,
            commands=syntax.MAX_COMMANDS,
            variables=syntax.MAX_VARIABLES,
            nesting=syntax.MAX_NESTING,
        )
    else:
        message = tr("The line cannot be read as shell, so what it does is unknown. Check its quotes and brackets.")
    text = shown(text) if len(text) <= syntax.MAX_CHARACTERS else shown(shortened(text, 1000))
    return Finding(
        rule="unparsed",
        raw_command=text,
        tool=None,
        effective_subcommand=None,
        scope_hint=None,
        risk_type=RiskType.UNPARSED_COMMAND,
        severity=Severity.MEDIUM,
        approval_message=message,
        false_positive_guard="echo 'a (b'",
        verdict=Verdict.ASK,
        explanation=message,
        key=text,
    )
