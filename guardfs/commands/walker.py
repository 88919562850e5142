"""Follows a line as a shell would, without running it, and lists the programs and files that it reaches.

It follows pipelines, functions, substitutions, `cd`, variables and a loop's first 63 values. A line that is past one of
the limits in `shell.syntax` is reported as `unparsed_command`.
"""

from collections.abc import Callable, Sequence
from functools import partial

from guardfs.base.terms import Operation
from guardfs.commands import output, reads, targets
from guardfs.commands.arguments import Arguments
from guardfs.commands.calls import Call, Target
from guardfs.commands.programs import INTERPRETERS, SHELLS, WELL_KNOWN, is_shell_script, launched, program_name
from guardfs.commands.shell import builtins, syntax
from guardfs.commands.shell.expansion import Expander, Shell, normalised
from guardfs.commands.shell.reader import DECLARERS, parse
from guardfs.commands.shell.syntax import LimitError, Node, Simple, UnreadableError
from guardfs.commands.shell.values import DOWNLOADED, UNKNOWN, as_line
from guardfs.commands.variables import names_read_by
from guardfs.commands.wrappers import inner_commands

_MAX_STEPS = 4 * syntax.MAX_COMMANDS
_MAX_WORK = 16 * syntax.MAX_CHARACTERS
_MAX_LOOP_ROUNDS = 64
_MAX_WILDCARDS = 64
_RUN_CODE = frozenset((*INTERPRETERS, "awk", "deno", "bun", "pwsh", "julia", "tsx", "ts-node"))
_REMOVERS = ("rm", "find", "rimraf")


