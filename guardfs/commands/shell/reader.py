"""Lifts the simple commands out of a line, and leaves its outline to the grammar.

bashlex misreads or refuses many words, redirections and heredocs. So it gets only the outline:
`cd web && for f in *; do rm "$f" 2>&1; done` reaches it as `c0 && for v in c1 ; do c2 ; done`.
It does not know `case`, which reaches it as an `if` with one `elif` for each pattern.
"""

import re

from guardfs.commands.shell.outline import Outline
from guardfs.commands.shell.syntax import (
    MAX_CHARACTERS,
    NOTHING,
    Assignment,
    LimitError,
    Node,
    Opaque,
    Parameter,
    Redirect,
    Simple,
    Text,
    UnreadableError,
    Word,
)
from guardfs.commands.shell.words import WordReader

DECLARERS = frozenset(("export", "local", "declare", "typeset", "readonly"))
_OPENERS = frozenset(("if", "while", "until", "{"))
_CLOSERS = frozenset(("fi", "done", "}", "esac"))
_KEYWORDS = _OPENERS | _CLOSERS | {"then", "elif", "else", "do"}

_BLANKS = r"(?:[ \t]|\\\n)*(?:#.*)?"
_END = r"(?=[ \t\n;&|()<>]|\Z)"
_BARE_WORD = re.compile(r"([a-z]+|[{}!]|\[\[)" + _END)
_OPERATORS = (";;&", ";;", ";&", ";", "&&", "||", "|&", "|", "&")
_REDIRECT = r"(\d*|\{\w+\})(<<<|<<-?|&>>?|>>?!(?= )|>>\|?|<>|>\||[<>]&|[<>](?!\())"
_GIVES_UP = r"\s*(?:\{[^}]{0,200}?)?\b(?:exit|return|continue|break|die|fail|fatal|abort)\b"
_ASSIGNMENT = r"([A-Za-z_]\w*)(\[[^\]\s$`]*\]|\[\$\{?\w+\}?\])?(\+?)="


def parse(text: str, depth: int = 0) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise LimitError
    return Reader(text, depth).commands("")


