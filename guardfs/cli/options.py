"""Options that several subcommands take."""

import argparse
import math

from guardfs.base.language import tr
from guardfs.base.terms import NetworkMode, PromptMode
from guardfs.cli.parsing import Parser


def add_policy_options(parser: Parser, workspace_help: str) -> None:
    parser.add_argument("-w", "--workspace", action="append", default=[], metavar="DIR", help=workspace_help)
    parser.add_argument("--policy", metavar="FILE", help=tr("a policy file that outranks your own"))


def add_sandbox_options(parser: Parser) -> None:
    for flag, summary in (
        ("--allow", tr("one more folder to write freely")),
        ("--read-only", tr("a folder to read at full speed, where writes fail with no question")),
        ("--guard", tr("one more folder in which writes ask, as they do in your home")),
    ):
        parser.add_argument(flag, action="append", default=[], metavar="DIR", help=summary)
    parser.add_argument(
        "--workspace-mode",
        choices=("native", "overlay"),
        default="native",
        help=tr("native is fast; overlay is slower, and proof against a race"),
    )


def add_network_options(parser: Parser) -> None:
    modes = [mode.value for mode in NetworkMode]
    parser.add_argument("--network", choices=modes, help=tr("open lets all through; ask pauses at a new host"))
    allowing = tr("a host that needs no question: a name, *.name, an address or localhost:PORT")
    parser.add_argument("--allow-host", action="append", default=[], type=_host, metavar="HOST[:PORT]", help=allowing)


def _host(text: str) -> str:
    from guardfs.base.hosts import parse_pattern

    try:
        parse_pattern(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def add_prompt_options(parser: Parser) -> None:
    parser.add_argument(
        "--prompt",
        choices=[mode.value for mode in PromptMode],
        default="auto",
        help=tr("auto asks here and on the socket; socket asks only there; none denies"),
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=300.0,
        metavar="SECONDS",
        help=tr("deny after this long, or `never` (default: 300)"),
    )


def _seconds(text: str) -> float:
    if text == "never":
        return math.inf
    try:
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(tr("{text} is not a number of seconds", text=repr(text)))
