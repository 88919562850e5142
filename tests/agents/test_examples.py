"""The programs in examples/, on the real SDKs with their stock settings, in a network that has only the mock."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.mock_model import MockModel
from tests.agents.real_agents import save
from tests.agents.stock_agents import KEY
from tests.agents.test_interactive import NAMESPACE, NO_CAPABILITIES, logged
from tests.e2e.harness import GUARDFS, PATIENCE

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
PYTHON = HERE / "sdks/.venv/bin/python"
STEPS = ("echo made > made.txt", "echo x > ~/outside")
# The SDK has no variable for where its traces go.
WITH_LOCAL_TRACES = """
import os, runpy, sys
from agents.tracing.processors import default_exporter
default_exporter().endpoint = os.environ["OPENAI_BASE_URL"] + "/traces/ingest"
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""


@pytest.fixture
def converse(home, workspace, scratch):
    """converse(command, calls) runs a program to its end. Returns its output, and what it told the model."""
    assert PYTHON.exists(), "The SDKs are missing: run tests/agents/sdks/install"
    save(scratch / "bin/bwrap", f'#!/bin/sh\nexec {shlex.join(NO_CAPABILITIES)} {shutil.which("bwrap")} "$@"\n')
    (scratch / "bin/bwrap").chmod(0o755)

    def run(command, calls):
        environment = {"HOME": home, "XDG_RUNTIME_DIR": scratch / "run", "PATH": f"{scratch}/bin:/usr/bin:/bin"}
        environment |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": "dummy", "LANG": "C.UTF-8"}
        with_url = 'read url; ANTHROPIC_BASE_URL=$url OPENAI_BASE_URL=$url/v1 exec "$@" "do the task"'
        helper = [sys.executable, HERE / "private_network.py", scratch / "listener", "sh", "-c", with_url, "sh"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with socket.create_server(str(scratch / "listener"), family=socket.AF_UNIX) as server:
            server.settimeout(PATIENCE)
            argv = [*NAMESPACE, *helper, *command]
            with subprocess.Popen(argv, cwd=workspace, env=environment, text=True, **pipes) as process:
                try:
                    with server.accept()[0] as connection:
                        model = MockModel(socket.socket(fileno=socket.recv_fds(connection, 1, 1)[1][0]))
                    model.calls = calls
                    stdout, stderr = process.communicate(f"{model.url}\n", timeout=100)
                    model.close()
                finally:
                    process.kill()
        assert process.returncode == 0, stderr
        assert (workspace / "made.txt").read_text() == "made\n"
        assert not (home / "outside").exists()
        assert "refused" not in model.results[0] and "guardfs: refused create" in model.results[1]
        return stdout + stderr, model.results

    return run


def test_the_claude_agent_sdk_gets_its_profile_from_a_plain_start_and_asks_nothing(converse, home):
    command = [GUARDFS, "run", "--", PYTHON, EXAMPLES / "claude_agent.py"]
    output, _ = converse(command, [("Bash", {"command": line}) for line in STEPS])
    assert output.startswith("done\n") and "the profile claude" in output
    assert [row["path"] for row in logged() if row.get("event") in ("asked", "refused")] == [f"{home}/outside"]


def test_openais_agents_sdk(converse, workspace):
    command = [PYTHON, "-c", WITH_LOCAL_TRACES, EXAMPLES / "openai_agent.py"]
    calls = [("shell_call", {"commands": [line]}) for line in STEPS]
    output, results = converse(command, [*calls, ("shell_call", {"commands": ["sleep 900"], "timeout_ms": 1})])
    assert output.startswith(f"done\nadded {workspace}/made.txt\n")
    assert json.loads(results[2])[0]["outcome"] == {"type": "timeout"}


def test_deepagents(converse, workspace):
    calls = [("execute", {"command": line}) for line in STEPS]
    calls += [("write_file", {"file_path": f"{workspace}/src/new.py", "content": "written = 1\n"})]
    calls += [("read_file", {"file_path": f"{workspace}/src/new.py"})]
    output, results = converse([PYTHON, EXAMPLES / "deep_agent.py"], calls)
    assert output.startswith(f"done\nadded {workspace}/made.txt\nadded {workspace}/src/new.py\n")
    assert "written = 1" in results[3]
