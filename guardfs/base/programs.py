"""Finds and starts the system's programs that a guard runs outside the sandbox."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any

_SECONDS = 20
_PACKAGES = {"bwrap": "bubblewrap", "fusermount3": "fuse3"}


def trusted_path(writable: Sequence[str]) -> list[str]:
    """PATH without the folders in which the agent could have put a program."""
    return [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and not is_within_any(os.path.normpath(folder), writable)
        and not is_within_any(os.path.realpath(folder), writable)
    ]


def find_program(name: str, writable: Sequence[str] = ()) -> str:
    for folder in trusted_path(writable):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK) and not is_within_any(os.path.realpath(path), writable):
            return path
    package = _PACKAGES.get(name, name)
    raise SetupError(
        tr(
            "{name} is not on PATH. Install {package}, for example with: sudo apt-get install {package}",
            name=name,
            package=package,
        )
    )


def start_program(
    argv: Sequence[str], env: Mapping[str, str] | None = None, **options: Any
) -> "subprocess.Popen[bytes]":
    """Starts a program that inherits nothing but what `env` and `options`, which are `Popen`'s, give it.

    It runs outside the sandbox, where the current folder or a variable such as LD_PRELOAD could name the agent's code.
    """
    unconnected = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(argv, env=env or {}, **{"cwd": "/", **unconnected, **options})


def run_program(
    argv: Sequence[str], env: Mapping[str, str] | None = None, seconds: float = _SECONDS, **options: Any
) -> "subprocess.CompletedProcess[bytes]":
    """Runs a program as `start_program` does, and collects its output. Raises `SetupError` after `seconds`."""
    with start_program(argv, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as error:
            raise SetupError(
                tr(
                    "{argv} did not finish in {seconds} seconds. Run `guardfs doctor`.",
                    argv=argv[0],
                    seconds=format(seconds, "g"),
                )
            ) from error
        finally:
            process.kill()
    return subprocess.CompletedProcess(argv, process.returncode, output, errors)


def complaint_of(done: "subprocess.CompletedProcess[bytes]") -> str:
    """Why a program failed, in its own words if it had any. Empty if it succeeded."""
    if not done.returncode:
        return ""
    return done.stderr.decode(errors="replace").strip() or tr(
        "{program} ended with {status}", program=done.args[0], status=done.returncode
    )
