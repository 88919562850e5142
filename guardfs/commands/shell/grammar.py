"""Gives an outline its structure, with bashlex."""

from collections.abc import Iterator
from typing import Any

from guardfs.commands.shell import bashlex_parser
from guardfs.commands.shell.syntax import (
    NOTHING,
    Block,
    Branches,
    Function,
    Loop,
    Node,
    Pipeline,
    Redirected,
    Simple,
    Subshell,
    UnreadableError,
)


def build(tokens: list[str], lifted: list[Simple]) -> Node:
    try:
        trees = bashlex_parser.parse(" ".join(tokens))
    except Exception as error:  # It raises several kinds, its own faults among them.
        raise UnreadableError from error
    converter = _Converter(lifted)
    tree = Block([converter.node(each) for each in trees])
    if converter.unused:
        raise UnreadableError
    return tree


class _Converter:
    """Turns bashlex's nodes into guardfs's. A reading that drops a lifted command, or invents one, is refused."""

    def __init__(self, lifted: list[Simple]) -> None:
        self.unused = {f"c{number}": command for number, command in enumerate(lifted)}

    def node(self, node: Any) -> Node:
        if node.kind == "command" and len(node.parts) == 1 and node.parts[0].kind == "word":
            return Block([]) if node.parts[0].word == NOTHING else self._take(node.parts[0].word)
        if node.kind == "function":
            return Function(self._take(node.name.word).text, self.node(node.body))
        if node.kind == "for":
            return Loop(self._take(node.parts[3].word), self.node(node.parts[-2]))
        if node.kind == "if":
            return self._branches(node.parts)
        if node.kind == "list":
            return self._list(node.parts)
        if node.kind not in ("pipeline", "compound", "while", "until"):
            raise UnreadableError
        parts = node.list if node.kind == "compound" else node.parts
        items = [self.node(part) for part in parts if part.kind not in ("reservedword", "pipe")]
        body: Node = Pipeline(items) if node.kind == "pipeline" else Block(items)
        if getattr(parts[0], "word", "") == "(":
            body = Subshell(body)
        for redirect in getattr(node, "redirects", ()):
            body = Redirected(body, self._take(redirect.output.word))
        return body

    def _take(self, name: str) -> Simple:
        if name not in self.unused:
            raise UnreadableError
        return self.unused.pop(name)

    def _list(self, parts: list[Any]) -> Node:
        """`&` sends the whole `&&` or `||` chain before it to the background."""
        items: list[Node] = []
        chain_start = 0
        for part in parts:
            if part.kind != "operator":
                items.append(self.node(part))
            elif part.op not in ("&&", "||"):
                if part.op == "&":
                    items[chain_start:] = [Subshell(Block(items[chain_start:]))]
                chain_start = len(items)
        return Block(items)

    def _branches(self, parts: list[Any]) -> Node:
        branches: list[list[Node]] = []
        for part in _flattened(parts):
            if part.kind != "reservedword":
                branches[-1].append(self.node(part))
            elif part.word in ("if", "elif", "else"):
                branches.append([])
        return Branches([Block(branch) for branch in branches])


def _flattened(parts: list[Any]) -> Iterator[Any]:
    """bashlex puts all that follows an `elif` branch into the `word` of a reserved word."""
    pending = parts[::-1]
    while pending:
        part = pending.pop()
        if isinstance(getattr(part, "word", None), list):
            pending += part.word[::-1]
        else:
            yield part
