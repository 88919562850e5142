"""Types the guide's `console` blocks into a terminal, and compares what appears with what the guide shows."""

import os
import re
import shlex
from contextlib import closing
from pathlib import Path

from tests.e2e.lived_in import make_repository, write
from tests.e2e.terminals import KEYS, Pty

GUIDE = Path(__file__).parents[2] / "docs/guide"
PAGES = ("desk", "overnight", "python", "ci", "recipes")
_CHANGING = r"\b[0-9a-f]{7,8}\b|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\d+ s left|ghp_(?!MadeUp)\w{36}"
_ESCAPES = r"\x1b\[[0-9;?<>=]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (GUIDE / f"{page}.md").read_text())


def _squeezed(text):
    """Without ids and times, and without blanks, since a question wraps to the terminal's width."""
    return re.sub(r"\s+", "", re.sub(_CHANGING, "", text))


def follow_the_guide(guardfs, python, workspace):
    """`guardfs` is the command's words. In the guide's output, a line of three dots stands for any lines."""
    home, programs = workspace.parent, workspace.parents[1] / "programs"
    write(workspace, {"src/app.py": "", "example.py": blocks("python", "python")[0]})
    make_repository(home, workspace)
    for name, words in (("guardfs", guardfs), ("python", [python])):
        write(programs, {name: f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n'})
        (programs / name).chmod(0o755)
    variables = {"PATH": f"{programs}:{os.environ['PATH']}", "PAGER": "cat"}
    for session in (block for page in PAGES for block in blocks(page, "console")):
        for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", session):
            with closing(Pty(["bash", "-c", line], workspace, size=(40, 200), env=variables)) as terminal:
                if KEYS in shown:
                    terminal.answer("y")
                assert terminal.finish() == 0, terminal.output
            text = re.sub(_ESCAPES, " ", terminal.output.decode()).replace(str(home), "/home/you")
            parts = (re.escape(_squeezed(part)) for part in re.split(r"(?m)^ ?\.\.\.$", shown))
            matches = re.search if KEYS in shown else re.fullmatch
            assert matches(".*".join(parts), _squeezed(text)), f"{line}\n{text}"
