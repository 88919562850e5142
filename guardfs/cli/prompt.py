"""`guardfs prompt`."""

import argparse

from guardfs.base.errors import UsageError, sole_error
from guardfs.base.language import tr
from guardfs.cli.parsing import Subcommands, require_outside_sandbox


def register(commands: Subcommands) -> None:
    commands.add("prompt", prompt, tr("answer the questions of all running guards in this terminal"))


def prompt(options: argparse.Namespace) -> int:
    require_outside_sandbox()
    from contextlib import closing

    import trio

    from guardfs.frontends.terminal.attending import attend
    from guardfs.frontends.terminal.device import find_terminal

    device = find_terminal()
    if device is None:
        raise UsageError(tr("`guardfs prompt` needs a terminal. In a script, use `guardfs pending` and `approve`."))
    with closing(device), sole_error():
        return trio.run(attend, device)
