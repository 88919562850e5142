"""What the exec gate makes of a program: the classifier's findings, and the claims that may exempt them."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache

from guardfs.base.paths import is_within, is_within_any
from guardfs.base.terms import RiskType, Verdict
from guardfs.commands.classifier import Classifier, variables_of
from guardfs.commands.invocation import Invocation
from guardfs.commands.programs import base_name, launched, program_name
from guardfs.commands.report import Finding, Report
from guardfs.core.approval.exemptions import OwnStep
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Launch, Process
from guardfs.core.sandbox.plan import Kind
from guardfs.execgate.sandbox_view import SandboxView

_NOTHING = Report()
_MULTI_CALL = ("busybox", "toybox", "coreutils", "ld-linux", "ld-musl", "ld.so")
_REMOVALS = ("rm-recursive", "rm-many", "rimraf", "find-delete", "find-remove", "rsync-delete")
_MAX_REMOVED = 3  # more come from a wildcard, which may have matched more than anyone meant
# Built-ins that start other git commands themselves. No alias can take one of these names.
_GIT_WITH_CHILDREN = frozenset(
    {"am", "bisect", "checkout", "cherry-pick", "clone", "gc", "maintenance", "merge", "pull", "rebase", "revert"}
    | {"stash", "submodule--helper", "switch", "worktree"}
)


def needs_classifier(classifier: Classifier, launch: Launch, real_program: str) -> bool:
    names = (launch.program, real_program, launch.argv[0])
    return not _has_no_rule(classifier, names) or "/dev/" in "".join(launch.argv)


def classify_launch(classifier: Classifier, launch: Launch, real_program: str) -> Report:
    """The strictest report under any name that the program goes by."""
    strictest = _NOTHING
    if not needs_classifier(classifier, launch, real_program):
        return strictest
    for argv in _spellings(launch, real_program):
        report = classifier.classify_argv(argv, launch.cwd, dict(launch.variables))
        if report.findings and (not strictest.findings or report.decision.rank > strictest.decision.rank):
            strictest = report
    return strictest


def variables_read_by(classifier: Classifier, launch: Launch, real_program: str) -> set[str]:
    """The variables that can move what the program acts on."""
    if _has_no_rule(classifier, (launch.program, real_program, launch.argv[0])):
        return set()
    return {name for argv in _spellings(launch, real_program) for name in variables_of(argv)}


@lru_cache(maxsize=1024)
def _has_no_rule(classifier: Classifier, paths: tuple[str, ...]) -> bool:
    """True of most programs, whose every start would otherwise wait for the same look-ups."""
    names = [program_name(path.removesuffix(" (deleted)")) for path in paths]
    return not any(name.startswith(_MULTI_CALL) or classifier.knows(name) for name in names)


def _spellings(launch: Launch, real_program: str) -> Iterator[Sequence[str]]:
    """A program may act on its file's name or on argv[0], and either can be made up."""
    seen = set()
    for path in (launch.program, real_program.removesuffix(" (deleted)"), launch.argv[0]):
        if (name := program_name(path)) not in seen:
            seen.add(name)
            yield path, *launch.argv[1:]
            if name.startswith(_MULTI_CALL) and launch.argv[1:]:
                yield launch.argv[1:]


def own_step(launch: Launch, parent: Process, view: SandboxView) -> OwnStep | None:
    """Guesses that git or Python starts this itself, as part of the parent's command."""
    if parent.launch is None:
        return None
    if _is_git(launch) and _is_git(parent.launch):
        words = Invocation(launched(parent.launch.argv) or parent.launch.argv).words
        is_step = bool(words) and words[0] in _GIT_WITH_CHILDREN and words[1:2] not in (["foreach"], ["run"])
        return OwnStep(tools=("git", f"git-{words[0]}")) if is_step else None
    if program_name(parent.executable) != "python":
        return None
    if (launched(launch.argv) or [""])[0] == "ensurepip":
        python: str | None = launch.program
    else:
        python = _build_environments_python(launch, parent.launch, view)
    if python is None:
        return None
    settings = f"{os.path.dirname(os.path.dirname(python))}/pyvenv.cfg"
    found = view.on_host(settings) if view.exists(settings) else None
    return OwnStep(environment=os.path.dirname(found)) if found else None


def _build_environments_python(launch: Launch, parent: Launch, view: SandboxView) -> str | None:
    """Where `python -m build` has pip install the build requirements, if the project named them before the run."""
    starter, pip = (launched(each.argv) or each.argv for each in (parent, launch))
    if program_name(pip[0]) != "pip":
        return None
    if program_name(starter[0]) in ("build", "pyproject-build"):
        named = (view.real_name(os.path.join(parent.cwd, word, "pyproject.toml")) for word in (".", *starter[1:]))
        manifests = list(filter(view.exists, named))
        if not manifests or not all(map(view.predates_run, manifests)):
            return None
    elif program_name(starter[0]) != "pip" or list(starter[1:]) != list(pip[1:]):
        return None  # `pip --python` starts itself again in that Python, with the same arguments
    python = Invocation(pip).arguments.value("--python") or launch.program
    return python if os.path.isabs(python) and view.is_throwaway(view.real_name(python)) else None


def _is_git(launch: Launch) -> bool:
    return base_name(launch.program).partition("-")[0] == "git"


def destroyed_on_host(finding: Finding, launch: Launch, view: SandboxView) -> list[str] | None:
    """All that it would destroy beyond the sandbox's temporary files, as host paths. None where that is not known."""
    if finding.verdict is not Verdict.ASK or finding.risk_type is not RiskType.DANGEROUS_COMMAND:
        return None
    at_stake = finding.discards
    if finding.tool == "git":
        git_dirs = [view.real_path(f"{folder}/.git") for folder in finding.discards]
        redirected = launch.variables or any(word.startswith(("--git-dir", "--work-tree")) for word in launch.argv)
        # A linked worktree has a file there, and its data elsewhere.
        if redirected or not git_dirs or not all(map(view.is_folder, git_dirs)):
            return None
        at_stake += tuple(each for each in git_dirs if not is_within_any(each, finding.discards))
    elif finding.rule not in _REMOVALS or not _names_all_it_removes(finding, launch):
        return None
    host_paths = []
    for path in at_stake:
        if not view.is_throwaway(path):
            found = view.on_host(path)
            if found is None or any(is_within(mount.path, path) for mount in view.plan.mounts):
                return None
            host_paths.append(found)
    return host_paths


def removed_outside(report: Report, policy: Policy, view: SandboxView) -> tuple[str, ...]:
    """What `rm -r` names beyond the workspace, where that is little enough for one question to stand for it."""
    paths = [
        path
        for finding in report.findings
        if (finding.rule, finding.tool) == ("rm-recursive", "rm")
        for path in finding.discards
        if view.plan.mount_at(path).kind is Kind.OVERLAY and not is_within_any(path, policy.writable)
    ]
    holds_a_whole_tree = any(is_within_any(tree, paths) for tree in (*policy.guarded, *policy.writable))
    return () if holds_a_whole_tree or len(paths) > _MAX_REMOVED else tuple(paths)


def _names_all_it_removes(finding: Finding, launch: Launch) -> bool:
    if finding.tool == "rm":
        # With no operands it removes nothing. Under docker or ssh, it has operands and no discards.
        return bool(finding.discards) or all(word.startswith("-") or not word for word in launch.argv[1:])
    if finding.tool == "find":
        return bool(finding.discards) and not {"-H", "-L", "-follow", "-files0-from"} & set(launch.argv)
    return bool(finding.discards) and not any(mark in path for path in finding.discards for mark in "*?[{(")