class Reader(WordReader):
    def __init__(self, text: str, depth: int) -> None:
        super().__init__(text, depth)
        self._heredocs: list[tuple[Redirect, str]] = []
        # Compiling a pattern costs more than reading a line.
        self._may_assign, self._may_redirect = "=" in text, "<" in text or ">" in text

    def commands(self, closer: str) -> Node:
        self.descend()
        outer_heredocs, self._heredocs = self._heredocs, []
        outline = Outline()
        while True:
            self.take_match(_BLANKS)
            if self.peek() == closer and not outline.unclosed:
                break
            if not self.peek():
                raise UnreadableError
            self._step(outline)
        self.at += len(closer)
        self.depth -= 1
        self._heredocs = outer_heredocs + self._heredocs
        return outline.tree()

    def _step(self, outline: Outline) -> None:
        bare = _BARE_WORD.match(self.text, self.at)
        if self._newline():
            if outline.after_command:
                outline.add(";")
        elif not self.text.startswith("&>", self.at) and (operator := next(filter(self.take, _OPERATORS), None)):
            self._operator(outline, operator)
        elif bare and self._keyword(outline, bare[0]):
            pass
        elif arithmetic := self.arithmetic():
            self._test(outline, [arithmetic])
        elif self.peek() == "(" and self.take_match(r"\(\)[ \t]*(?=\{)"):  # zsh's function with no name runs at once
            pass
        elif self.take("("):
            self._open(outline, "(")
        elif self.take(")"):
            self._close(outline, ")")
        else:
            self._simple(outline)

    def _operator(self, outline: Outline, operator: str) -> None:
        if operator in (";;", ";&", ";;&"):
            if outline.unclosed[-1:] != ["case"]:
                raise UnreadableError
            if outline.after_command:
                outline.add(";")
            self._case_pattern(outline)
        else:
            if operator == "&":
                self.take_match(r"[!|]|[ \t]*;(?!;)")  # zsh's `&!` and `&|` disown, and it takes `&;`
            elif outline.after_command and outline.lifted and operator in ("&&", "||"):
                goes_on = operator == "||" and not re.compile(_GIVES_UP).match(self.text, self.at)
                outline.lifted[-1].joiner = ";" if goes_on else operator
            outline.add("|" if operator == "|&" else operator)

    def _open(self, outline: Outline, *tokens: str) -> None:
        self.descend()
        outline.unclosed.append(tokens[0])
        outline.add(*tokens)

    def _close(self, outline: Outline, token: str) -> None:
        if not outline.unclosed:
            raise UnreadableError
        opener = outline.unclosed.pop()
        if (opener == "case") != (token == "esac"):
            raise UnreadableError
        if token != ")":
            outline.end_list()
        self.depth -= 1
        outline.add({"for {": "done", "case": "fi"}.get(opener, token), ends_command=True)
        holder, start, end = Simple(), self.at, self.at
        while self.take_match(_BLANKS) and self._redirect(holder):
            end = self.at
        if holder.redirects:
            holder.text = f"{token} {self.text[start:end].strip()}"
            outline.tokens.append(">" + outline.name(holder))

    def _keyword(self, outline: Outline, keyword: str) -> bool:
        if keyword == "time":
            # With any other option it is the program of that name.
            return bool(self.take_match(r"time(?:[ \t]+-p)?(?:[ \t]+--)?[ \t]++(?![-\n;]|\Z)"))
        if keyword == "repeat" and self.take_match(r"repeat[ \t]+[\w$]+[ \t]*;?[ \t]*(?=do\b)"):  # zsh
            self._open(outline, "while", outline.name(Simple([[Text(":", False)]])), ";")
            return True
        if keyword == "repeat":
            return bool(self.take_match(r"repeat[ \t]+\d+[ \t]++(?![\n;]|\Z)"))
        if keyword == "always" and outline.tokens[-1:] == ["}"]:  # zsh
            outline.add(";")
            return self.take("always")
        if keyword == "end" and outline.unclosed[-1:] == ["foreach"]:
            self.take("end")
            self._close(outline, "done")
            return True
        if keyword == "foreach" and self.take_match(r"foreach(?=[ \t]+\w+[ \t]*\()"):
            self._loop_header(outline, "foreach")
            return True
        if keyword == "coproc":
            return bool(self.take_match(r"coproc(?:[ \t]+\w+(?=[ \t]+[{(]))?"))
        if keyword not in _KEYWORDS and keyword not in ("!", "for", "select", "case", "function", "[["):
            return False
        self.at += len(keyword)
        if keyword in _OPENERS:
            self._open(outline, keyword)
        elif keyword in _CLOSERS:
            self._close(outline, keyword)
        elif keyword in _KEYWORDS:
            outline.end_list()
            outline.add(keyword)
        elif keyword in ("for", "select"):
            self._loop_header(outline)
        elif keyword == "case":
            subject = Simple([[Text(":", False)], self._required_word()])
            self._skip_lines()
            if not self.take_match("in" + _END):
                raise UnreadableError
            self._open(outline, "if", outline.name(subject), ";", "then", NOTHING, ";")
            outline.unclosed[-1] = "case"
            self._case_pattern(outline)
        elif keyword == "function":
            name = self._closed(r"[ \t]+([^\s(){}]+)(?:[ \t]*\([ \t]*\))?")
            outline.add(outline.name(Simple(text=name)), "()")
        elif keyword == "[[":
            self._test(outline, self._words_before(r"\]\]" + _END, skipping="&|()<>"))
        return True

    def _test(self, outline: Outline, words: list[Word]) -> None:
        """`[[ ]]` and `(( ))` run only their substitutions, like the arguments of `:`."""
        self._open(outline, "{", outline.name(Simple([[Text(":", False)], *words])), ";")
        self._close(outline, "}")

    def _loop_header(self, outline: Outline, opener: str = "for") -> None:
        self.take_match(_BLANKS)
        if arithmetic := self.arithmetic():
            header = Simple([arithmetic])
        else:
            header = Simple([[Parameter("@", True)]], self._closed(r"(\w+)(?:[ \t]+(?!in\b|do\b)\w+)*"))
            self._skip_lines()
            if self.take_match("in" + _END):
                header.words = self._words_before(r"(?=[;\n])")
            elif self.take("("):  # zsh
                header.words = self._words_before(r"\)")
        self.take_match(r"[ \t]*;")
        self._open(outline, "for", "v", "in", outline.name(header), ";")
        self._skip_lines()
        if self.take_match(r"\{" + _END):  # bash takes braces for `do` and `done`
            outline.unclosed[-1] = "for {"
            outline.add("do")
        elif not re.compile("do" + _END).match(self.text, self.at):  # zsh's forms with no `do`
            outline.unclosed[-1] = opener
            outline.add("do")
            if opener == "for":
                self._simple(outline)
                self._close(outline, "done")

    def _case_pattern(self, outline: Outline) -> None:
        self._skip_lines()
        if not re.compile("esac" + _END).match(self.text, self.at):
            self.take("(")
            patterns = Simple([[Text(":", False)], *self._words_before(r"\)", skipping="|")])
            outline.add("elif", outline.name(patterns), ";", "then", NOTHING, ";")

    def _words_before(self, end: str, skipping: str = "") -> list[Word]:
        words = []
        while self.take_match(_BLANKS) and not self.take_match(end):
            if word := self.word():
                words.append(word)
            elif self.peek() and self.peek() in skipping:
                self.at += 1
            elif not self._newline():
                raise UnreadableError
        return words

    def _required_word(self) -> Word:
        self.take_match(_BLANKS)
        word = self.word()
        if not word:
            raise UnreadableError
        return word

    def _simple(self, outline: Outline) -> None:
        command = Simple()
        start = end = self.at
        may_assign = True
        while self.take_match(_BLANKS):
            if self.peek() == "}" and command.words and self._closes_braces(outline):
                break
            if not (self._redirect(command) or (may_assign and self._assignment(command))):
                word_start = self.at
                word = self.word()
                if not word:
                    break
                if not command.words:
                    may_assign = self.text[word_start : self.at] in DECLARERS
                command.words.append(word)
            end = self.at
        command.text = self.text[start:end]
        if end == start:
            raise UnreadableError
        if len(command.words) == 1 and self.peek() == "(" and self.take_match(r"\([ \t]*\)"):
            outline.add(outline.name(command), "()")
        else:
            outline.add(outline.name(command), ends_command=True)

    def _closes_braces(self, outline: Outline) -> bool:
        """zsh needs no `;` before the `}` that ends a group. Where bash could read on, the brace is a word."""
        is_last = self.text.count("}", self.at) <= sum(each in ("{", "for {") for each in outline.unclosed)
        return outline.unclosed[-1:] in (["{"], ["for {"]) and is_last and bool(_BARE_WORD.match(self.text, self.at))

    def _assignment(self, command: Simple) -> bool:
        found = self._may_assign and self.take_match(_ASSIGNMENT)
        if not found:
            return False
        name, index, plus = found.groups("")
        is_array = self.take("(")
        values = self._words_before(r"\)") if is_array else [self.word()]
        if index:
            values = [[Opaque(value)] for value in values]
        command.assignments.append(Assignment(name, values, is_array, bool(plus)))
        return True

    def _redirect(self, command: Simple) -> bool:
        found = self._may_redirect and self.take_match(_REDIRECT)
        if not found:
            return False
        redirect = Redirect(found[1], found[2], self._required_word())
        if redirect.operator in ("<<", "<<-"):
            self._heredocs.append((redirect, self.text[found.end() : self.at].strip()))
            redirect.target = []
        command.redirects.append(redirect)
        return True

    def _skip_lines(self) -> None:
        while self.take_match(_BLANKS) and self._newline():
            pass

    def _newline(self) -> bool:
        if not self.take("\n"):
            return False
        waiting, self._heredocs = self._heredocs, []
        for redirect, delimiter in waiting:
            self._heredoc(redirect, delimiter)
        return True

    def _heredoc(self, redirect: Redirect, written_delimiter: str) -> None:
        delimiter = re.sub(r"""\\(.)|'([^']*)'|"([^"]*)["]""", r"\1\2\3", written_delimiter)
        is_literal = delimiter != written_delimiter
        lines = []
        while self.peek():
            start = self.at
            line = self._closed(r"(.*)\n?") if is_literal else self._continued_line()
            line = line.lstrip("\t") if redirect.operator == "<<-" else line
            if line == delimiter:
                break
            if self.depth > 1 and line.startswith(delimiter + ")"):  # bash lets `EOF)` end a substitution too
                self.at = self.text.index(delimiter, start) + len(delimiter)
                break
            lines.append(line + "\n")
        body = "".join(lines)
        redirect.target = [Text(body, True)] if is_literal else Reader(body, self.depth).heredoc_body()

    def _continued_line(self) -> str:
        return self._closed(r"(?s)((?:[^\\\n]+|\\.?)*+)\n?").replace("\\\n", "")
