"""Imports Trio and pyfuse3 without the parts that a guard's start never uses, which are a third of their cost.

Both load everything at once: Trio its TLS, DTLS, paths and IDNA, and pyfuse3 all of `importlib.metadata` for its own
version. While they load, a placeholder stands for each of those modules. The real one is imported at its first use.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_DEFERRED = ("trio._dtls", "trio._ssl", "trio._highlevel_ssl_helpers", "trio._path", "trio._file_io", "idna")


class _Placeholder(ModuleType):
    """`from it import NAME` gives the placeholder itself. Once it is out of `sys.modules`, it gives the real thing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self if sys.modules.get(self.__name__) is self else getattr(import_module(self.__name__), name)


def import_trio_and_pyfuse3() -> None:
    """Call it while the process has one thread."""
    if "trio" in sys.modules:
        return
    placeholders = {name: _Placeholder(name) for name in _DEFERRED}
    if version := _installed_version("pyfuse3"):
        placeholders["importlib.metadata"] = metadata = _Placeholder("importlib.metadata")
        vars(metadata)["version"] = lambda _: version
    placeholders = {name: each for name, each in placeholders.items() if name not in sys.modules}
    sys.modules.update(placeholders)
    try:
        trio = vars(import_module("trio"))
        import_module("pyfuse3")
    finally:
        for name in placeholders:
            del sys.modules[name]
    late = {name: trio.pop(name) for name, value in list(trio.items()) if isinstance(value, _Placeholder)}
    deprecated = trio.get("__getattr__")

    def attribute(name: str) -> Any:
        if name in late:
            return trio.setdefault(name, getattr(late[name], name))
        if deprecated:
            return deprecated(name)
        raise AttributeError(name)

    trio["__getattr__"] = attribute


def _installed_version(package: str) -> str | None:
    """From the name of the `.dist-info` folder beside the package."""
    spec = find_spec(package)
    names = os.listdir(os.path.dirname(os.path.dirname(spec.origin))) if spec and spec.origin else []
    found = [name for name in names if name.startswith(f"{package}-") and name.endswith(".dist-info")]
    return found[0].removeprefix(f"{package}-").removesuffix(".dist-info") if len(found) == 1 else None
