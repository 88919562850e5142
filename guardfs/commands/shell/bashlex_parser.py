"""Imports bashlex with its parsing tables taken from a cache.

bashlex computes those tables at every import, which costs several times as much as the rest of a hook call.
It has no option to keep them, so its table class is replaced before its parser is built.
"""

import marshal
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

from guardfs.base import places
from guardfs.base.errors import GuardfsError
from guardfs.base.storage import replace_file


def _import_bashlex() -> Any:
    if "bashlex" in sys.modules or not (spec := find_spec("bashlex")) or not spec.loader:
        return import_module("bashlex")
    # The package's __init__ builds the parser, so it runs last.
    sys.modules["bashlex"] = package = module_from_spec(spec)
    yacc: Any = import_module("bashlex.yacc")
    compute = yacc.LRTable

    def cached_table(grammar: Any, log: Any) -> Any:
        path = os.path.join(places.cache_dir(), "shell-grammar")
        productions = grammar.Productions
        key = [(each.str, each.prec) for each in productions], grammar.Precedence
        with suppress(OSError, ValueError, EOFError, TypeError), open(path, "rb") as file:
            cached_key, action, goto = marshal.loads(file.read())
            if cached_key == key:
                return SimpleNamespace(
                    lr_productions=productions,
                    lr_action=action,
                    lr_goto=goto,
                    bind_callables=lambda functions: [each.bind(functions) for each in productions],
                )
        table = compute(grammar, log)
        with suppress(OSError, GuardfsError):  # without the cache the next start is only slower
            places.make_private(places.cache_dir())
            replace_file(path, marshal.dumps((key, table.lr_action, table.lr_goto)), durable=False)
        return table

    yacc.LRTable = cached_table
    spec.loader.exec_module(package)
    return package


parse = _import_bashlex().parse
