"""Options that several subcommands take."""

import argparse
import math

from guardfs.base.language import tr
from guardfs.base.terms import PromptMode
from guardfs.cli.parsing import Parser


def add_policy_options(parser: Parser, workspace_help: str) -> None:
    parser.add_argument("-w", "--workspace", action="append", default=[], metavar="DIR", help=workspace_help)
    parser.add_argument("--policy", metavar="FILE", help=tr("a policy file that outranks your own"))


def add_sandbox_options(parser: Parser) -> None:
    for flag, summary in (
        ("--allow", tr("one more folder to write freely")),
        ("--guard", tr("one more folder in which writes ask, as they do in your home")),
    ):
        parser.add_argument(flag, action="append", default=[], metavar="DIR", help=summary)
    parser.add_argument(
        "--workspace-mode",
        choices=("native", "overlay"),
        default="native",
        help=tr("native is fast; overlay enforces every rule in the workspace too"),
    )


def add_prompt_options(parser: Parser) -> None:
    parser.add_argument(
        "--prompt",
        choices=[mode.value for mode in PromptMode],
        default="auto",
        help=tr("auto asks here and on the socket; socket asks only there; none denies"),
    )
    parser.add_argument(
        "--timeout", type=_seconds, default=300.0, metavar="SECONDS", help=tr("deny after this long (default: 300)")
    )


def _seconds(text: str) -> float:
    try:
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(tr("{text} is not a number of seconds", text=repr(text)))
