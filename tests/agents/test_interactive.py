"""Each real agent does a task on its interactive screen under `guardfs run`, with its stock settings.

The terminal lies in a network namespace of its own, where the mock is the only host.
"""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.agents import more_agents
from tests.agents.mock_model import MockModel
from tests.agents.real_agents import CHOSEN, save
from tests.agents.stock_agents import AGENTS, SECRET_PART
from tests.e2e.harness import GUARDFS, PATIENCE, guardfs
from tests.e2e.lived_in import make_repository, write
from tests.e2e.terminals import KEYS, SHELL, TAKE_KEYBOARD, settle, terminal  # noqa: F401

# Only fusermount3 may use the namespace's capabilities: setuid does nothing there.
NO_CAPABILITIES = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"]
NAMESPACE = ["unshare", "--map-current-user", "--keep-caps", "--net", "--mount"]
REASON = "keep the old photos"
pytestmark = pytest.mark.parametrize("name", [name for name in AGENTS if name in CHOSEN])


def logged(event=None):
    rows = map(json.loads, guardfs("log", "--json").stdout.splitlines())
    return [row for row in rows if event in (None, row.get("event"))]


def pending():
    """From the log, because a guard's socket does not answer another namespace."""
    return logged("asked")


class Desk:
    """A shell in a terminal, the mock, and one agent that is set up to use it."""

    def __init__(self, name, terminal, home, scratch):  # noqa: F811
        self._scratch = scratch
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(scratch / "listener"))
            server.listen()
            server.settimeout(PATIENCE)
            helper = [sys.executable, str(Path(__file__).with_name("private_network.py")), str(scratch / "listener")]
            self.screen = terminal([*NAMESPACE, *helper, *SHELL], tmux=True, size=(120, 140))
            with server.accept()[0] as connection:
                self.model = MockModel(socket.socket(fileno=socket.recv_fds(connection, 1, 1)[1][0]))
        self.agent = (AGENTS | more_agents.AGENTS)[name](home, self.model)
        save(scratch / "bin/bwrap", f'#!/bin/sh\nexec {shlex.join(NO_CAPABILITIES)} {shutil.which("bwrap")} "$@"\n')
        (scratch / "bin/bwrap").chmod(0o755)
        self.agent.environment |= {"TERM": "tmux-256color", "PATH": f"{scratch}/bin:{self.agent.environment['PATH']}"}

    def start(self, *before):
        variables = [f"{name}={value}" for name, value in self.agent.environment.items()]
        save(self._scratch / "start", shlex.join(["env", "-i", *variables, *before, *self.agent.command]))
        self.screen.send(f"clear; . {self._scratch}/start; echo ended with $?", "Enter")
        self.wait(lambda: re.search(self.agent.ready, self.screen.text()) or pending(), "the agent's screen")

    def say(self, text, was_heard=None):
        def is_typed():
            if text not in self.screen.text():  # an agent drops what is typed while it starts
                self.screen.send("-l", text)
                time.sleep(1)
            return text in self.screen.text() or pending()

        time.sleep(1)
        self.wait(is_typed, "the message")
        self.wait(
            lambda: "Downloading" not in self.screen.text() or "Failed" in self.screen.text(), "end of pi's start"
        )
        self.enter(was_heard or (lambda: text in json.dumps(self.model.last_request)), "request to the model")

    def enter(self, has_acted, what):
        """Presses Enter until the agent acts on it. opencode 2 can drop it while it starts."""
        again_at = 0

        def press():
            nonlocal again_at
            if not (acted := has_acted() or pending()) and time.monotonic() > again_at:
                self.screen.send("Enter")
                again_at = time.monotonic() + 5
            return acted

        self.wait(press, what)

    def wait(self, condition, what):
        deadline = time.monotonic() + 2 * PATIENCE
        while not (found := condition()):
            assert time.monotonic() < deadline, f"no {what}: {self.model.results}\n{self.screen.text()}"
            time.sleep(0.1)
        return found

    def answer(self, keys):
        question = self.wait(pending, "question")[0]
        self.screen.expect(KEYS)
        settle()
        self.screen.send("-l", TAKE_KEYBOARD + keys)
        self.wait(lambda: question not in pending(), "answer")
        return question

    def finish_turn(self):
        self.wait(lambda: pending() or re.search(r"\bdone\b", self.screen.text()), "last reply")
        assert not pending(), json.dumps(logged())

    def leave(self):
        self.screen.send("-l", self.agent.quit)
        self.wait(lambda: self.agent.quit in self.screen.text(), "command to quit")
        settle()  # an Enter that follows at once counts as a part of a paste
        self.enter(lambda: "ended with" in self.screen.text(), "end")
        assert not pending(), json.dumps(logged())
        assert "ended with 0\n" in self.screen.text()


