"""`guardfs doctor`."""

import argparse
import os

from guardfs.base import places
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.text import printable
from guardfs.cli.parsing import Subcommands


def register(commands: Subcommands) -> None:
    commands.add("doctor", doctor, tr("try what guardfs needs from this machine, and say how to mend it"))


def doctor(options: argparse.Namespace) -> int:
    from guardfs.doctor.checks import checks
    from guardfs.hooks.installer import installed_lines
    from guardfs.service.units import installed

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
    for line in (*installed_lines(), *installed()):
        print(printable(line))
    return 0 if healthy else 1
