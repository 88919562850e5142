"""`guardfs install`, `uninstall` and `doctor`."""

import argparse
import os

from guardfs.base import places
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.text import printable
from guardfs.cli.parsing import Subcommands, require_outside_sandbox
from guardfs.hooks import installer
from guardfs.hooks.dialects import AGENTS
from guardfs.service import units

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
    commands.add("doctor", doctor, tr("try what guardfs needs from this machine, and say how to mend it"))


def install(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    if options.target == "phone":
        from guardfs.frontends.phone import setup

        setup.install(options.server, os.environ.get("NTFY_TOKEN", ""), options.delay)
    elif options.target == "service":
        if options.mcp:
            raise UsageError(tr("guardfs cannot add an MCP server to {agent}. Leave out --mcp.", agent=options.target))
        _show(units.install())
    else:
        _show(installer.install(options.target, options.mcp))


def uninstall(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    if options.target == "phone":
        from guardfs.frontends.phone import settings

        settings.remove()
        _show([tr("No more questions go to the phone.")])
    elif options.target == "service":
        _show(units.uninstall())
    else:
        _show(installer.uninstall(options.target))


def _show(lines: list[str]) -> None:
    for line in lines:
        print(printable(line))


def doctor(options: argparse.Namespace) -> int:
    from guardfs.doctor.checks import checks

    healthy = True
    here = os.getcwd()
    for check in checks([] if is_within(places.home(), here) else [here]):
        if check.problem is None:
            print(f"[{tr('ok')}] {check.name}")
            continue
        healthy = healthy and not check.essential
        print(f"[{tr('failed') if check.essential else tr('warning')}] {check.name}: {printable(check.problem)}")
        if check.fix:
            print(f"    {check.fix}")
    _show([*installer.installed_lines(), *units.installed()])
    return 0 if healthy else 1
