"""Whether the acting process is one that a rule does not bind: a secret's own reader, or a project's generator."""

import os
import re
import shutil

from guardfs.approval.actors import Actor, Process
from guardfs.base.paths import is_within_any
from guardfs.base.programs import trusted_path
from guardfs.base.terms import Verdict
from guardfs.policy.rules import Decision, Generator
from guardfs.policy.verdicts import Policy

_INTERPRETER = re.compile(r"(node(js)?|bun|deno|python[\d.]*|ruby[\d.]*|perl[\d.]*|php[\d.]*)")


def is_exempt(actor: Actor, policy: Policy, decision: Decision) -> bool:
    if not actor.family.knows_programs:
        return False
    if decision.readers and actor.process is not None:
        return _is_reader(actor.process, policy, decision.readers)
    return any(_is_generator(process, each) for each in decision.generators for process in actor.lineage)


def _is_reader(process: Process, policy: Policy, readers: tuple[str, ...]) -> bool:
    programs = [process.executable]
    if _INTERPRETER.fullmatch(os.path.basename(process.executable)):
        programs.append(_script(process))
    if not all(program and _is_out_of_reach(program, policy) for program in programs):
        return False
    search_path = ":".join(trusted_path((*policy.writable, *policy.private)))
    installed = {os.path.realpath(path) for name in readers if (path := shutil.which(name, path=search_path))}
    return programs[-1] in installed or os.path.basename(programs[-1]) in readers


def _script(process: Process) -> str:
    """The file that an interpreter runs, or nothing for code given on its command line."""
    argv, cwd = (process.launch.argv, process.launch.cwd) if process.launch else (process.argv, process.cwd)
    if not _INTERPRETER.fullmatch(os.path.basename(argv[0])):
        # The script was executed directly. Or, with no exec gate, all that is left is the title that it gave itself.
        named = process.launch.program if process.launch else shutil.which(argv[0].partition(" ")[0])
        return os.path.realpath(named) if named and not _INTERPRETER.fullmatch(os.path.basename(named)) else ""
    words = [word for word in argv[1:] if not word.startswith(("--max-old-space", "--no-", "--disable-warning"))]
    return os.path.realpath(os.path.join(cwd, words[0])) if words and not words[0].startswith("-") else ""


def _is_out_of_reach(program: str, policy: Policy) -> bool:
    if program.startswith(("/memfd:", "/proc/", "/dev/", "/run/")) or not os.path.isfile(program):
        return False
    # In a native folder a protected name may be only watched.
    if is_within_any(program, (*policy.writable, *policy.private)):
        return False
    return policy.judge_write(program).verdict is not Verdict.ALLOW


def _is_generator(process: Process, generator: Generator) -> bool:
    argv, cwd = (process.launch.argv, process.launch.cwd) if process.launch else (process.argv, process.cwd)
    if not 0 < len(generator.argv) <= len(argv):
        return False
    if "/" in generator.argv[0] and not _runs(process, os.path.join(generator.folder, generator.argv[0])):
        return False
    for position, (wanted, given) in enumerate(zip(generator.argv, argv, strict=False)):
        if position == 0 and "/" not in wanted:
            matches = os.path.basename(given) == wanted
        elif position == 0 and "/" not in given:
            matches = process.launch is not None and _same(process.launch.program, cwd, wanted, generator.folder)
        elif os.path.lexists(os.path.join(generator.folder, wanted)):
            matches = _same(given, cwd, wanted, generator.folder)
        else:
            matches = given == wanted
        if not matches:
            return False
    return True


def _runs(process: Process, program: str) -> bool:
    """argv[0] is only a claim."""
    launched = process.launch.program if process.launch else ""
    return os.path.realpath(program) in (process.executable, os.path.realpath(launched))


def _same(given: str, cwd: str, wanted: str, folder: str) -> bool:
    # The last name is not followed: `.venv/bin/python` is a link to the python that everyone runs.
    def spelled(path: str) -> str:
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))

    return spelled(os.path.join(cwd, given)) == spelled(os.path.join(folder, wanted))
