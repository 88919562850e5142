"""guardfs pauses a coding agent's writes outside its workspace until a person answers.

docs/python.md describes the names here. Each loads when it is first used, so the command line pays for none.
"""

__version__ = "0.3.0"
__all__ = [
    "Answer",
    "AsyncSandbox",
    "Change",
    "CommandTimeoutError",
    "Finding",
    "GuardfsError",
    "IncompleteError",
    "PolicyError",
    "Question",
    "Refusal",
    "RefusedError",
    "Report",
    "Result",
    "Sandbox",
    "SandboxClosedError",
    "SetupError",
    "StorageError",
    "UsageError",
    "check",
]

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from guardfs.api.async_sandbox import AsyncSandbox
    from guardfs.api.checking import check
    from guardfs.api.errors import CommandTimeoutError, IncompleteError, RefusedError, SandboxClosedError
    from guardfs.api.sandbox import Sandbox
    from guardfs.api.values import Answer, Change, Finding, Question, Refusal, Report, Result
    from guardfs.base.errors import GuardfsError, PolicyError, SetupError, StorageError, UsageError
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'guardfs' has no attribute {name!r}")
        from importlib import import_module

        own = {"Sandbox": "api.sandbox", "AsyncSandbox": "api.async_sandbox", "check": "api.checking"}
        places = [own[name]] if name in own else ["base.errors", "api.values", "api.errors"]
        modules = (import_module(f"guardfs.{place}") for place in places)
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
