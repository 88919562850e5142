"""Spares a start the modules that its libraries import, but that a guard never uses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class _Deferred(ModuleType):
    """Imports the real module at the first use of one of its names."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def deferring(modules: dict[str, dict[str, object]]) -> Iterator[None]:
    """Inside the block, importing one of these gives a stand-in that already has the names given for it."""
    stand_ins = [_Deferred(name) for name in modules if name not in sys.modules]
    for stand_in in stand_ins:
        vars(stand_in).update(modules[stand_in.__name__])
        sys.modules[stand_in.__name__] = stand_in
    try:
        yield
    finally:
        for stand_in in stand_ins:
            if sys.modules.get(stand_in.__name__) is stand_in:
                del sys.modules[stand_in.__name__]
