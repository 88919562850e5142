"""The tree that a line is read into. Plain classes, because they cost a hook nothing to import."""

MAX_CHARACTERS = 131_072  # Linux passes no longer argument to `sh -c`.
MAX_NESTING = 40
MAX_COMMANDS = 5_000
MAX_VARIABLES = 1_000
NOTHING = ":"  # fills a place in an outline where the grammar needs a command and the line has none


class UnreadableError(Exception):
    """The text is not shell that guardfs can follow."""


class LimitError(UnreadableError):
    """The text is past a stated limit."""


class Text:
    def __init__(self, value: str, quoted: bool) -> None:
        self.value, self.quoted = value, quoted


class Parameter:
    """`$name`, or `${name[index]<operator><argument>}`."""

    def __init__(self, name: str, quoted: bool, index: str = "", operator: str = "", argument: "Word | None" = None):
        self.name, self.quoted, self.index, self.operator, self.argument = name, quoted, index, operator, argument or []


class Substitution:
    """`$(body)` or backticks; with a `direction`, `<(body)` or `>(body)`."""

    def __init__(self, body: "Node", quoted: bool, direction: str = "") -> None:
        self.body, self.quoted, self.direction = body, quoted, direction


class Opaque:
    """Arithmetic and the like: its value is not worked out, but the substitutions inside it run."""

    def __init__(self, inside: "Word") -> None:
        self.inside = inside


Word = list[Text | Parameter | Substitution | Opaque]


class Assignment:
    def __init__(self, name: str, values: list[Word], is_array: bool = False, appends: bool = False) -> None:
        self.name, self.values, self.is_array, self.appends = name, values, is_array, appends


class Redirect:
    """For a heredoc, `target` is its body."""

    def __init__(self, descriptor: str, operator: str, target: Word) -> None:
        self.descriptor, self.operator, self.target = descriptor, operator, target


class Simple:
    def __init__(self, words: list[Word] | None = None, text: str = "") -> None:
        self.assignments: list[Assignment] = []
        self.words = words or []
        self.redirects: list[Redirect] = []
        self.text = text
        self.joiner = ";"  # the operator after it; `||` only where a failure goes no further


class Block:
    """Commands that may each run, in order."""

    def __init__(self, items: "list[Node]") -> None:
        self.items = items


class Branches(Block):
    """The branches of `if` and `case`. Each starts in the same folder."""


class Pipeline:
    def __init__(self, stages: "list[Node]") -> None:
        self.stages = stages


class Subshell:
    def __init__(self, body: "Node") -> None:
        self.body = body


class Loop:
    """`for`: the header's text is the variable, and its words are the values."""

    def __init__(self, header: Simple, body: "Node") -> None:
        self.header, self.body = header, body


class Function:
    def __init__(self, name: str, body: "Node") -> None:
        self.name, self.body = name, body


class Redirected:
    """A compound command, and a `Simple` that holds only its redirections."""

    def __init__(self, body: "Node", holder: Simple) -> None:
        self.body, self.holder = body, holder


Node = Simple | Block | Pipeline | Subshell | Loop | Function | Redirected
