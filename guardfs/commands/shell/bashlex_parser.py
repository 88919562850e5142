"""Imports bashlex with its parsing tables taken from a cache.

bashlex computes those tables at every import, which costs several times as much as the rest of a hook call.
It has no option to keep them, so its table class is replaced before its parser is built.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from guardfs.base.storage import cached


def _import_bashlex() -> Any:
    if "bashlex" in sys.modules or not (spec := find_spec("bashlex")) or not spec.loader:
        return import_module("bashlex")
    # The package's __init__ builds the parser, so it runs last.
    sys.modules["bashlex"] = package = module_from_spec(spec)
    yacc: Any = import_module("bashlex.yacc")
    compute = yacc.LRTable

    def cached_table(grammar: Any, log: Any) -> Any:
        productions = grammar.Productions
        key = [(each.str, each.prec) for each in productions], grammar.Precedence
        action, goto = cached("shell-grammar", key, lambda: attrgetter("lr_action", "lr_goto")(compute(grammar, log)))
        return SimpleNamespace(
            lr_productions=productions,
            lr_action=action,
            lr_goto=goto,
            bind_callables=lambda functions: [each.bind(functions) for each in productions],
        )

    yacc.LRTable = cached_table
    spec.loader.exec_module(package)
    return package


parse = _import_bashlex().parse