class Walker:
    """Each method that follows a command returns what that command prints."""

    def __init__(self, matches: Callable[[str, str], list[str]], has_rules: Callable[[str], bool] = bool) -> None:
        self.calls: list[Call] = []
        self.accesses: list[tuple[Target, Call]] = []
        self.downloads_run: list[Call] = []
        self.unread: list[tuple[str, UnreadableError]] = []
        self._matches = matches
        self._has_rules = has_rules
        self._files: dict[str, str] = {}
        self._traps: list[tuple[str, Shell]] = []
        self._uncalled: dict[Node, Shell] = {}
        self._running: list[Node] = []
        self._runner: Call | None = None
        self._depth = self._steps = self._work = self._wildcards = 0
        self._rounds = 1
        self._uses_output = True

    def follow(self, line: str, shell: Shell) -> None:
        self._uses_output = any(sign in line for sign in ("|", "$(", "`", "<", ">"))
        try:
            self._script(line, shell, UNKNOWN)
            while self._traps or self._uncalled:
                if self._traps:
                    self._script(*self._traps.pop(), UNKNOWN)
                else:  # The agent's shell may keep a function, and call it on a later line.
                    body, owner = self._uncalled.popitem()
                    self._function(body, [UNKNOWN], owner.fork(), UNKNOWN)
        except (LimitError, RecursionError):
            self.unread.append((line, LimitError()))

    def _spend(self, characters: int) -> None:
        self._steps += 1
        self._work += characters
        if self._steps > _MAX_STEPS or self._work > _MAX_WORK or self._depth > syntax.MAX_NESTING:
            raise LimitError

    def _script(self, text: str, shell: Shell, stdin: str, runner: Call | None = None) -> str:
        self._spend(8 * len(text))
        try:
            tree = parse(text.replace("\r\n", "\n").replace("\0", ""), self._depth)
        except LimitError:
            raise
        except UnreadableError as error:
            if runner and DOWNLOADED in text:
                self.downloads_run.append(runner)
            self.unread.append((text, error))
            return UNKNOWN
        outer, self._runner = self._runner, runner
        printed = self._node(tree, shell, stdin)
        self._runner = outer
        return printed

    def _node(self, node: Node, shell: Shell, stdin: str) -> str:
        if isinstance(node, Simple):
            return self._simple(node, shell, stdin)
        if isinstance(node, syntax.Branches):
            return self._branches(node, shell, stdin)
        if isinstance(node, syntax.Block):
            return output.joined([self._node(item, shell, stdin) for item in node.items])
        if isinstance(node, syntax.Pipeline):
            for stage in node.stages:
                stdin = self._node(stage, shell.fork(), stdin)
            return stdin
        if isinstance(node, syntax.Subshell):
            return self._node(node.body, shell.fork(), stdin)
        if isinstance(node, syntax.Loop):
            return self._loop(node, shell, stdin)
        if isinstance(node, syntax.Function):
            shell.functions[node.name] = node.body
            self._uncalled[node.body] = shell
            return ""
        stdin, deliver = self._redirect(node.holder, Call([""], shell.cwd, node.holder.text), shell, stdin)
        return deliver(self._node(node.body, shell, stdin))

    def _branches(self, branches: syntax.Branches, shell: Shell, stdin: str) -> str:
        start, moved_to, printed = shell.cwd, [], []
        for branch in branches.items:
            shell.cwd = start
            printed.append(self._node(branch, shell, stdin))
            moved_to += [shell.cwd] if shell.cwd != start else []
        shell.cwd = moved_to[0] if moved_to else start
        return output.joined(printed)

    def _loop(self, loop: syntax.Loop, shell: Shell, stdin: str) -> str:
        values = list(dict.fromkeys(self._expander(shell, stdin).fields(loop.header.words, wildcards=False)))
        room = _MAX_LOOP_ROUNDS // self._rounds
        if not 0 < len(values) <= room:
            values = [*values[: max(0, room - 1)], UNKNOWN]
        printed = []
        self._rounds *= len(values)
        for value in values:
            shell.variables[loop.header.text] = [value]
            printed.append(self._node(loop.body, shell, stdin))
        self._rounds //= len(values)
        return output.joined(printed)

    def _expander(self, shell: Shell, stdin: str) -> Expander:
        def substitute(part: syntax.Substitution) -> str:
            printed = self._node(part.body, shell.fork(), stdin)
            if not part.direction:
                return printed.rstrip("\n")
            name = f"/dev/fd/{100 + len(self._files)}"
            self._files[name] = printed
            return name

        return Expander(shell, substitute, self._wildcard)

    def _wildcard(self, pattern: str, cwd: str) -> list[str]:
        """The names that a wildcard matches. Past the limit there are none, so the pattern is judged as written."""
        self._wildcards += 1
        return self._matches(pattern, cwd) if self._wildcards <= _MAX_WILDCARDS else []

    def _simple(self, command: Simple, shell: Shell, stdin: str) -> str:
        start = shell.cwd
        printed = self._command(command, shell, stdin)
        if shell.cwd != start or shell.detour or command.assignments:
            shell.detour = builtins.detour_after(command, start, shell)
        return printed

    def _command(self, command: Simple, shell: Shell, stdin: str) -> str:
        expander = self._expander(shell, stdin)
        argv = expander.fields(command.words)
        self._spend(len(command.text))
        if argv[:1] == [UNKNOWN] and isinstance(first := command.words[0][0], syntax.Parameter):
            argv[0] = first.name.lower() if first.name.lower() in WELL_KNOWN else UNKNOWN  # `$PIP install`
        stdin, deliver = self._redirect(command, Call(argv or [""], shell.cwd, command.text), shell, stdin)
        if command.assignments:
            # `A=1 program` sets A for that program alone.
            shell = shell.fork() if argv and argv[0] not in DECLARERS and argv[0] not in ("cd", "read") else shell
            for assignment in command.assignments:
                shell.variables[assignment.name] = self._expander(shell, stdin).assigned(assignment)
        if not argv:
            return deliver("" if command.assignments else stdin)  # `$(<file)` gives the file
        if (body := shell.functions.get(argv[0])) and body not in self._running:
            return deliver(self._function(body, argv[1:], shell, stdin))
        if alias := shell.aliases.pop(argv[0], None):  # An alias does not expand inside itself.
            printed = self._script(f"{alias} {as_line(argv[1:])}", shell, stdin)
            shell.aliases[argv[0]] = alias
            return deliver(printed)
        return deliver(self._run(argv, shell, stdin, command.text))

    def _function(self, body: Node, arguments: list[str], shell: Shell, stdin: str) -> str:
        self._uncalled.pop(body, None)
        outer = shell.variables.get("@", [UNKNOWN])
        shell.variables["@"] = arguments
        self._running.append(body)
        printed = self._node(body, shell, stdin)
        self._running.pop()
        shell.variables["@"] = outer
        return printed

    def _redirect(self, command: Simple, call: Call, shell: Shell, stdin: str) -> tuple[str, Callable[[str], str]]:
        """The command's input, and a function that takes what it prints and returns what is left to pass on."""
        deliver: Callable[[str], str] = str
        for redirect in command.redirects:
            self._spend(0)
            expander, operator, target = self._expander(shell, stdin), redirect.operator, redirect.target
            is_output = operator[0] != "<" and redirect.descriptor in ("", "1")
            if operator.startswith("<<"):
                stdin = expander.text(target)
            elif (
                len(target) == 1
                and isinstance(target[0], syntax.Substitution)
                and target[0].direction == ">"
                and is_output
            ):
                self._node(target[0].body, shell.fork(), UNKNOWN)  # in case a later redirection takes the output
                deliver = partial(self._node, target[0].body, shell.fork())
            else:
                for path in expander.fields([target]):
                    if operator.endswith("&") and (path.rstrip("-").isdigit() or path == "-"):
                        continue
                    operation = Operation.READ if operator in ("<", "<&") else Operation.WRITE
                    self.accesses += [] if shell.remote else [(Target(path, operation), call)]
                    if operator[0] == "<":
                        stdin = self._content(path, shell)
                    elif is_output:
                        deliver = partial(self._save, normalised(path, shell.cwd), operator.endswith(">>"))
        return stdin, deliver

    def _save(self, path: str, appends: bool, text: str) -> str:
        if not path.startswith(("/dev/", UNKNOWN)):
            self._files[path] = output.joined([self._files.get(path, "") if appends else "", text])
        return ""

    def _content(self, path: str, shell: Shell) -> str:
        return self._files.get(normalised(path, shell.cwd), UNKNOWN) if self._files else UNKNOWN

    def _run(self, argv: Sequence[str], shell: Shell, stdin: str, text: str) -> str:
        self._depth += 1
        self._spend(sum(map(len, argv)) + 16 * len(argv))
        printed = self._dispatch(Call(argv, shell.cwd, text, stdin, shell.remote), shell)
        self._depth -= 1
        return printed

    def _dispatch(self, call: Call, shell: Shell) -> str:
        name, *words = call.argv
        program = program_name(name)
        if name.startswith(DOWNLOADED):
            self.downloads_run.append(self._runner or call)
            return UNKNOWN
        if name == UNKNOWN and words:  # `$SUDO apt ...` or `$PYTHON -m pip ...`
            return self._run(["python", *words] if words[0] == "-m" else words, shell, call.stdin, call.text)
        if builtins.apply(name, words, shell, call.stdin):
            return ""
        if names := names_read_by(program):
            call = call._replace(variables={each: shell.value(each) for each in names if each in shell.variables})
        self.calls.append(call)
        if program in _REMOVERS and shell.detour and (folder := shell.detour.folder_after_failure):
            self.calls.append(call._replace(cwd=folder, after_failure=True))
        if name in ("source", ".") and words and words[0].endswith("/bin/activate"):
            shell.variables["VIRTUAL_ENV"] = [normalised(words[0].removesuffix("/bin/activate"), shell.cwd)]
        if name == "eval":
            return self._script(" ".join(words[1:] if words[:1] == ["--"] else words), shell, call.stdin, call)
        if name == "trap":
            self._traps += [(action, shell) for action in Arguments(words, in_order=True).operands[:-1][:1]]
            return ""
        if "/" in name and is_shell_script(self._content(name, shell)):  # this line wrote or downloaded it
            self._shell(call._replace(argv=["sh", *call.argv]), shell)
        if inner := inner_commands(call.argv, call.stdin):
            self._note_files(call, shell, reading=False)
            printed = []
            for command in inner:
                child = (
                    shell if name in ("command", "builtin") else builtins.child(shell, command.folder, command.remote)
                )
                if command.text is not None:
                    printed.append(self._script(command.text, child, call.stdin, call))
                elif argv := builtins.without_assignments(command.argv, child):
                    printed.append(self._run(argv, child, call.stdin, call.text))
            return output.joined(printed)
        if tool := launched(call.argv):
            self._interpreter(call, shell)
            return self._run(tool, shell, call.stdin, call.text)
        self._note_files(call, shell)
        if program in SHELLS or name in ("source", "."):
            return self._shell(call, shell)
        self._interpreter(call, shell)
        if words and reads.may_act_on_arguments(program):
            self._guess(call, shell)
        return output.printed(program, words, call.stdin, shell, partial(self._content, shell=shell), self._uses_output)

    def _guess(self, call: Call, shell: Shell) -> None:
        from guardfs.commands import guesses

        program = program_name(call.argv[0])
        if not shell.remote and not targets.describes(program):
            self.accesses += [(target, call) for target in guesses.writes(program, call.argv[1:])]
        is_described = program in _RUN_CODE or targets.describes(program) or self._has_rules(program)
        if (not is_described or call.argv[1] == "exec") and (argv := guesses.wrapped_command(call.argv[1:])):
            noted = len(self.accesses)
            self._run(argv, shell.fork(), call.stdin, call.text)
            if program_name(argv[0]) not in SHELLS:
                del self.accesses[noted:]  # In `store rm /key`, that is no file.

    def _note_files(self, call: Call, shell: Shell, reading: bool = True) -> None:
        program, written = program_name(call.argv[0]), targets.writes(call.argv)
        if program in output.DOWNLOADERS or program == "tee":
            for target in written:
                self._save(normalised(target.path, shell.cwd), False, call.stdin if program == "tee" else DOWNLOADED)
        if program in ("apply_patch", "applypatch"):
            from guardfs.commands.patches import written_and_deleted

            saved, deleted = written_and_deleted("\n".join([call.stdin, *call.argv[1:]]))
            written = [*map(Target, saved), *(Target(path, Operation.DELETE, follows=False) for path in deleted)]
        if not shell.remote:
            self.accesses += [(target, call) for target in written + (reads.reads(call.argv) if reading else [])]

    def _shell(self, call: Call, shell: Shell) -> str:
        from guardfs.commands import sources

        source = sources.of_shell(call, partial(self._content, shell=shell))
        child = shell if call.argv[0] in ("source", ".") else shell.fork()
        if source.arguments or child is not shell:
            child.variables |= {"0": [source.name], "@": list(source.arguments)}
        return self._script(source.text, child, source.stdin, call)

    def _interpreter(self, call: Call, shell: Shell) -> None:
        if program_name(call.argv[0]) not in _RUN_CODE:
            return
        from guardfs.commands import sources

        code = sources.of_interpreter(call, partial(self._content, shell=shell))
        if code == UNKNOWN:
            return
        from guardfs.commands import snippets

        if code.lstrip().startswith(DOWNLOADED) or (DOWNLOADED in call.stdin and snippets.runs_its_input(code)):
            self.downloads_run.append(call)
        language = program_name(call.argv[0])
        for text in (*snippets.shell_calls(language, code), *snippets.removals(language, code)):
            unread = len(self.unread)
            self._script(text, shell.fork(), UNKNOWN, call)
            del self.unread[unread:]  # A literal may be only the start of its command; the gate sees the whole.
