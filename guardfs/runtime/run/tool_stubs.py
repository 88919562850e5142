"""Small scripts that take the place of tools which cannot work in the sandbox, and say why.

They print to the tool's own stderr, so the model reads the cause as well as the person.
"""

import os
import shlex
from collections.abc import Iterator

from guardfs.base.language import tr
from guardfs.core.sandbox.plan import Kind, Mount
from guardfs.core.sandbox.streams import INSIDE_DIR
from guardfs.doctor import machine

_REAL_BWRAP = f"{INSIDE_DIR}/bwrap"


def snap_stubs(folder: str) -> Iterator[Mount]:
    """Replaces snapd's folder of commands with one, made in `folder`, of scripts that fail with the reason."""
    for number, (commands, names) in enumerate(machine.snap_commands().items()):
        stubs = os.path.join(folder, f"snap-{number}")
        os.mkdir(stubs)
        for name in names:
            text = tr("{name} is a snap, and a snap cannot start in the sandbox.", name=name)
            _write_script(os.path.join(stubs, name), f"{_print(text, machine.snap_remedy())}\nexit 126")
        yield Mount(Kind.READ_ONLY, commands, stubs)


def bubblewrap_wrapper(folder: str, bwrap: str) -> Iterator[Mount]:
    """Where AppArmor forbids a nested sandbox, wraps bubblewrap in a script that says so before it fails."""
    if not machine.has_strict_bubblewrap_profile() or not machine.nesting_complaint(bwrap):
        return
    wrapper, real = os.path.join(folder, "bwrap"), os.path.realpath(bwrap)
    hint = _print(machine.nesting_hint())
    _write_script(wrapper, f'case $1 in --help | --version) ;; *) {hint} ;; esac\nexec {_REAL_BWRAP} "$@"')
    yield Mount(Kind.READ_ONLY, _REAL_BWRAP, real)
    yield Mount(Kind.READ_ONLY, real, wrapper)


def _print(*sentences: str) -> str:
    return f"printf 'guardfs: %s\\n' {shlex.quote(' '.join(sentences))} >&2"


def _write_script(path: str, body: str) -> None:
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(f"#!/bin/sh\n{body}\n")
    os.chmod(path, 0o755)
