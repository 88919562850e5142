"""Writes completions for bash, zsh and fish, made from guardfs's own parser: completions.py SHARE_FOLDER"""

import argparse
import os
import sys
from pathlib import Path

import shtab

from guardfs.cli.main import build_parser
from guardfs.core.policy.loading import profile_names

FILES = {
    "bash": "bash-completion/completions/guardfs",
    "zsh": "zsh/site-functions/_guardfs",
    "fish": "fish/vendor_completions.d/guardfs.fish",
}
_PROGRAMS = {"bash": "_guardfs_programs", "zsh": "_normal", "fish": "(__fish_complete_command)"}
_PREAMBLES = {"bash": '_guardfs_programs() { compgen -c -- "$1"; }'}
_BY_PLACEHOLDER = {
    **dict.fromkeys(("DIR", "SOURCE", "MOUNTPOINT"), shtab.DIRECTORY),
    **dict.fromkeys(("FILE", "PATH"), shtab.FILE),
    "COMMAND": _PROGRAMS,
}


def mark_arguments(parser: argparse.ArgumentParser) -> None:
    """An argument's placeholder in the help says what completes it."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                mark_arguments(subparser)
        elif action.dest == "profile":
            action.choices = profile_names()
        elif action.nargs != 0 and (completer := _BY_PLACEHOLDER.get(action.metavar or action.dest.upper())):
            action.complete = completer


def main(share: Path) -> None:
    os.environ["GUARDFS_LANG"] = "en"  # not the language of whoever builds the package
    parser = build_parser()
    mark_arguments(parser)
    for shell, name in FILES.items():
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_text(shtab.complete(parser, shell, preamble=_PREAMBLES.get(shell, "")), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
