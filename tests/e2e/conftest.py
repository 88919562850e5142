from pathlib import Path

import pytest

from tests.e2e.harness import PATIENCE, Run, wait_for


@pytest.fixture
def start(workspace, scratch):
    """start(command, *options) begins a guarded command whose questions wait on the socket."""
    runs = []

    def begin(command, *options, cwd=workspace, prompt="socket", **keywords):
        runs.append(Run(command, options, cwd, prompt, **keywords))
        return runs[-1]

    yield begin
    for each in runs:
        each.close()
    wait_for(lambda: str(scratch) not in Path("/proc/mounts").read_text(), "the mounts to go")
    wait_for(lambda: not list(scratch.glob("*/.cache/guardfs/runs/*")), "the janitors to finish")


@pytest.fixture
def run(start):
    """run(command, *options) runs to the end. With answer="approve" or "deny" it answers; otherwise none asks."""

    def to_the_end(command, *options, answer=None, fields=None, timeout=PATIENCE, **keywords):
        keywords.setdefault("prompt", "socket" if answer else "none")
        return start(command, *options, **keywords).finish(answer, timeout, **(fields or {}))

    return to_the_end


@pytest.fixture(params=["native", "overlay"])
def mode(request):
    """The options for each workspace mode."""
    return "--workspace-mode", request.param
