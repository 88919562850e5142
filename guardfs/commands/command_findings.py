"""Findings about a program itself: dangerous, dependency and project rules."""

from collections.abc import Sequence
from functools import partial

from guardfs.base.language import tr, translated
from guardfs.base.paths import is_within_any
from guardfs.base.terms import PROJECT_INSTALL, REBUILDABLE_REMOVAL, RiskType, Severity, Verdict
from guardfs.base.text import shortened
from guardfs.commands import reads, targets, variables
from guardfs.commands.calls import Call
from guardfs.commands.disk import Disk
from guardfs.commands.invocation import Invocation
from guardfs.commands.programs import INTERPRETERS, PACKAGE_RUNNERS, SHELLS, program_name
from guardfs.commands.report import Finding
from guardfs.commands.rules import Rule, RuleTable
from guardfs.commands.shell.expansion import absolute, normalised
from guardfs.commands.shell.values import DOWNLOADED, TEMPORARY, UNKNOWN, as_line, is_known, shown
from guardfs.commands.wrapper_table import WRAPPERS
from guardfs.core.policy.verdicts import Policy

_MAX_SHOWN = 200
_PACKAGE_RULE = "run-package"
Match = tuple[Rule, list[str]]  # with the words that made up the subcommand


class CommandJudge:
    def __init__(self, table: RuleTable, policy: Policy, disk: Disk, sandboxed: bool, command: Sequence[str]) -> None:
        self.table = table
        self._policy = policy
        self._disk = disk
        self._sandboxed = sandboxed
        self._command = command

    def findings(self, call: Call, at_gate: bool = False) -> list[Finding]:
        program = program_name(call.argv[0])
        rules = self.table.for_program(program)
        if at_gate:
            rules = [rule for rule in rules if not rule.table.get("lines_only")]
        built_in = ([] if at_gate else self._guessed(program, call)) + self._package_run(program, call, at_gate)
        if not rules and not built_in:
            return []
        flags = variables.as_flags(program, partial(self._variable, call))
        valued = [flag for rule in rules for flag in rule.table.get("valued_flags", ())]
        invocation = Invocation([call.argv[0], *flags, *call.argv[1:]], valued)
        matched = built_in + [
            (rule, subcommand)
            for rule in rules
            if (subcommand := rule.subcommand_in(invocation, call.stdin)) is not None
            and self._applies(rule, invocation, call, at_gate)
        ]
        return self._merged(matched, invocation, call) if matched else []

    def _merged(self, matched: list[Match], invocation: Invocation, call: Call) -> list[Finding]:
        # Several shipped rules can match one command. Only the strictest of each risk type is reported.
        shipped: dict[RiskType, Finding] = {}
        for rule, subcommand in matched:
            if rule.origin == "shipped" and rule.verdict is not Verdict.ALLOW:
                finding = self._finding(rule, subcommand, invocation, call)
                earlier = shipped.get(rule.risk_type, finding)
                shipped[rule.risk_type] = max(earlier, finding, key=lambda each: each.strictness)
        findings, kinds = list(shipped.values()), {None, *(finding.kind for finding in shipped.values())}
        own = [(rule, words) for rule, words in matched if rule.origin != "shipped" and rule.table.get("kind") in kinds]
        for rule, _ in own:
            if rule.verdict is Verdict.ALLOW and rule.origin == "user":
                findings = [each for each in findings if rule.table.get("kind") not in (None, each.kind)]
        return findings + [
            self._finding(rule, words, invocation, call) for rule, words in own if rule.verdict is not Verdict.ALLOW
        ]

    def built_in(self, rule_id: str, call: Call, detail: str | None = None) -> list[Finding]:
        rule = self.table.built_in(rule_id)
        if not rule:
            return []
        finding = self._finding(rule, [], Invocation(call.argv), call)
        return [finding._replace(scope_hint=detail)]

    def _guessed(self, program: str, call: Call) -> list[Match]:
        is_described = self.table.describes(program) or targets.describes(program) or program in WRAPPERS
        if is_described or len(call.argv) < 2 or program in INTERPRETERS or program in SHELLS:
            return []
        if not reads.may_act_on_arguments(program):
            return []
        from guardfs.commands.verbs import guessed_rule

        rule = self.table.built_in(guessed_rule(program, call.argv[1:]) or "")
        return [(rule, [])] if rule and (not call.remote or rule.risk_type is RiskType.DANGEROUS_COMMAND) else []

    def _package_run(self, program: str, call: Call, at_gate: bool) -> list[Match]:
        if program not in PACKAGE_RUNNERS or call.remote or not (rule := self.table.built_in(_PACKAGE_RULE)):
            return []
        from guardfs.commands.package_runs import packages_run

        if not (packages := packages_run(call.argv)):
            return []
        from guardfs.commands.chosen_packages import ChosenPackages

        chosen = ChosenPackages(self._policy, self._disk, self._command)
        return [] if chosen.covers(packages, call, at_gate) else [(rule, [])]

    def _variable(self, call: Call, name: str) -> str:
        return call.variables.get(name, "" if call.remote else self._disk.variable(name))

    def _applies(self, rule: Rule, invocation: Invocation, call: Call, at_gate: bool) -> bool:
        if call.remote and rule.risk_type is not RiskType.DANGEROUS_COMMAND:
            return False
        if rule.table.get("host_only") and (at_gate or self._sandboxed) and not call.remote:
            return False
        if rule.table.get("discards") in ("operands", "destination"):
            removed = _removed(rule, invocation)
            if _all_temporary(removed, call.cwd) or (self._sandboxed and self._all_private(removed, call)):
                return False
        if condition := rule.table.get("when"):
            from guardfs.commands.conditions import CONDITIONS, Situation

            if not CONDITIONS[condition](Situation(invocation, call, self._policy, self._disk)):
                return False
        return not rule.excepts(call.argv, call.cwd, self._policy.workspaces, self._disk.real_path)

    def _all_private(self, operands: Sequence[str], call: Call) -> bool:
        """Whether each lies in a cache of which the sandbox has its own copy. The gate still judges the real call."""
        paths = [self._disk.real_name(absolute(operand, call.cwd)) for operand in operands]
        in_caches = (is_known(path) and is_within_any(path, self._policy.private) for path in paths)
        return bool(paths) and not call.remote and all(in_caches) and all(map(self._policy.is_private, paths))

    def _finding(self, rule: Rule, subcommand: list[str], invocation: Invocation, call: Call) -> Finding:
        global_flags = rule.listed("global_flag")
        is_global = invocation.has(global_flags)
        severity = Severity.HIGH if is_global else Severity(rule.table.get("severity", "medium"))
        opens: tuple[str, ...] = ()
        if entries := rule.listed("opens"):
            from guardfs.commands.installers import opened_folders

            disk = self._disk.with_variables(call.variables)
            opens = opened_folders(entries, is_global or not global_flags, invocation, call, self._policy, disk)
        discards = self._discards(rule, invocation, call)
        settings = variables.changed(call.variables, self._disk.variable)
        effect = _effect(rule, subcommand, invocation)
        details = [effect]
        if rule.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE and severity is Severity.HIGH:
            details.append(tr("The change reaches beyond this project."))
        if scope := invocation.scope_hint or " ".join(settings):
            details.append(tr("It applies to: {scope}.", scope=shown(scope)))
        if opens:
            details.append(tr("Approving also lets it write in: {folders}.", folders=", ".join(opens)))
        if call.after_failure:
            details.append(tr("If `mktemp` or `cd` fails, it runs in {folder}.", folder=shown(call.cwd)))
        if discards:
            details.append(self._loss_note(rule, invocation, call, discards))
        command = shortened(shown(" ".join([invocation.program, *call.argv[1:]])).strip() or call.text, _MAX_SHOWN)
        key = _key(rule, invocation, call, discards)
        kind = None if opens else self._kind(rule, severity, invocation, call, discards)
        return Finding(
            rule=rule.id,
            raw_command=shown(call.text or as_line(call.argv)),
            tool=shown(invocation.program) or None,
            effective_subcommand=shown(" ".join(subcommand)) or None,
            scope_hint=shown(scope) if scope else None,
            risk_type=rule.risk_type,
            severity=Severity.MEDIUM if kind == REBUILDABLE_REMOVAL else severity,
            approval_message=tr("`{command}`: {effect}", command=command, effect=effect),
            false_positive_guard=next(iter(rule.listed("not_match") or rule.listed("except_form")), ""),
            verdict=rule.verdict,
            explanation=" ".join(details),
            key=f"{key} # with {as_line(settings)}" if settings else key,
            opens=opens,
            discards=discards,
            kind=kind,
            is_remote=call.remote,
        )

    def _kind(
        self, rule: Rule, severity: Severity, invocation: Invocation, call: Call, discards: Sequence[str]
    ) -> str | None:
        if rule.origin != "shipped" or rule.verdict is not Verdict.ASK or call.remote or rule.id == _PACKAGE_RULE:
            return None
        workspaces = self._policy.workspaces
        if rule.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE and severity is not Severity.HIGH:
            from guardfs.commands.kinds import installs_into_project

            is_own = installs_into_project(invocation, call, partial(self._variable, call), workspaces, self._disk)
            return PROJECT_INSTALL if is_own else None
        if rule.table.get("discards") == "operands" and invocation.program != "find":
            from guardfs.commands.kinds import is_rebuildable

            # rimraf expands braces itself.
            is_plain = 0 < len(discards) == len(invocation.words) and not any("{" in path for path in discards)
            if is_plain and all(is_rebuildable(path, workspaces, self._disk) for path in discards):
                return REBUILDABLE_REMOVAL
        return None

    def _discards(self, rule: Rule, invocation: Invocation, call: Call) -> tuple[str, ...]:
        kind = rule.table.get("discards")
        if not kind or call.remote:
            return ()
        if kind == "work_folder":
            from guardfs.commands.git_paths import work_tree

            return tuple(filter(None, [work_tree(invocation, call.cwd, self._disk)]))
        paths = [absolute(operand, call.cwd) for operand in _removed(rule, invocation) if operand]
        return tuple(self._disk.real_name(path) for path in paths if is_known(path))

    def _loss_note(self, rule: Rule, invocation: Invocation, call: Call, discards: Sequence[str]) -> str:
        if rule.table.get("discards") != "work_folder":
            return tr("At stake: {paths}.", paths=shortened(", ".join(discards), _MAX_SHOWN))
        from guardfs.commands.git_paths import named_paths

        paths = shortened(shown(", ".join(named_paths(invocation, call.cwd, discards[0], self._disk))), _MAX_SHOWN)
        if invocation.words[:1] == ["clean"]:
            return tr("At stake: untracked files in {paths}.", paths=paths)
        return tr("At stake: uncommitted changes in {paths}.", paths=paths)


