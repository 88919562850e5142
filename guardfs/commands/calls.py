"""What following a line yields: programs as they would start, and the files that they name."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from guardfs.base.terms import Operation


class Call(NamedTuple):
    """`text` is the command as it was written. A `remote` one runs on another machine or in a container."""

    argv: Sequence[str]
    cwd: str
    text: str = ""
    stdin: str = ""
    remote: bool = False
    interpreter: str = ""  # at the gate, the `python` of `python -m pip`
    variables: Mapping[str, str] = {}  # those that move its target, where they are not simply inherited
    after_failure: bool = False  # It runs in `cwd` only if an earlier `mktemp` or `cd` fails.


class Target(NamedTuple):
    path: str
    operation: Operation = Operation.WRITE
    beneath: bool = False  # The operation covers all that the folder holds.
    names: tuple[str, ...] = ()  # If it is a folder, these are made inside it instead.
    follows: bool = True  # A symlink of that name is followed, not replaced.
    in_home: bool = False  # The path starts at the home, not at the current folder.
