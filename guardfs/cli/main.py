"""Finds the subcommand's module, imports that one alone, and turns failures into messages."""

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from guardfs.base.errors import GuardfsError
from guardfs.compat.code_cache import use_code_cache

if TYPE_CHECKING:
    from argparse import ArgumentParser

# Each module has `register(commands: Subcommands)`, which adds these subcommands.
MODULES = {
    "run": ("run", "acp"),
    "mount": ("mount",),
    "questions": ("prompt", "pending", "approve", "deny"),
    "grants": ("grants", "grant", "revoke"),
    "guards": ("share", "status", "on", "off", "lang"),
    "check": ("check",),
    "explain": ("explain",),
    "trust": ("trust",),
    "review": ("review",),
    "log": ("log",),
    "undo": ("diff", "undo"),
    "checkpoints": ("checkpoints", "rewind"),
    "drafts": ("accept", "discard"),
    "hook": ("hook",),
    "mcp": ("mcp",),
    "approvers": ("web", "daemon"),
    "install": ("install", "uninstall", "doctor"),
}
_MUST_START_FAST = ("run", "acp", "hook")
_FAILURE_STATUS = {"run": 125, "acp": 125, "check": 2, "hook": 2}


def build_parser(subcommand: str | None = None) -> "ArgumentParser":
    """The parser for one subcommand, or for all of them."""
    from guardfs.cli.parsing import top_parser

    parser, commands = top_parser()
    for module in [module for module, names in MODULES.items() if subcommand in names] or MODULES:
        import_module(f"guardfs.cli.{module}").register(commands)
    return parser


def _dispatch(subcommand: str, arguments: list[str]) -> int:
    if subcommand == "hook" and len(arguments) == 2 and not arguments[1].startswith("-"):
        # An agent calls this before each of its tools, and argparse would be a good part of the cost.
        return int(import_module("guardfs.cli.hook").answer(arguments[1]))
    options = build_parser(subcommand).parse_args(arguments)
    return options.handler(options) or 0


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    subcommand = arguments[0] if arguments else ""
    if argv is None and subcommand in _MUST_START_FAST:
        # Garbage collection during the imports and the interpreter's shutdown would take a fifth of a short run.
        gc.disable()
        use_code_cache()
        os._exit(main(arguments))
    try:
        status = _dispatch(subcommand, arguments)
        if sys.stdout is not None:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except GuardfsError as error:
        return _fail(subcommand, str(error))
    except OSError as error:
        return _fail(subcommand, explained(error))
    except UnicodeEncodeError as error:
        return _fail(subcommand, f"This locale cannot spell {error.object!a:.200}. Use a UTF-8 one, or PYTHONUTF8=1.")
    return status


def explained(error: OSError) -> str:
    import errno

    from guardfs.base.language import tr

    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return tr("The disk is full ({cause}). Free some space, and try again.", cause=error.filename or error.strerror)
    if error.filename is not None:
        return tr(
            "Cannot use {path}: {cause}. Check its name and permissions.", path=error.filename, cause=error.strerror
        )
    if isinstance(error, FileNotFoundError) and not os.stat(".").st_nlink:
        return tr("The current folder has been removed. Change to another.")
    return str(error)


def _fail(subcommand: str, message: str) -> int:
    from guardfs.base.text import printable_lines

    print(f"guardfs: {printable_lines(message)}", file=sys.stderr, flush=True)
    return _FAILURE_STATUS.get(subcommand, 1)
