"""A line's keywords and joiners, with a name in the place of each simple command."""

from guardfs.commands.shell.syntax import MAX_COMMANDS, NOTHING, Block, LimitError, Node, Pipeline, Simple


class Outline:
    def __init__(self) -> None:
        self.tokens: list[str] = []
        self.lifted: list[Simple] = []
        self.unclosed: list[str] = []
        self.after_command = False

    def add(self, *tokens: str, ends_command: bool = False) -> None:
        self.tokens += tokens
        self.after_command = ends_command

    def end_list(self) -> None:
        """Call this before a keyword that ends a list of commands. zsh allows an empty list, and bashlex does not."""
        if self.tokens[-1:] in (["{"], ["then"], ["else"], ["do"]):
            self.add(NOTHING, ";")
        elif self.after_command:
            self.add(";")

    def name(self, command: Simple) -> str:
        self.lifted.append(command)
        if len(self.lifted) > MAX_COMMANDS:
            raise LimitError
        return f"c{len(self.lifted) - 1}"

    def tree(self) -> Node:
        if not self.tokens:
            return Block([])
        if flat := self._flat_tree():
            return flat
        from guardfs.commands.shell import grammar

        return grammar.build(self.tokens, self.lifted)

    def _flat_tree(self) -> Node | None:
        """Most lines are commands with one joiner between each two. Those need not wait for a parser to load."""
        tokens = self.tokens[:-1] if self.tokens[-1:] == [";"] and self.lifted else self.tokens
        joiners = tokens[1::2]
        names = [f"c{number}" for number in range(len(joiners) + 1)]
        if tokens[::2] != names or not {"|", "&&", "||", ";"}.issuperset(joiners):
            return None
        groups: list[list[Node]] = []
        for joiner, command in zip([";", *joiners], self.lifted, strict=True):
            if joiner != "|":
                groups.append([])
            groups[-1].append(command)
        return Block([Pipeline(group) if len(group) > 1 else group[0] for group in groups])
