"""`guardfs daemon`."""

import argparse

from guardfs.base.language import tr
from guardfs.cli.parsing import Subcommands, require_outside_sandbox


def register(commands: Subcommands) -> None:
    commands.add("daemon", daemon, tr("show questions as desktop notifications, and watch between runs"))


def daemon(options: argparse.Namespace) -> int:
    require_outside_sandbox()
    from guardfs.service.daemon import serve_daemon

    serve_daemon()
    return 0
