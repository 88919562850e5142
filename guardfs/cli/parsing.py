"""What the subcommands' parsers share."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from guardfs import __version__
from guardfs.base import places
from guardfs.base.errors import UsageError
from guardfs.base.language import tr, translated
from guardfs.base.text import printable

Handler = Callable[[argparse.Namespace], int | None]

vars(argparse)["_"] = translated  # in place of gettext, for which Python ships no Chinese
_Unmeasured = partial(argparse.HelpFormatter, width=80)


class Parser(argparse.ArgumentParser):
    usage_status = 2

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        # argparse checks each argument with a formatter, which imports shutil to measure the terminal.
        self.formatter_class, usual = _Unmeasured, self.formatter_class
        try:
            return super().add_argument(*names, **settings)
        finally:
            self.formatter_class = usual

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(self.usage_status, f"{self.prog}: {printable(message)}\n")


class Subcommands:
    def __init__(self, top: Parser) -> None:
        self._top = top
        self._parsers = top.add_subparsers(title=tr("commands"), prog=top.prog, metavar="COMMAND", required=True)

    def add(self, name: str, handler: Handler, summary: str, usage_status: int = 2) -> Parser:
        """Adds a subcommand. `handler` takes the parsed options, and returns an exit status or None for success."""
        parser = self._parsers.add_parser(name, help=summary, description=summary, add_help=False, allow_abbrev=False)
        _add_help(parser)
        parser.set_defaults(handler=handler)
        parser.usage_status = usage_status
        if sys.argv[1:2] == [name]:
            self._top.usage_status = usage_status  # argparse reports unknown options from the top parser
        return parser


def _add_help(parser: Parser) -> None:
    parser.add_argument("-h", "--help", action="help", help=tr("show this help and exit"))


def top_parser() -> tuple[Parser, Subcommands]:
    parser = Parser(
        prog="guardfs",
        description=tr(
            "Let a coding agent work freely in its workspace, and pause every other write until you answer."
        ),
        add_help=False,
    )
    _add_help(parser)
    parser.add_argument("--version", action="version", version=f"guardfs {__version__}", help=tr("show the version"))
    return parser, Subcommands(parser)


def require_outside_sandbox() -> None:
    if places.ASK_SOCKET_VARIABLE in os.environ:
        raise UsageError(tr("This is not possible from inside a guard. Run it in another terminal."))


def real_name(path: str) -> str:
    """A path as it was typed, with links followed in all but its last name."""
    folder, name = os.path.split(os.path.abspath(os.path.expanduser(path)))
    return os.path.join(os.path.realpath(folder), name)


def confirmed(question: str = "") -> bool:
    try:
        return input(question or tr("Take these back? [y/N] ")).strip().lower() in ("y", "yes", "是")
    except EOFError:
        print()
        return False
