"""`guardfs web`."""

import argparse

from guardfs.base.language import tr
from guardfs.cli.parsing import Subcommands, require_outside_sandbox


def register(commands: Subcommands) -> None:
    parser = commands.add("web", web, tr("open a local page with the questions, runs and grants"))
    parser.add_argument("--port", type=int, default=0, metavar="N", help=tr("the port (default: any free one)"))
    parser.add_argument("--no-open", action="store_true", help=tr("only print the address"))


def web(options: argparse.Namespace) -> int:
    require_outside_sandbox()
    from guardfs.frontends.web.server import serve

    serve(options.port, not options.no_open)
    return 0
