"""Tells which program a process really runs: an installed one, a secret's own reader, or a project's generator."""

import os
import re
from collections.abc import Collection

from guardfs.base.paths import is_within_any
from guardfs.base.programs import trusted_path
from guardfs.base.terms import Verdict
from guardfs.core.policy.rules import Decision, Generator
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor, Process

# For each interpreter, the variables that hold flags, and those that list folders to load code from.
_CODE_VARIABLES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "node": (("NODE_OPTIONS",), ("NODE_PATH", "HOME")),
    "bun": (("BUN_OPTIONS", "NODE_OPTIONS"), ("NODE_PATH",)),
    "deno": (("NODE_OPTIONS",), ("DENO_DIR",)),
    "python": (("PYTHONINSPECT",), ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "HOME")),
    "ruby": (("RUBYOPT",), ("RUBYLIB", "GEM_HOME", "GEM_PATH", "HOME")),
    "perl": (("PERL5OPT",), ("PERL5LIB", "PERLLIB")),
    "php": ((), ("PHPRC", "PHP_INI_SCAN_DIR")),
}
_USER_MODULES = {
    "node": (".node_modules", ".node_libraries"),
    "python": (".local/lib",),
    "ruby": (".gem", ".local/share/gem"),
}
_INTERPRETER = re.compile(rf"({'|'.join(_CODE_VARIABLES)})(js|[\d.]*)")
_LIBRARY_VARIABLES = ("LD_", "GCONV_PATH", "OPENSSL_")
# Flags that load no code. One with a value counts only with its `=`, or the value could pass for the script.
_PLAIN_NODE_FLAG = re.compile(
    r"--(no-[a-z-]+|use-(openssl|system|bundled)-ca|use-env-proxy|enable-source-maps|openssl-legacy-provider"
    r"|trace-(warnings|deprecation|uncaught)|experimental-vm-modules"
    r"|(max[-_][a-z_-]+|disable-warning|dns-result-order|unhandled-rejections|stack-trace-limit)=[\w-]+)"
)


def reader_or_generator(actor: Actor, policy: Policy, decision: Decision) -> str | None:
    """Which of the readers or generators that a rule names is acting, if any."""
    if not actor.processes.knows_programs:
        return None
    if decision.readers and (process := actor.process) is not None:
        is_reader = runs_installed(process, policy, decision.readers) and not _may_load_drafted_code(process, policy)
        return os.path.basename(process.launch.program if process.launch else process.executable) if is_reader else None
    acting = (each for each in decision.generators for process in actor.lineage if _is_generator(process, each, policy))
    return next((" ".join(each.argv) for each in acting), None)


def is_agents_own(actor: Actor, policy: Policy) -> bool:
    """Whether the acting process is the agent, or one that it started itself and not through the model's shell.

    Any script can take an agent's name, so one below the outermost agent counts only if it is installed.
    """
    names = actor.processes.agent_names
    agents = [process for process in actor.lineage if process.names & names]
    for process in actor.lineage:
        if process in agents and (process is agents[-1] or runs_installed(process, policy, names)):
            return True
        if actor.processes.began_as_shell(process):
            break
    return False


def runs_installed(process: Process, policy: Policy, names: Collection[str]) -> bool:
    """Whether a process runs one of these programs, and only code from outside every writable folder."""
    programs = [process.executable]
    if _INTERPRETER.fullmatch(os.path.basename(process.executable)):
        programs.append(_script(process))
    if not all(os.path.isfile(program) and is_out_of_reach(program, policy) for program in programs):
        return False
    import shutil

    search_path = ":".join(trusted_path((*policy.writable, *policy.private)))
    installed = {os.path.realpath(path) for name in names if (path := shutil.which(name, path=search_path))}
    is_named = programs[-1] in installed or os.path.basename(programs[-1]) in names
    return is_named and _runs_only_its_own_code(process, policy)


def _may_load_drafted_code(process: Process, policy: Policy) -> bool:
    """Whether a draft has changed a folder from which this interpreter loads modules with no variable naming it."""
    if not (interpreter := _INTERPRETER.fullmatch(os.path.basename(process.executable))):
        return False
    prefix, script = os.path.dirname(os.path.dirname(process.executable)), _script(process)
    package = os.path.dirname(os.path.dirname(script))
    folders = [f"{policy.home}/{name}" for name in _USER_MODULES.get(interpreter[1], ())]
    if interpreter[1] in ("node", "bun", "deno"):
        folders += [package if "/node_modules/" in script else os.path.dirname(script)]
    else:
        folders += [f"{prefix}/lib", f"{package}/lib", f"{package}/pyvenv.cfg", os.path.dirname(script)]
    return any(map(policy.is_drafted, folders))


