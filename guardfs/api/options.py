"""Reads a `Sandbox`'s keywords as the flags of `guardfs run`, so that both have the same options and defaults."""

import math
import os
from typing import NoReturn

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.cli.parsing import Parser
from guardfs.cli.run import add_run_options, run_options
from guardfs.runtime.run.prepare import RunOptions


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def options_from(keywords: Message, label: list[str]) -> RunOptions:
    """`label` stands for the command in the log. A flag `--no-thing` is the keyword `thing=False`."""
    add_run_options(parser := _Parser())
    defaults = vars(parser.parse_args([]))
    names = {name.removeprefix("no_"): name for name in defaults if name != "command"}
    words = []
    for keyword, value in keywords.items():
        if (name := names.get(keyword)) is None:
            text = tr("There is no option {name}. Choose from: {names}.", name=keyword, names=", ".join(sorted(names)))
            raise UsageError(text)
        flag, kind = f"--{name.replace('_', '-')}", type(defaults[name])
        if isinstance(value, bool) != (kind is bool) or (isinstance(value, list) and kind is not list):
            text = tr("{name} cannot be {value}. Give what {flag} takes.", name=keyword, value=repr(value), flag=flag)
            raise UsageError(text)
        if kind is bool:
            words += [flag] if value == (name == keyword) else []
        else:
            values = value if isinstance(value, list) else ["never" if value == math.inf else value]
            words += [f"{flag}={os.path.expanduser(str(each))}" for each in values]
    return run_options(parser.parse_args(words), label)
