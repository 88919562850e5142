"""Writes the file that `code_cache` reads. Whoever installs guardfs for other users runs this module with `-m`."""

import _sre  # type: ignore[import-not-found]
import ast
import marshal
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from guardfs.compat import code_cache
from guardfs.compat.quick_imports import import_trio_and_pyfuse3

# With what they import, these are what a run loads in turn, and what else it or a hook may load.
_FIRST = ("guardfs.cli.main", "guardfs.cli.run")
_PREPARING = ("guardfs.frontends.acp.recognition", "guardfs.runtime.run.prepare")
_GUARDING = ("guardfs.runtime.run.supervisor",)
_OTHERS = (
    "guardfs.cli.hook",
    "guardfs.hooks.guarded",
    "guardfs.hooks.unguarded",
    "guardfs.history.checkpoints.hook_runs",
    "guardfs.hooks.checkpoint_server",
    "guardfs.frontends.terminal.console",
    "guardfs.frontends.terminal.inner_terminal",
    "guardfs.review.build",
    "guardfs.frontends.review_text",
    "guardfs.history.changes.recorder",
    "guardfs.history.checkpoints.copier",
    "guardfs.history.git_damage",
    "guardfs.base.diffs",
    "guardfs.commands.command_findings",
    "guardfs.commands.path_findings",
    "guardfs.commands.walker",
    "guardfs.watch.events",
    "psutil",
    "datetime",
)
_MARKS_OF_FIELDS = re.compile("ClassVar|InitVar|KW_ONLY")  # dataclasses do read these


def build_in_new_process() -> None:
    """That process has seen no policy and no secret, so none can get into the file. A failure costs only speed."""
    from guardfs.base.errors import SetupError
    from guardfs.base.programs import run_program

    program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as builder; builder.build()"
    with suppress(SetupError, OSError):
        run_program([sys.executable, "-I", "-S", "-c", program, *filter(os.path.isabs, sys.path)])


def build() -> None:
    values = _recording_compilers()
    _import(_FIRST)
    stages = {"preparing": _import(_PREPARING), "guarding": _import(_GUARDING, first=import_trio_and_pyfuse3)}
    _import(_OTHERS)
    import_module("guardfs.cli.main").build_parser("run").parse_args(["run", "--", "agent"])  # for its expressions
    body = bytearray()

    def stored(value: Any) -> tuple[int, int]:
        start = len(body)
        body.extend(marshal.dumps(value))
        return start, len(body)

    modules, codes = {}, {}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if spec and spec.name == name and type(spec.loader) is SourceFileLoader:
            found_in = os.path.dirname(spec.origin.removesuffix("/__init__.py"))
            stamp, codes[name] = code_cache.stamp_of(spec.origin), _code_of(name, spec.loader)
            modules[name] = found_in, spec.origin, stamp, stored(codes[name])
    staged = {stage: stored({name: codes[name] for name in names & codes.keys()}) for stage, names in stages.items()}
    places = {key: stored(value) for key, value in values.items()}
    index = marshal.dumps((code_cache.FORMAT, len(body), modules, places, staged))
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


def _code_of(name: str, loader: SourceFileLoader) -> CodeType | None:
    """guardfs's own code loses its types and its functions' docstrings, which nothing in a guard or a hook reads."""
    if not name.startswith("guardfs.") or name.startswith("guardfs.schema."):  # pydantic reads those
        return loader.get_code(name)
    tree = ast.parse(loader.get_data(loader.path))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign) and not _MARKS_OF_FIELDS.search(ast.dump(node.annotation)):
            node.annotation = ast.copy_location(ast.Name("object", ast.Load()), node.annotation)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.returns = None
            if ast.get_docstring(node):
                node.body[0] = ast.copy_location(ast.Pass(), node.body[0])
    return compile(tree, loader.path, "exec")


def _import(modules: Iterable[str], first: Callable[[], None] = lambda: None) -> set[str]:
    """Returns the names of all that this has loaded."""
    earlier = set(sys.modules)
    first()
    for name in modules:
        import_module(name)
    return sys.modules.keys() - earlier


def _recording_compilers() -> dict[tuple[Any, ...], Any]:
    """Returns a table that gets what later imports compile, by the arguments that they compile it from."""
    values: dict[tuple[Any, ...], Any] = {}
    compiler = vars(re)["_compiler"]
    compile_pattern = compiler.compile

    def compiled(source: str, filename: str, mode: str) -> CodeType:
        code: CodeType = values.setdefault(code_cache.key_of(source, filename, mode), compile(source, filename, mode))
        return code

    def pattern(text: Any, flags: int = 0) -> Any:
        def record(_: Any, final_flags: int, code: list[int], *groups: Any) -> Any:
            values[text, flags] = int(final_flags), [*map(int, code)], *groups
            return _sre.compile(text, final_flags, code, *groups)

        compiler._sre = SimpleNamespace(**vars(_sre) | {"compile": record})
        return compile_pattern(text, flags)

    compiler.compile = pattern
    for name in code_cache.GENERATORS.keys() & sys.modules.keys():
        code_cache.replace_built_in(sys.modules[name], compiled)
    execute = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        code_cache.replace_built_in(module, compiled)
        execute(loader, module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]
    return values


if __name__ == "__main__":
    build()
