"""Follows a line as a shell would, without running it, and lists the programs and files that it reaches."""

import posixpath
from collections.abc import Callable, Sequence

from guardfs.base.terms import Operation
from guardfs.commands import output, reads, targets
from guardfs.commands.arguments import Arguments
from guardfs.commands.calls import Call, Target
from guardfs.commands.programs import SHELLS, launched, program_name, script_of
from guardfs.commands.shell import builtins, syntax
from guardfs.commands.shell.expansion import Expander, Shell, normalised
from guardfs.commands.shell.reader import DECLARERS, parse
from guardfs.commands.shell.syntax import LimitError, Node, Simple, UnreadableError
from guardfs.commands.shell.values import DOWNLOADED, UNKNOWN
from guardfs.commands.wrappers import inner_commands

_MAX_STEPS = 4 * syntax.MAX_COMMANDS
_MAX_WORK = 16 * syntax.MAX_CHARACTERS
_MAX_LOOP_ROUNDS = 64
_STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


class Walker:
    """Each method that follows a command returns what that command prints."""

    def __init__(self, matches: Callable[[str, str], list[str]]) -> None:
        self.calls: list[Call] = []
        self.accesses: list[tuple[Target, Call]] = []
        self.downloads_run: list[Call] = []
        self.unread: list[tuple[str, UnreadableError]] = []
        self._matches = matches
        self._files: dict[str, str] = {}
        self._traps: list[tuple[str, Shell]] = []
        self._uncalled: dict[Node, Shell] = {}
        self._running: list[Node] = []
        self._runner: Call | None = None
        self._depth = self._steps = self._work = 0
        self._rounds = 1

    def follow(self, line: str, shell: Shell) -> None:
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
        stdin, saved_in = self._redirect(node.holder, Call([""], shell.cwd, node.holder.text), shell, stdin)
        return self._deliver(self._node(node.body, shell, stdin), saved_in)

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

        return Expander(shell, substitute, self._matches)

    def _simple(self, command: Simple, shell: Shell, stdin: str) -> str:
        expander = self._expander(shell, stdin)
        argv = expander.fields(command.words)
        self._spend(len(command.text))
        stdin, saved_in = self._redirect(command, Call(argv or [""], shell.cwd, command.text), shell, stdin)
        if command.assignments:
            # `A=1 program` sets A for that program alone.
            shell = shell.fork() if argv and argv[0] not in DECLARERS and argv[0] not in ("cd", "read") else shell
            for assignment in command.assignments:
                shell.variables[assignment.name] = self._expander(shell, stdin).assigned(assignment)
        if argv and (body := shell.functions.get(argv[0])) and body not in self._running:
            return self._deliver(self._function(body, argv[1:], shell, stdin), saved_in)
        printed = self._run(argv, shell, stdin, command.text) if argv else "" if command.assignments else stdin
        return self._deliver(printed, saved_in)

    def _function(self, body: Node, arguments: list[str], shell: Shell, stdin: str) -> str:
        self._uncalled.pop(body, None)
        outer = shell.variables.get("@", [UNKNOWN])
        shell.variables["@"] = arguments
        self._running.append(body)
        printed = self._node(body, shell, stdin)
        self._running.pop()
        shell.variables["@"] = outer
        return printed

    def _redirect(self, command: Simple, call: Call, shell: Shell, stdin: str) -> tuple[str, tuple[str, bool] | None]:
        """The command's input, and the file that takes its output with whether it is appended to."""
        saved_in = None
        for redirect in command.redirects:
            expander, operator = self._expander(shell, stdin), redirect.operator
            if operator.startswith("<<"):
                stdin = expander.text(redirect.target)
                continue
            for path in expander.fields([redirect.target]):
                if operator.endswith("&") and (path.rstrip("-").isdigit() or path == "-"):
                    continue
                if not shell.remote:
                    operation = Operation.READ if operator[0] == "<" and operator != "<>" else Operation.WRITE
                    self.accesses.append((Target(path, operation), call))
                if operator[0] == "<":
                    stdin = self._content(path, shell)
                elif redirect.descriptor in ("", "1"):
                    saved_in = normalised(path, shell.cwd), operator.endswith(">>")
        return stdin, saved_in

    def _deliver(self, printed: str, saved_in: tuple[str, bool] | None) -> str:
        if saved_in is None:
            return printed
        path, appends = saved_in
        if not path.startswith(("/dev/", UNKNOWN)):
            self._files[path] = output.joined([self._files.get(path, "") if appends else "", printed])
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
        self.calls.append(call)
        if name == "eval":
            return self._script(" ".join(words[1:] if words[:1] == ["--"] else words), shell, call.stdin, call)
        if name == "trap":
            self._traps += [(action, shell) for action in Arguments(words, in_order=True).operands[:-1][:1]]
            return ""
        if "/" in name and (content := self._content(name, shell)) != UNKNOWN:
            self._run_file(content, call, shell)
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
            self._interpreter(program, call, shell)
            return self._run(tool, shell, call.stdin, call.text)
        self._note_files(call, shell)
        if program in SHELLS or name in ("source", "."):
            return self._shell(call, shell)
        self._interpreter(program, call, shell)
        return output.printed(program, words, call.stdin, shell.cwd, lambda path: self._content(path, shell))

    def _note_files(self, call: Call, shell: Shell, reading: bool = True) -> None:
        program, written = program_name(call.argv[0]), targets.writes(call.argv)
        if program in output.DOWNLOADERS or program == "tee":
            for target in written:
                self._deliver(
                    call.stdin if program == "tee" else DOWNLOADED, (normalised(target.path, shell.cwd), False)
                )
        if not shell.remote:
            self.accesses += [(target, call) for target in written + (reads.reads(call.argv) if reading else [])]

    def _shell(self, call: Call, shell: Shell) -> str:
        name, *words = call.argv
        words = ["-" + word[1:] if word in ("+o", "+O", "+e", "+x", "+u") else word for word in words]
        arguments = Arguments(words, ("-o", "-O", "--rcfile", "--init-file"), in_order=True)
        first, *rest = arguments.operands or ["-"]
        if arguments.has("-n", "--version", "--help"):
            return UNKNOWN
        child = shell if name in ("source", ".") else shell.fork()
        if arguments.has("-c", "--command"):
            child.variables |= {"0": rest[:1], "@": rest[1:]}
            return self._script(first, child, call.stdin, call)
        if arguments.has("-s") or first in _STANDARD_INPUT:
            child.variables["@"] = arguments.operands if arguments.has("-s") else rest
            return self._script(call.stdin, child, UNKNOWN, call)
        if child is not shell:
            child.variables["@"] = rest
        return self._script(self._content(first, shell), child, call.stdin, call)

    def _run_file(self, content: str, call: Call, shell: Shell) -> None:
        """A program that the same line wrote or downloaded."""
        first_line = content.partition("\n")[0].split()
        if not content.startswith("#!") or any(posixpath.basename(word) in SHELLS for word in first_line):
            child = shell.fork()
            child.variables["@"] = list(call.argv[1:])
            self._script(content, child, call.stdin, call)

    def _interpreter(self, program: str, call: Call, shell: Shell) -> None:
        code: str | None
        if program == "awk":
            code = "".join(Arguments(call.argv[1:], targets.AWK_VALUED.split()).operands[:1])
        elif program in ("deno", "bun", "pwsh") and call.argv[-1] in ("-", "pwsh"):
            code = call.stdin
        elif (script := script_of(program, call.argv[1:])) and not script.module:
            source = (script.arguments.operands or ["-"])[0]
            reads_input = source in _STANDARD_INPUT or (program == "php" and script.arguments.has("--"))
            code = script.code or (call.stdin if reads_input else self._content(source, shell))
        else:
            return
        if code == UNKNOWN:
            return
        from guardfs.commands import snippets

        if code.lstrip().startswith(DOWNLOADED) or (DOWNLOADED in call.stdin and snippets.runs_its_input(code)):
            self.downloads_run.append(call)
        for text in snippets.shell_calls(program, code):
            unread = len(self.unread)
            self._script(text, shell.fork(), UNKNOWN, call)
            del self.unread[unread:]  # A literal may be only the start of its command; the gate sees the whole.
