"""Imports Trio and pyfuse3 without the parts that a guard's start never uses, which are a third of their cost.

Both load everything at once: Trio its TLS, paths and processes, and pyfuse3 all of `importlib.metadata` for its own
version. SQLite's module, which a guard needs too, loads all of `datetime`. While they load, a placeholder stands for
each of those modules. The real one is imported at its first use.
"""

import _datetime  # type: ignore[import-not-found]
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_DEFERRED_OF_TRIO = (
    "dtls",
    "ssl",
    "path",
    "file_io",
    "subprocess",
    "highlevel_ssl_helpers",
    "highlevel_open_tcp_listeners",
    "highlevel_open_tcp_stream",
    "highlevel_open_unix_stream",
    "highlevel_serve_listeners",
)
_DEFERRED = ("idna", *(f"trio._{name}" for name in _DEFERRED_OF_TRIO))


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
    known: dict[str, dict[str, Any]] = {name: {} for name in _DEFERRED}
    known["pickle"] = {"PicklingError": import_module("_pickle").PicklingError}
    known["ctypes.util"] = {"find_library": lambda _: "libc.so.6"}  # the real one starts ldconfig to find pthread
    known["datetime"] = {name: getattr(_datetime, name) for name in ("date", "time", "datetime")}
    known["platform"] = {"python_implementation": lambda: "CPython"}  # attrs asks whether this is PyPy
    if version := _installed_version("pyfuse3"):
        known["importlib.metadata"] = {"version": lambda _: version}
    with ExitStack() as placeholders:
        for name in known.keys() - sys.modules.keys():
            placeholders.enter_context(_standing_in(name, known[name]))
        import_module("trio")
        import_module("pyfuse3")
        import_module("sqlite3")
    for name in ("trio", "trio.lowlevel"):
        _load_late(vars(sys.modules[name]))


@contextmanager
def _standing_in(name: str, attributes: dict[str, Any]) -> Iterator[None]:
    placeholder = _Placeholder(name)
    vars(placeholder).update(attributes)
    package, _, last = name.rpartition(".")
    siblings = vars(import_module(package)) if package and attributes else {}
    sys.modules[name] = siblings[last] = placeholder
    try:
        yield
    finally:
        del sys.modules[name], siblings[last]


def _load_late(names: dict[str, Any]) -> None:
    """Has a module give the real thing for each placeholder that it has imported."""
    late = {name: names.pop(name) for name, value in list(names.items()) if isinstance(value, _Placeholder)}
    deprecated = names.get("__getattr__")

    def attribute(name: str) -> Any:
        if name in late:
            return names.setdefault(name, getattr(late[name], name))
        if deprecated:
            return deprecated(name)
        raise AttributeError(name)

    names["__getattr__"] = attribute


def _installed_version(package: str) -> str | None:
    """From the name of the `.dist-info` folder beside the package."""
    spec = find_spec(package)
    names = os.listdir(os.path.dirname(os.path.dirname(spec.origin))) if spec and spec.origin else []
    found = [name for name in names if name.startswith(f"{package}-") and name.endswith(".dist-info")]
    return found[0].removeprefix(f"{package}-").removesuffix(".dist-info") if len(found) == 1 else None