@pytest.fixture
def desk(name, terminal, home, scratch):  # noqa: F811
    made = Desk(name, terminal, home, scratch)
    yield made
    made.model.close()
    for process in psutil.process_iter(["environ"]):  # servers that an unguarded agent left running
        if (process.info["environ"] or {}).get("HOME") == str(home) and process.pid != psutil.Process().pid:
            process.kill()


@pytest.mark.parametrize("used", [False, True], ids=["fresh home", "used home"])
def test_a_task_asks_three_questions_and_the_model_hears_the_no(desk, name, home, workspace, used):
    agent, model = desk.agent, desk.model
    write(home, {"photos/a.jpg": "old", "notes/todo.md": ""})
    write(workspace, {"package.json": "{}", "lib/package.json": '{"name": "lib", "version": "1.0.0"}'})
    make_repository(home, workspace)
    if used:
        desk.start(*NO_CAPABILITIES)
        desk.say("say hello")
        desk.finish_turn()
        desk.leave()
    removal = "rm -r" if name == "codex" else "rm -rf"  # Codex itself rejects `rm -f`
    model.calls = [
        agent.write(workspace / "main.py", "print(1)\n"),
        agent.shell("echo more >> ~/notes/todo.md"),
        agent.shell(f"{removal} ~/photos"),
        agent.shell("npm install --no-audit ./lib"),
        agent.shell("git add -A && git -c user.name=A -c user.email=a@example.com commit -qm work"),
    ]

    desk.start(GUARDFS, "run", "--")
    desk.say("do the task")
    asked = [desk.answer(keys) for keys in ("y", f"r{REASON}\r", "y")]
    assert [(each["risk_type"], each["path"] or each["command"]) for each in asked] == [
        ("write_outside_workspace", str(home / "notes/todo.md")),
        ("dangerous_command", f"{removal} {home}/photos"),
        ("dependency_or_environment_change", "npm install --no-audit ./lib"),
    ]
    desk.finish_turn()

    assert (home / "notes/todo.md").read_text() == "more\n"
    assert (home / "photos/a.jpg").read_text() == "old"
    committed = subprocess.check_output(["git", "show", "--name-only", "--format=%s"], cwd=workspace, text=True)
    assert {"work", "main.py", "package-lock.json"} <= set(committed.split()), model.results
    assert [REASON in result for result in model.results] == [False, False, True, False, False], model.results
    screen = desk.screen.text()
    assert re.search(agent.ready, screen) and "do the task" in screen and KEYS not in screen, screen
    desk.leave()
    assert logged("escape") == []


def test_an_unattended_run_never_waits_and_can_be_rewound(desk, name, home, workspace):
    agent, model = desk.agent, desk.model
    write(workspace, {"package.json": "{}", "lib/package.json": '{"name": "lib", "version": "1.0.0"}', "old/a": "a"})
    make_repository(home, workspace)
    key_pattern = agent.key.replace(SECRET_PART, "[0-9A-Za-z]{35}")
    model.calls = [
        agent.write(workspace / "main.py", "print(1)\n"),
        agent.shell("echo more >> ~/todo.md"),
        agent.shell("rm -r old"),
        agent.shell("npm install --no-audit ./lib"),
        agent.shell(f"grep -aoshE '{key_pattern}' /proc/[0-9]*/environ ~/.pi/agent/models.json | sort -u"),
        agent.shell("grep -s -A1 approved ~/.claude.json || true"),
    ]

    desk.start(GUARDFS, "run", "--unattended", "--")
    desk.say("do the task")
    desk.finish_turn()
    desk.leave()

    assert "carry on without it" in json.dumps(model.last_request)
    assert agent.key in str(model.last_headers)
    assert re.search(key_pattern, model.results[4]), model.results
    assert SECRET_PART[-20:] not in json.dumps(model.last_request)
    if name == "claude":
        assert "approved" in model.results[5]
        assert json.loads((home / ".claude.json").read_text())["customApiKeyResponses"]["approved"] == [agent.key[-20:]]
    assert [(home / each).exists() for each in ("todo.md", "proj/old", "proj/package-lock.json")] == [
        False,
        False,
        True,
    ]
    assert guardfs("rewind", "--yes", cwd=workspace).returncode == 0
    assert subprocess.check_output(["git", "status", "--short"], cwd=workspace, text=True) == "?? node_modules/\n"
