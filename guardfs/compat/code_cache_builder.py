"""Writes the file that `code_cache` reads. Whoever installs guardfs for other users runs this module with `-m`."""

import _sre  # type: ignore[import-not-found]
import marshal
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import CodeType, SimpleNamespace
from typing import Any

from guardfs.compat import code_cache
from guardfs.compat.quick_imports import import_trio_and_pyfuse3

# With what they import, these are what a run and a hook load.
_MODULES = (
    "guardfs.cli.main",
    "guardfs.cli.hook",
    "guardfs.hooks.guarded",
    "guardfs.hooks.unguarded",
    "guardfs.history.checkpoints.hook_runs",
    "guardfs.hooks.checkpoint_server",
    "guardfs.cli.run",
    "guardfs.frontends.acp.recognition",
    "guardfs.runtime.run.supervisor",
    "guardfs.runtime.run.command",
    "guardfs.review.build",
    "guardfs.frontends.review_text",
    "guardfs.history.changes.recorder",
    "guardfs.watch.events",
    "psutil",
    "sqlite3",
)


def build_in_new_process() -> None:
    """That process has seen no policy and no secret, so none can get into the file. A failure costs only speed."""
    from guardfs.base.errors import SetupError
    from guardfs.base.programs import run_program

    program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as builder; builder.build()"
    with suppress(SetupError, OSError):
        run_program([sys.executable, "-I", "-S", "-c", program, *filter(os.path.isabs, sys.path)])


def build() -> None:
    values = _import_and_record()
    body = bytearray()

    def stored(value: Any) -> tuple[int, int]:
        start = len(body)
        body.extend(marshal.dumps(value))
        return start, len(body)

    modules = {}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if spec and spec.name == name and type(spec.loader) is SourceFileLoader:
            found_in = os.path.dirname(spec.origin.removesuffix("/__init__.py"))
            modules[name] = found_in, spec.origin, code_cache.stamp_of(spec.origin), stored(spec.loader.get_code(name))
    places = {key: stored(value) for key, value in values.items()}
    index = marshal.dumps((code_cache.FORMAT, len(body), modules, places))
    os.makedirs(os.path.dirname(code_cache.PATH), exist_ok=True)
    try:
        with open(draft := f"{code_cache.PATH}.{os.getpid()}", "wb") as file:
            file.write(len(index).to_bytes(code_cache.LENGTH_BYTES) + index + body)
            file.flush()
            os.fchmod(file.fileno(), 0o644)
            os.fsync(file.fileno())
        os.replace(draft, code_cache.PATH)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _import_and_record() -> dict[tuple[Any, ...], Any]:
    """Returns what the imports compiled, by the arguments that they compiled it from."""
    values: dict[tuple[Any, ...], Any] = {}
    compiler = vars(re)["_compiler"]
    compile_pattern = compiler.compile

    def compiled(source: str, filename: str, mode: str) -> CodeType:
        code: CodeType = values.setdefault((source, filename, mode), compile(source, filename, mode))
        return code

    def pattern(text: Any, flags: int = 0) -> Any:
        def record(_: Any, final_flags: int, code: list[int], *groups: Any) -> Any:
            values[text, flags] = int(final_flags), [*map(int, code)], *groups
            return _sre.compile(text, final_flags, code, *groups)

        compiler._sre = SimpleNamespace(**vars(_sre) | {"compile": record})
        return compile_pattern(text, flags)

    compiler.compile = pattern
    for name in code_cache.GENERATORS:
        code_cache.replace_built_in(import_module(name), compiled)
    import_trio_and_pyfuse3()
    for name in _MODULES:
        import_module(name)
    return values


if __name__ == "__main__":
    build()