def _removed(rule: Rule, invocation: Invocation) -> list[str]:
    """The operands that name what a command removes on this machine."""
    if rule.table.get("discards") == "operands":
        return invocation.words
    return [f"{word}/" for word in invocation.words[1:][-1:] if not targets.is_remote(word)]


def _all_temporary(operands: Sequence[str], cwd: str) -> bool:
    """Whether each operand is, or lies in, something that the same line made with mktemp."""
    if any("//tmp/" in operand for operand in operands):  # `./$made` is the current folder if mktemp fails
        return False
    paths = [normalised(operand, cwd) for operand in operands]
    return bool(paths) and all(TEMPORARY in path and UNKNOWN not in path and DOWNLOADED not in path for path in paths)


def _effect(rule: Rule, subcommand: list[str], invocation: Invocation) -> str:
    if reason := rule.table.get("reason"):
        return translated(reason)
    if rule.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE:
        from guardfs.commands.explanations import package_change

        return package_change(invocation, subcommand)
    return tr("The rule {rule} covers this command.", rule=rule.id)


def _key(rule: Rule, invocation: Invocation, call: Call, discards: Sequence[str]) -> str:
    """The name that a grant is stored under. It includes what is destroyed, so `rm -r .` is approved per folder."""
    words = list(call.argv[1:])
    if rule.table.get("discards") == "operands" and len(discards) == len(invocation.words):
        operands = set(invocation.words)
        return shown(
            as_line([invocation.program, *(word for word in words if word not in operands), *sorted(discards)])
        )
    key = as_line([invocation.program, *words]) if invocation.program else call.text
    return shown(f"{key} # in {discards[0]}" if discards else key)
