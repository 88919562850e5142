"""`guardfs install` and `uninstall`."""

import argparse
import os

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.cli.parsing import Subcommands, require_outside_sandbox
from guardfs.hooks.dialects import AGENTS

TARGETS = (*AGENTS, "service", "phone")


def register(commands: Subcommands) -> None:
    adding = commands.add("install", install, tr("add guardfs's hook to an agent, or set up the service"))
    removing = commands.add("uninstall", uninstall, tr("remove what `guardfs install` added, and keep your data"))
    for parser in (adding, removing):
        parser.add_argument("target", metavar="TARGET", choices=TARGETS, help=", ".join(TARGETS))
    adding.add_argument("--mcp", action="store_true", help=tr("also add the MCP server, `guardfs mcp`"))
    adding.add_argument("--server", metavar="URL", help=tr("for the phone: an ntfy server (default: ntfy.sh)"))
    waiting = tr("for the phone: how long a question waits before it is sent (default: 10)")
    adding.add_argument("--delay", type=int, metavar="SECONDS", help=waiting)


def install(options: argparse.Namespace) -> int:
    require_outside_sandbox()
    if options.target == "phone":
        from guardfs.frontends.phone import setup

        setup.install(options.server, os.environ.get("NTFY_TOKEN", ""), options.delay)
        return 0
    if options.target == "service":
        from guardfs.service import units

        if options.mcp:
            raise UsageError(tr("guardfs cannot add an MCP server to {agent}. Leave out --mcp.", agent=options.target))
        return _show(units.install())

    from guardfs.hooks import installer

    return _show(installer.install(options.target, options.mcp))


def uninstall(options: argparse.Namespace) -> int:
    require_outside_sandbox()
    if options.target == "phone":
        from guardfs.frontends.phone import settings

        settings.remove()
        return _show([tr("No more questions go to the phone.")])
    if options.target == "service":
        from guardfs.service import units

        return _show(units.uninstall())

    from guardfs.hooks import installer

    return _show(installer.uninstall(options.target))


def _show(lines: list[str]) -> int:
    print("\n".join(map(printable, lines)))
    return 0
