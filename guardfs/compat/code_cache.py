"""Loads modules from one file of compiled code, which saves much of the time that a start's imports take.

The file also holds what those modules compile as they load: regular expressions, and the methods that attrs,
dataclasses and named tuples generate. It lies among guardfs's bytecode, where nothing under a guard can write.
A module whose source has changed since is imported as usual. `code_cache_builder` writes the file.
"""

import _sre  # type: ignore[import-not-found]
import marshal
import mmap
import os
import re
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import CodeType, ModuleType
    from typing import Any, Literal

FORMAT = (2, sys.version)
PATH = os.path.join(os.path.dirname(__file__), "__pycache__", f"start.{sys.implementation.cache_tag}.code")
LENGTH_BYTES = 4
# Each of these modules compiles generated source with the built-in function of that name.
GENERATORS = {"collections": "eval", "dataclasses": "exec", "attr._make": "compile", "typing": "compile"}


class _Loader(SourceFileLoader):
    code: "CodeType"

    def exec_module(self, module: "ModuleType") -> None:
        replace_built_in(module, _cache.compiled)
        exec(vars(self).pop("code"), vars(module))


class _Cache:
    """A finder of modules. The file is the index's length, the index, and the marshalled values that it points to."""

    is_stale = False

    def __init__(self) -> None:
        self.loaded: dict[str, CodeType] = {}

    def open(self) -> None:
        with open(PATH, "rb") as file:
            self._map = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self._start = LENGTH_BYTES + int.from_bytes(self._map[:LENGTH_BYTES])
        index = marshal.loads(self._map[LENGTH_BYTES : self._start])
        version, size, self._modules, self._values, self._stages = index
        if version != FORMAT or self._start + size != len(self._map):
            raise ValueError(PATH)

    def load_stage(self, stage: str) -> None:
        self.loaded = self._load(self._stages[stage])

    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> ModuleSpec | None:
        if name not in self._modules or target is not None:
            return None
        found_in, source, stamp, place = self._modules[name]
        if found_in not in (sys.path if path is None else path) or stamp_of(source) != stamp:
            self.is_stale = True
            return None
        loader = _Loader(name, source)
        loader.code = self.loaded.pop(name) if name in self.loaded else self._load(place)
        spec = ModuleSpec(name, loader, origin=source)
        spec.has_location = True
        spec.cached = PATH
        if source.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(source)]
        return spec

    def compiled(self, source: str, filename: str, mode: str) -> "Any":
        place = self._values.get(key_of(source, filename, mode))
        return self._load(place) if place else compile(source, filename, mode)

    def pattern(self, pattern: "Any", flags: int = 0) -> "Any":
        place = self._values.get((pattern, flags))
        return _sre.compile(pattern, *self._load(place)) if place else _compile_pattern(pattern, flags)

    def _load(self, place: tuple[int, int]) -> "Any":
        return marshal.loads(self._map[self._start + place[0] : self._start + place[1]])


_cache = _Cache()
_pattern_compiler = vars(re)["_compiler"]
_compile_pattern = _pattern_compiler.compile


def use_code_cache() -> None:
    """Serves this process's later imports from the file, if there is one."""
    if sys.flags.optimize or (os.environ.get("PYTHONPATH") and not sys.flags.ignore_environment):
        return  # other code may then be meant
    try:
        _cache.open()
    except (OSError, ValueError, EOFError, TypeError):
        _cache.is_stale = True
        return
    sys.meta_path.insert(0, _cache)
    _pattern_compiler.compile = _cache.pattern
    for name in GENERATORS.keys() & sys.modules.keys():
        replace_built_in(sys.modules[name], _cache.compiled)


def load_stage(stage: "Literal['preparing', 'guarding']") -> None:
    """Loads the code for a stage of a run in one piece, which is quicker, since the modules then share their names."""
    if _cache in sys.meta_path:
        _cache.load_stage(stage)


def renew_code_cache() -> None:
    """Writes the file anew if this process found it missing or stale, wherever Python would write bytecode."""
    if _cache.is_stale and not sys.dont_write_bytecode and os.access(os.path.dirname(PATH), os.W_OK):
        from guardfs.compat.code_cache_builder import build_in_new_process

        build_in_new_process()


def key_of(source: str, filename: str, mode: str) -> tuple[str, str, str]:
    """attrs salts each `__hash__` with a number that differs between processes. Any such number will do."""
    before, salted, after = source.partition("hash((\n")
    return before + salted + after.lstrip(" -0123456789"), filename, mode


def stamp_of(source: str) -> tuple[int, int] | None:
    try:
        status = os.stat(source)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def replace_built_in(module: "ModuleType", compiled: "Callable[[str, str, str], CodeType]") -> None:
    """If the module generates source, has `compiled` compile it."""
    name = GENERATORS.get(module.__name__)
    if name == "compile":
        vars(module)[name] = compiled
    elif name:
        vars(module)[name] = lambda source, *spaces: eval(compiled(source, "<string>", name), *spaces)
