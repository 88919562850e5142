"""Reads one word: its quotes, parameters and substitutions."""

import re

from guardfs.commands.shell.syntax import (
    MAX_NESTING,
    LimitError,
    Node,
    Opaque,
    Parameter,
    Substitution,
    Text,
    UnreadableError,
    Word,
)
from guardfs.commands.shell.values import unescaped

_WORD_ENDS = " \t\n;&|()<>"
_PLAIN = re.compile(r"[^ \t\n;&|()<>\\'\"$`{}]+")
# zsh's choices and qualifiers in a wildcard, as in `*.(js|ts)` and `*.log(.om[1])`. None of these runs code.
_ZSH_GROUP = r"\((?!e\W|\+)[\w|.,/@*^#:+\[\]-]+\)"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]"
_BRACED = r"(?:([#!]?)([A-Za-z_]\w*|\d+|[@*#?$!-])(?:\[([\w@*]*)\])?(:?[-=?+]|##?|%%?|//?)?)?"


def _may_be_wildcard(parts: Word) -> bool:
    return any(not isinstance(part, Text) or not set(part.value).isdisjoint("*?./") for part in parts)


class WordReader:
    def __init__(self, text: str, depth: int) -> None:
        self.text = text
        self.at = 0
        self.depth = depth
        self._not_arithmetic: set[int] = set()

    def commands(self, closer: str) -> Node:
        """Read commands up to `closer`, or to the end of the text."""
        raise NotImplementedError

    def peek(self) -> str:
        return self.text[self.at : self.at + 1]

    def take(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.at)
        self.at += len(expected) if found else 0
        return found

    def take_match(self, pattern: str) -> re.Match[str] | None:
        found = re.compile(pattern).match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise LimitError

    def word(self) -> Word:
        """Reads one word. It is empty where none starts."""
        parts: Word = []
        while character := self.peek():
            if character in "<>" and self.take(character + "("):
                parts.append(Substitution(self.commands(")"), True, character))
            elif character == "(" and parts and self.text[self.at - 1] in "?*+@!":
                self.at += 1
                parts += [Text("(", False), *self.until(")", opener="("), Text(")", False)]
            elif character == "=" and not parts and self.take("=("):  # zsh's substitution through a file
                parts.append(Substitution(self.commands(")"), True, "<"))
            elif character == "(" and _may_be_wildcard(parts) and (group := self.take_match(_ZSH_GROUP)):
                parts.append(Text(group[0], False))
            elif character in _WORD_ENDS:
                break
            else:
                self._piece(parts, quoted=False)
        return parts

    def until(self, closer: str, opener: str = "", quoted: bool = False) -> Word:
        """The parts before the matching `closer`, which is consumed."""
        self.descend()
        parts: Word = []
        unclosed = 0
        while (character := self.peek()) != closer or unclosed:
            if not character:
                raise UnreadableError
            unclosed += (character == opener) - (character == closer)
            self._piece(parts, quoted)
        self.at += len(closer)
        self.depth -= 1
        return parts

    def heredoc_body(self) -> Word:
        """The whole text, as the body of a heredoc whose delimiter has no quotes."""
        parts: Word = []
        while self.peek():
            if plain := self.take_match(r'(?:[^\\$`]|\\")+'):
                parts.append(Text(plain[0], True))
            else:
                self._piece(parts, quoted=True)
        return parts

    def arithmetic(self) -> Word | None:
        """Read `((...))`. None, with nothing consumed, where the brackets turn out to open two subshells."""
        start, depth = self.at, self.depth
        if start in self._not_arithmetic or not self.take("(("):
            return None
        try:
            inside = self.until(")", opener="(")
            if self.take(")"):
                return [Opaque(inside)]
        except LimitError:
            raise
        except UnreadableError:
            pass
        self._not_arithmetic.add(start)  # Trying again at each level would take exponential time.
        self.at, self.depth = start, depth
        return None

    def _piece(self, parts: Word, quoted: bool) -> None:
        if plain := _PLAIN.match(self.text, self.at):
            self.at = plain.end()
            parts.append(Text(plain[0], quoted))
            return
        character = self.peek()
        self.at += 1
        if character == "\\":
            escaped = self.peek()
            self.at += len(escaped)
            if escaped != "\n":
                stays = not escaped or (quoted and escaped not in '$`"\\')
                parts.append(Text("\\" + escaped if stays else escaped, True))
        elif character == "$":
            parts += self._dollar(quoted)
        elif character == "`":
            parts.append(self._backticks(quoted))
        elif character == '"':
            parts += self.until('"', quoted=True) or [Text("", True)]
        elif character == "'" and not quoted:
            parts.append(Text(self._closed(r"([^']*)'"), True))
        else:
            parts.append(Text(character, quoted))

    def _closed(self, pattern: str) -> str:
        found = self.take_match(pattern)
        if not found:
            raise UnreadableError
        return found[1]

    def _backticks(self, quoted: bool) -> Substitution:
        escapes = r'\\([$`\\"])' if quoted else r"\\([$`\\])"
        body = re.sub(escapes, r"\1", self._closed(r"(?s)((?:[^`\\]|\\.)*+)`"))
        return Substitution(type(self)(body, self.depth).commands(""), quoted)

    def _dollar(self, quoted: bool) -> Word:
        if arithmetic := self.arithmetic():
            return arithmetic
        if self.take("("):
            return [Substitution(self.commands(")"), quoted)]
        if self.take("{"):
            return [self._braced(quoted)]
        if not quoted and self.take("'"):
            return [Text(unescaped(self._closed(r"(?s)((?:[^'\\]|\\.)*+)'")).partition("\0")[0], True)]
        if not quoted and self.peek() == '"':
            return []
        name = self.take_match(_NAME)
        return [Parameter(name[0], quoted) if name else Text("$", quoted)]

    def _braced(self, quoted: bool) -> Parameter | Opaque:
        head = self.take_match(_BRACED)
        prefix, name, index, operator = head.groups("") if head else ("",) * 4
        # Single quotes do quote in a pattern, even between double quotes.
        rest = self.until("}", quoted=quoted and operator[:1] not in ("#", "%", "/"))
        if prefix or not name or (rest and not operator):
            return Opaque(rest)
        return Parameter(name, quoted, index, operator, rest)
