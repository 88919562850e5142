"""Findings about a program itself: dangerous, dependency and project rules."""

import posixpath
from collections.abc import Sequence

from guardfs.base.language import tr, translated
from guardfs.base.terms import RiskType, Severity, Verdict
from guardfs.base.text import shortened
from guardfs.commands.calls import Call
from guardfs.commands.disk import Disk
from guardfs.commands.invocation import Invocation
from guardfs.commands.programs import program_name
from guardfs.commands.report import Finding
from guardfs.commands.rules import Rule, RuleTable
from guardfs.commands.shell.expansion import absolute, normalised
from guardfs.commands.shell.values import DOWNLOADED, TEMPORARY, UNKNOWN, as_line, is_known, shown
from guardfs.policy.verdicts import Policy

_MAX_SHOWN = 200


class CommandJudge:
    def __init__(self, policy: Policy, disk: Disk) -> None:
        self.table = RuleTable(policy.command_tables)
        self._policy = policy
        self._disk = disk

    def findings(self, call: Call, at_gate: bool = False) -> list[Finding]:
        rules = self.table.for_program(program_name(call.argv[0]))
        if at_gate:
            rules = [rule for rule in rules if not rule.table.get("lines_only")]
        if not rules:
            return []
        invocation = Invocation(call.argv, [flag for rule in rules for flag in rule.listed("valued_flags")])
        matched = [
            (rule, subcommand)
            for rule in rules
            if (subcommand := rule.subcommand_in(invocation, call.stdin)) is not None
            and self._binds(rule, invocation, call)
        ]
        if any(rule.verdict is Verdict.ALLOW and rule.origin == "user" for rule, _ in matched):
            matched = [(rule, subcommand) for rule, subcommand in matched if rule.origin != "shipped"]
        # Several shipped rules can describe one act. The strictest speaks for them.
        findings: dict[object, Finding] = {}
        for rule, subcommand in matched:
            if rule.verdict is not Verdict.ALLOW:
                finding = self._finding(rule, subcommand, invocation, call)
                group = rule.risk_type if rule.origin == "shipped" else rule
                findings[group] = max(findings.get(group, finding), finding, key=lambda each: each.strictness)
        return list(findings.values())

    def built_in(self, rule_id: str, call: Call, detail: str | None = None) -> list[Finding]:
        rule = self.table.built_in(rule_id)
        if not rule:
            return []
        finding = self._finding(rule, [], Invocation(call.argv), call)
        return [finding._replace(scope_hint=detail)]

    def _binds(self, rule: Rule, invocation: Invocation, call: Call) -> bool:
        if call.remote and rule.risk_type is not RiskType.DANGEROUS_COMMAND:
            return False
        if rule.table.get("discards") == "operands" and _all_temporary(invocation.words, call.cwd):
            return False
        return not rule.excepts(call.argv, call.cwd, self._policy.workspaces, self._disk.real_path)

    def _finding(self, rule: Rule, subcommand: list[str], invocation: Invocation, call: Call) -> Finding:
        global_flags = rule.listed("global_flag")
        is_global = invocation.has(global_flags)
        severity = Severity.HIGH if is_global else Severity(rule.table.get("severity", "medium"))
        opens: tuple[str, ...] = ()
        if rule.listed("opens"):
            from guardfs.commands.installers import opened_folders

            entries = rule.listed("opens")
            opens = opened_folders(entries, is_global or not global_flags, invocation, call, self._policy, self._disk)
        discards = self._discards(rule, invocation, call)
        effect = _effect(rule, subcommand, invocation)
        details = [effect]
        if rule.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE and severity is Severity.HIGH:
            details.append(tr("The change reaches beyond this project."))
        if scope := invocation.scope_hint:
            details.append(tr("It applies to: {scope}.", scope=shown(scope)))
        if opens:
            details.append(tr("Approving also lets it write in: {folders}.", folders=", ".join(opens)))
        if discards:
            details.append(tr("At stake: {paths}.", paths=shortened(", ".join(discards), _MAX_SHOWN)))
        command = shortened(shown(" ".join([invocation.program, *call.argv[1:]])).strip() or call.text, _MAX_SHOWN)
        return Finding(
            rule=rule.id,
            raw_command=shown(call.text or as_line(call.argv)),
            tool=shown(invocation.program) or None,
            effective_subcommand=shown(" ".join(subcommand)) or None,
            scope_hint=shown(scope) if scope else None,
            risk_type=rule.risk_type,
            severity=severity,
            approval_message=tr("`{command}`: {effect}", command=command, effect=effect),
            false_positive_guard=next(iter(rule.listed("not_match") or rule.listed("except_form")), ""),
            verdict=rule.verdict,
            explanation=" ".join(details),
            key=_key(rule, invocation, call, discards),
            opens=opens,
            discards=discards,
        )

    def _discards(self, rule: Rule, invocation: Invocation, call: Call) -> tuple[str, ...]:
        kind = rule.table.get("discards")
        if not kind or call.remote:
            return ()
        if kind == "operands":
            paths = [absolute(operand, call.cwd) for operand in invocation.words if operand]
            return tuple(self._disk.real_name(path) for path in paths if is_known(path))
        folder = normalised(posixpath.join(".", *invocation.globals.values("-C", "--work-tree")), call.cwd)
        if not is_known(folder):
            return ()
        folder = self._disk.real_path(folder)
        return (self._disk.nearest(".git", folder) or folder,)


def _all_temporary(operands: Sequence[str], cwd: str) -> bool:
    """Whether each operand is, or lies in, something that the same line made with mktemp."""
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
    """What it destroys is part of the key, so that approving `rm -r .` in one folder approves it in no other."""
    words = list(call.argv[1:])
    if rule.table.get("discards") == "operands" and len(discards) == len(invocation.words):
        operands = set(invocation.words)
        return shown(
            as_line([invocation.program, *(word for word in words if word not in operands), *sorted(discards)])
        )
    key = as_line([invocation.program, *words]) if invocation.program else call.text
    return shown(f"{key} # in {discards[0]}" if discards else key)
