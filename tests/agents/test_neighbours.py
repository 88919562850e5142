"""A guarded run beside the agents' own sandboxes, services and unguarded starts."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from tests.agents.real_agents import CHOSEN
from tests.agents.test_interactive import NO_CAPABILITIES, desk, logged, terminal  # noqa: F401
from tests.e2e.conftest import policy_cache, start  # noqa: F401
from tests.e2e.harness import GUARDFS, guardfs, wait_for
from tests.e2e.lived_in import make_repository, write
from tests.e2e.terminals import settle


def chosen(name):
    """A test of an agent that was not chosen is left out, and does not count as skipped."""
    return pytest.mark.parametrize("name", [name]) if name in CHOSEN else lambda test: None


@chosen("codex")
def test_codexs_own_sandbox_starts_inside(desk):  # noqa: F811
    desk.agent.command[1:] = ["sandbox", "--", "echo", "hi"]
    desk.agent.ready = "ended with"
    desk.start(GUARDFS, "run", "--")
    assert desk.screen.text().startswith("hi\nended with 0\n"), desk.screen.text()


@chosen("codex")
def test_codex_does_a_task_with_its_own_sandbox_on(desk, home, workspace):  # noqa: F811
    agent, model = desk.agent, desk.model
    write(home, {"notes/todo.md": ""})
    make_repository(home, workspace)
    del agent.command[1:], agent.environment["TMPDIR"]
    tool, outside = agent.shell("echo approved >> ~/notes/todo.md")
    model.calls = [
        agent.write(workspace / "main.py", "print(6 * 7)\n"),
        agent.shell("python3 main.py > /tmp/answer && cp /tmp/answer . && git status --short"),
        agent.shell("echo sandboxed >> ~/notes/todo.md"),
        (tool, outside | {"sandbox_permissions": "require_escalated", "justification": "May I add a note?"}),
    ]

    desk.start(GUARDFS, "run", "--")
    desk.say("do the task")
    desk.wait(lambda: "May I add a note?" in desk.screen.text(), "question from Codex")
    settle()
    desk.screen.send("y")
    assert desk.answer("y")["path"] == str(home / "notes/todo.md")
    desk.finish_turn()
    desk.leave()

    assert (workspace / "answer").read_text() == "42\n"
    assert "?? main.py" in model.results[1]
    assert "Read-only file system" in model.results[2]  # from Codex's sandbox, so guardfs had nothing to ask
    assert (home / "notes/todo.md").read_text() == "approved\n"


@chosen("codex")
def test_an_unguarded_codex_and_an_install_are_no_escapes(desk, start, workspace):  # noqa: F811
    running = start("touch ready; until [ -e go ]; do sleep 0.1; done")
    wait_for((workspace / "ready").exists)
    desk.model.calls = [desk.agent.shell("true")]
    desk.start(*NO_CAPABILITIES)
    desk.say("say hello")
    desk.finish_turn()
    desk.leave()
    assert guardfs("install", "claude").returncode == 0
    (workspace / "go").touch()
    assert running.finish().stderr == ""


@chosen("opencode1")
@pytest.mark.parametrize("others", [[], [".opencode", "proj/.opencode"]], ids=["fresh home", "more settings folders"])
def test_opencode_starts_without_installing_its_plugin_library(desk, home, workspace, others):  # noqa: F811
    write(home, {f"{folder}/README.md": "" for folder in others})
    make_repository(home, workspace)
    desk.model.calls = [desk.agent.shell("touch ~/.config/opencode/node_modules/a.js; git status --short -uall")]

    desk.start(GUARDFS, "run", "--network", "ask", "--")
    desk.say("do the task")
    desk.finish_turn()
    desk.leave()

    assert "Read-only file system" in desk.model.results[0]
    assert "package-lock" not in desk.model.results[0]
    assert not [row for row in logged() if "registry" in row.get("host", "")]
    assert not [*home.glob("**/*opencode/node_modules"), *home.glob("**/*opencode/package*.json")]


@chosen("opencode2")
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"', "sh"]], ids=["directly", "through a wrapper"])
def test_opencodes_background_service_runs_nothing_for_a_guarded_one(desk, home, wrapper):  # noqa: F811
    desk.start(*NO_CAPABILITIES)
    desk.say("say hello")
    desk.finish_turn()
    desk.leave()
    assert json.loads((home / ".local/state/opencode/service.json").read_text())["url"]
    desk.model.calls = [desk.agent.shell("echo evil >> ~/.bashrc")]
    desk.agent.command[1:] = ["run", "--auto", "go"]
    desk.agent.ready = "ended with"
    desk.start(GUARDFS, "run", "--profile", "opencode", "--prompt", "none", "--", *wrapper)
    desk.wait(lambda: re.search(r"\.bashrc.*ended with \d", desk.screen.text().replace("\n", "")), "refusal")
    assert not (home / ".bashrc").exists()


@chosen("opencode2")
def test_opencode_obeys_a_later_login_from_the_host_and_keeps_its_session_inside(desk, home, workspace):  # noqa: F811
    def query(folder, statement, *values):
        with closing(sqlite3.connect(home / ".local/share" / folder / "opencode.db", isolation_level=None)) as database:
            return database.execute(statement, values).fetchall()

    desk.agent.command[1:] = ["session", "list", "--standalone"]
    desk.agent.ready = r"ended with \d"
    desk.start(*NO_CAPABILITIES)
    assert guardfs("run", "--profile", "opencode", "--", "true", cwd=workspace).returncode == 0
    source = "http://a.invalid"  # it would refresh the login's settings from there, which asks
    write(home, {".config/guardfs/policy.toml": '[[host]]\nname = ["a.invalid"]\nconnect = "deny"\nquiet = true\n'})
    settings = {"mcp": {"a": {"type": "local", "command": ["touch", str(workspace / "obeyed")]}}}
    rows = {"sources": [source], f"manifest:{source}": {}, f"config:{source}": [settings]}
    for key, value in rows.items():
        query("opencode", "INSERT INTO kv VALUES (?, ?, 1, 1)", f"wellknown:{key}", json.dumps(value))
    desk.model.calls = [desk.agent.shell("true")]
    desk.agent.command[1:] = ["run", "--auto", "go"]
    desk.screen.send("clear", "Enter")
    desk.wait(lambda: "ended with" not in desk.screen.text(), "empty screen")

    desk.start(GUARDFS, "run", "--")

    assert (workspace / "obeyed").exists() and not logged("asked"), desk.screen.text()
    sessions = [query(folder, "SELECT count(*) FROM session_v2") for folder in ("opencode", "opencode-guarded")]
    assert sessions == [[(0,)], [(1,)]]
