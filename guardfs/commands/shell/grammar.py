"""Gives an outline its structure: tree-sitter first, and bashlex for a tree in doubt."""

from functools import cache
from typing import TYPE_CHECKING, Any

from guardfs.commands.shell.syntax import (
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

if TYPE_CHECKING:
    import tree_sitter


def build(tokens: list[str], lifted: list[Simple]) -> Node:
    outline = " ".join(tokens)
    try:
        return read_with_tree_sitter(outline, lifted)
    except UnreadableError:
        return read_with_bashlex(outline, lifted)


@cache
def _parser() -> "tree_sitter.Parser":
    from importlib.machinery import PathFinder

    import tree_sitter

    # The package's own __init__ imports importlib.resources, which alone costs more than the rest of a hook call.
    package = PathFinder.find_spec("tree_sitter_bash")
    spec = package and PathFinder.find_spec("tree_sitter_bash._binding", package.submodule_search_locations)
    binding: Any = spec and spec.loader and spec.loader.create_module(spec)
    if spec and spec.loader and binding:
        spec.loader.exec_module(binding)
    else:
        import tree_sitter_bash as binding
    return tree_sitter.Parser(tree_sitter.Language(binding.language()))


class _Lifted:
    """Hands each lifted command back once. A reading that drops or invents one is wrong."""

    def __init__(self, commands: list[Simple]) -> None:
        self._left = {f"c{number}": command for number, command in enumerate(commands)}

    def take(self, name: str) -> Simple:
        if name not in self._left:
            raise UnreadableError
        return self._left.pop(name)

    def checked(self, tree: Node) -> Node:
        if self._left:
            raise UnreadableError
        return tree


def read_with_tree_sitter(outline: str, commands: list[Simple]) -> Node:
    root = _parser().parse(outline.encode() + b"\n").root_node
    if root.has_error:
        raise UnreadableError
    lifted = _Lifted(commands)

    def named(node: "tree_sitter.Node") -> Simple:
        return lifted.take(outline[node.start_byte : node.end_byte])

    def convert(node: "tree_sitter.Node") -> Node:
        kind = node.type
        if kind in ("command", "word", "extglob_pattern"):
            return named(node)
        children = node.named_children
        if kind == "for_statement":
            return Loop(named(children[1]), convert(children[-1]))
        if kind == "function_definition":
            body = convert(children[1])
            for redirect in children[2:]:
                body = Redirected(body, named(redirect.named_children[0]))
            return Function(named(children[0]).text, body)
        if kind == "redirected_statement" and len(children) == 2:
            return _redirect_last(convert(children[0]), named(children[1].named_children[0]))
        items: list[Node] = []
        pending = node.children[::-1]
        while pending:  # Long chains come as deep trees.
            child = pending.pop()
            if child.type == kind and kind in ("list", "pipeline"):
                pending += child.children[::-1]
            elif child.is_named:
                items.append(convert(child))
            elif child.type == "&" and items:
                items[-1] = Subshell(items[-1])
        if kind == "pipeline":
            return _pipeline(items)
        if kind in ("if_statement", "case_statement"):
            first = len(children) - sum(child.type in ("elif_clause", "else_clause", "case_item") for child in children)
            return Branches([Block(items[:first]), *items[first:]])
        if kind == "list":
            return _Chain(items)
        return Subshell(Block(items)) if kind == "subshell" else Block(items)

    return lifted.checked(convert(root))


class _Chain(Block):
    """Commands joined by `&&` and `||`."""


def _redirect_last(body: Node, holder: Simple) -> Node:
    """tree-sitter hangs a redirection on the whole chain or pipeline that it ends."""
    members = body.items if isinstance(body, _Chain) else body.stages if isinstance(body, Pipeline) else None
    if members is None:
        return Redirected(body, holder)
    members[-1] = _redirect_last(members[-1], holder)
    return body


def _pipeline(stages: list[Node]) -> Node:
    """tree-sitter can put a chain inside a pipeline, though `|` binds tighter than `&&`."""
    chain: list[list[Node]] = [[]]
    for stage in stages:
        first, *rest = stage.items if isinstance(stage, _Chain) else [stage]
        chain[-1].append(first)
        chain += [[item] for item in rest]
    items = [Pipeline(group) if len(group) > 1 else group[0] for group in chain]
    return _Chain(items) if len(items) > 1 else items[0]


def read_with_bashlex(outline: str, commands: list[Simple]) -> Node:
    import bashlex

    try:
        trees = bashlex.parse(outline)
    except Exception as error:  # It raises several kinds, its own faults among them.
        raise UnreadableError from error
    lifted = _Lifted(commands)

    def convert(node: Any) -> Node:
        if node.kind == "command":
            return lifted.take(outline[slice(*node.pos)])
        if node.kind == "function":
            return Function(lifted.take(node.name.word).text, convert(node.body))
        if node.kind == "for":
            return Loop(lifted.take(node.parts[3].word), convert(node.parts[-2]))
        children = node.list if node.kind == "compound" else node.parts
        items: list[Node] = []
        for child in children:
            if child.kind not in ("operator", "reservedword", "pipe"):
                items.append(convert(child))
            elif getattr(child, "op", "") == "&":
                items[-1] = Subshell(items[-1])
        body: Node = Pipeline(items) if node.kind == "pipeline" else Block(items)
        if getattr(children[0], "word", "") == "(":
            body = Subshell(body)
        for redirect in getattr(node, "redirects", ()):
            body = Redirected(body, lifted.take(redirect.output.word))
        return body

    return lifted.checked(Block([convert(tree) for tree in trees]))
