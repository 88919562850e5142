"""Runs each scenario in a network namespace of its own, and what needs only the loopback as it is."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.real_agents import CHOSEN
from tests.e2e.conftest import policy_cache, run, start  # noqa: F401
from tests.e2e.harness import guardfs
from tests.network.swapping import WITH_USUAL_SERVICE

FOLDER = Path(__file__).parent
SCENARIOS = [
    f"{file}::{name}{case}"
    for file in ("scenarios.py", "fidelity.py", "quiet.py", "swapping.py")
    for name, is_for_agents in re.findall(r"(?m)^def (test_\w+)\((name,)?", (FOLDER / file).read_text())
    for case in ([f"[{agent}]" for agent in WITH_USUAL_SERVICE if agent in CHOSEN] if is_for_agents else [""])
]


@pytest.mark.parametrize("name", SCENARIOS, ids=lambda name: name.partition("::")[2])
def test_scenario(name):
    inner = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"{FOLDER}/{name}"]
    done = subprocess.run([FOLDER / "enter", *inner], capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_port_of_the_hosts_is_a_question_that_names_its_service(run):  # noqa: F811
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        script = f"echo hello > /dev/tcp/127.0.0.1/{port}; sleep 1"
        assert run(script, "--network", "none").stderr.count("Connection refused")
        (question,) = run(script, "--network", "ask", answer="approve").questions
        server.settimeout(5)
        assert server.accept()[0].recv(9) == b"hello\n"

    assert (question["host"], question["port"], question["path"]) == ("localhost", port, None)
    assert "python" in " ".join(question["notes"])


def test_doctor_tries_the_mechanism():
    assert "[ok] --network ask" in guardfs("doctor").stdout


def test_explain_gives_the_verdict_and_a_project_only_tightens(home, workspace):
    rule = '[[host]]\nname = ["{}"]\nconnect = "{}"\n'
    (home / "own.toml").write_text('[network]\nmode = "ask"\n' + rule.format("*.example.org", "allow"))
    loosening = '[network]\nmode = "open"\n' + rule.format("example.net", "allow")
    (workspace / ".guardfs.toml").write_text(loosening + rule.format("b.example.org:443", "deny"))

    def verdict(host):
        return guardfs("explain", "--policy", home / "own.toml", host, cwd=workspace).stdout.split()[2]

    hosts = ("a.example.org:443", "B.Example.org.:443", "b.example.org:80", "example.net:443", "example.org:443")
    assert list(map(verdict, hosts)) == ["allow", "deny", "allow", "ask", "ask"]
