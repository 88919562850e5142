"""`guardfs web` and `daemon`, which bring questions to a browser and to the desktop."""

import argparse

from guardfs.base.language import tr
from guardfs.cli.parsing import Subcommands, require_outside_sandbox


def register(commands: Subcommands) -> None:
    parser = commands.add("web", web, tr("open a local page with the questions, runs and grants"))
    parser.add_argument("--port", type=int, default=0, metavar="N", help=tr("the port (default: any free one)"))
    parser.add_argument("--no-open", action="store_true", help=tr("only print the address"))
    commands.add("daemon", daemon, tr("show questions as desktop notifications, and watch between runs"))


def web(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    from guardfs.frontends.web.server import serve

    serve(options.port, not options.no_open)


def daemon(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    from guardfs.service.daemon import serve_daemon

    serve_daemon()