def _script(process: Process) -> str:
    """The file that an interpreter runs, or nothing where that is not known.

    Only the exec gate knows it: a script can give itself any title, and that replaces its command line in /proc.
    """
    if process.launch is None:
        return ""
    program, argv = process.launch.program, process.launch.argv
    if os.path.realpath(program) != process.executable:  # the script was executed directly
        return os.path.realpath(program)
    words = [word for word in argv[1:] if not _PLAIN_NODE_FLAG.fullmatch(word)]
    if not words or words[0].startswith("-"):
        return ""
    return os.path.realpath(os.path.join(process.launch.cwd, words[0]))


def _runs_only_its_own_code(process: Process, policy: Policy) -> bool:
    """False if its environment made it load code that the sandbox could have written."""
    interpreter = _INTERPRETER.fullmatch(os.path.basename(process.executable))
    try:
        with open(f"/proc/{process.pid}/environ", "rb") as file:
            variables = [os.fsdecode(entry).partition("=")[::2] for entry in file.read().split(b"\0")]
    except OSError:  # as for gpg-agent, which makes itself undumpable
        return not interpreter and _libraries_are_out_of_reach(process, policy)
    flags, folders = _CODE_VARIABLES[interpreter[1]] if interpreter else ((), ())
    for name, value in variables:
        if name in flags and not all(map(_PLAIN_NODE_FLAG.fullmatch, value.split())):
            return False
        if name in folders and value:
            paths = (os.path.realpath(os.path.join(process.cwd, entry)) for entry in value.split(":"))
            if not all(is_out_of_reach(path, policy) for path in paths):
                return False
    loads_libraries = any(name.startswith(_LIBRARY_VARIABLES) for name, _ in variables)
    return not loads_libraries or _libraries_are_out_of_reach(process, policy)


def _libraries_are_out_of_reach(process: Process, policy: Policy) -> bool:
    try:
        with open(f"/proc/{process.pid}/maps", "rb") as file:
            mappings = [line.rstrip(b"\n").split(None, 5) for line in file]
    except OSError:
        return False
    paths = {os.fsdecode(each[5]) for each in mappings if b"x" in each[1] and each[-1].startswith(b"/")}
    return all(is_out_of_reach(path, policy) for path in paths)


def is_out_of_reach(program: str, policy: Policy) -> bool:
    """Whether the sandbox cannot write this file unasked."""
    if program.startswith(("/memfd:", "/proc/", "/dev/", "/run/")):
        return False
    # In a native folder a protected name may be only watched.
    if is_within_any(program, (*policy.writable, *policy.private)) or policy.is_drafted(program):
        return False
    return policy.judge_write(program).verdict is not Verdict.ALLOW


def _is_generator(process: Process, generator: Generator, policy: Policy) -> bool:
    argv, cwd = (process.launch.argv, process.launch.cwd) if process.launch else (process.argv, process.cwd)
    if not 0 < len(generator.argv) <= len(argv):
        return False
    if "/" in generator.argv[0] and not _runs(process, os.path.join(generator.folder, generator.argv[0])):
        return False
    for position, (wanted, given) in enumerate(zip(generator.argv, argv, strict=False)):
        if position == 0 and "/" not in wanted:
            matches = os.path.basename(given) == wanted and _runs_named(process, wanted, generator.folder, policy)
        elif position == 0 and "/" not in given:
            matches = process.launch is not None and _same(process.launch.program, cwd, wanted, generator.folder)
        elif os.path.lexists(os.path.join(generator.folder, wanted)):
            matches = _same(given, cwd, wanted, generator.folder)
        else:
            matches = given == wanted
        if not matches:
            return False
    return True


def _runs_named(process: Process, name: str, project: str, policy: Policy) -> bool:
    """Whether it runs what a bare name means to the person, and no other file that was given that name."""
    folders = (*os.get_exec_path(), f"{project}/.venv/bin", f"{project}/node_modules/.bin")
    if any(_runs(process, os.path.join(folder, name)) for folder in folders if os.path.isabs(folder)):
        return True
    program = process.launch.program if process.launch else process.executable
    is_installed = all(is_out_of_reach(path, policy) for path in (program, os.path.realpath(program)))
    return is_installed and os.path.basename(program) == name


def _runs(process: Process, program: str) -> bool:
    """argv[0] is only a claim."""
    launched = process.launch.program if process.launch else ""
    return os.path.realpath(program) in (process.executable, os.path.realpath(launched))


def _same(given: str, cwd: str, wanted: str, folder: str) -> bool:
    # The last name is not followed: `.venv/bin/python` is a link to the python that everyone runs.
    def spelled(path: str) -> str:
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))

    return spelled(os.path.join(cwd, given)) == spelled(os.path.join(folder, wanted))
