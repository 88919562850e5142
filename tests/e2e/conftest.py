import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.harness import PATIENCE, Run, wait_for


@pytest.fixture(scope="session")
def policy_cache(tmp_path_factory):
    """The shipped policy, validated once, and one certificate authority. Making them anew doubles a run's cost."""
    home = tmp_path_factory.mktemp("warm")
    program = (
        "from guardfs.core.network.authority import load_authority; load_authority()\n"
        "from guardfs.core.policy import loading\n"
        "for name in loading.profile_names(): loading.load_policy([], profile=name)"
    )
    subprocess.run([sys.executable, "-c", program], env={"HOME": str(home)}, check=True, timeout=PATIENCE)
    return home / ".cache/guardfs"


@pytest.fixture
def start(workspace, scratch, home, policy_cache):
    """start(command, *options) begins a guarded command whose questions wait on the socket."""
    runs = []

    def begin(command, *options, cwd=workspace, prompt="socket", **keywords):
        if not (home / ".cache/guardfs/policy").exists():
            shutil.copytree(policy_cache, home / ".cache/guardfs", dirs_exist_ok=True)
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
