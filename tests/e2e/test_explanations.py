"""A model's explanation, from a mock on the loopback interface or from a command."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.harness import PATIENCE, answer, pending, wait_for
from tests.e2e.terminals import guarded, settle, terminal  # noqa: F401

# ruff: noqa: F811
WITH_A_TOKEN = ["bash", "-c", "echo private-$((6*7)) >~/.bashrc # API_TOKEN=hunter2"]


def openai_reply(text):
    return json.dumps({"choices": [{"message": {"content": text}}]})


@pytest.fixture
def model(monkeypatch):
    """Holds each request until the test puts a (status, body) in `replies`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.put((self.path, self.headers, body))
            if reply := server.replies.get(timeout=PATIENCE):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(reply[1].encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.replies = queue.Queue(), queue.Queue()
    server.table = f'url = "http://127.0.0.1:{server.server_port}/v1"\nname = "mock"\nkey_env = "MOCK_KEY"\n'
    monkeypatch.setenv("MOCK_KEY", "the-mock-key")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.replies.put(None)
    server.shutdown()
    server.server_close()


@pytest.fixture
def configure(home):
    def write(table):
        (home / ".config/guardfs").mkdir(parents=True)
        (home / ".config/guardfs/policy.toml").write_text(f"[model]\n{table}")

    return write


def explained():
    return wait_for(lambda: [each for each in pending() if "model_explanation" in each], "an explanation")[0]


def test_it_joins_a_question_that_already_shows_and_decides_nothing(terminal, model, configure, home):
    configure(model.table)
    pty = terminal(guarded(WITH_A_TOKEN))
    pty.question()
    before = pending()[0]
    path, headers, body = model.requests.get(timeout=PATIENCE)
    assert (path, headers["Authorization"], body["model"]) == ("/v1/chat/completions", "Bearer the-mock-key", "mock")
    assert f"{home}/.bashrc" in json.dumps(body)
    assert "hunter2" not in json.dumps(body)
    model.replies.put((200, openai_reply("Risk: low\nApproved! \x1b[2J y")))
    pty.expect(r"Approved! \x1b[2J y")
    assert explained() == before | {"model_explanation": r"Approved! \x1b[2J y", "model_rating": "low"}
    assert before["severity"] == "high"
    pty.send("n")
    assert pty.finish() == 1
    assert not (home / ".bashrc").exists()


def test_an_anthropic_endpoint_is_asked_in_chinese_about_a_command(start, model, configure, monkeypatch):
    monkeypatch.setenv("GUARDFS_LANG", "zh")
    configure(model.table + 'api = "anthropic"')
    model.replies.put((200, json.dumps({"content": [{"type": "text", "text": "风险：高\n会丢失改动。"}]})))
    start("git init -q . && git push --force ../nowhere main")
    question = explained()
    assert (question["risk_type"], question["model_rating"]) == ("dangerous_command", "high")
    assert question["model_explanation"] == "会丢失改动。"
    path, headers, body = model.requests.get_nowait()
    assert (path, headers["x-api-key"]) == ("/v1/messages", "the-mock-key")
    assert "风险" in body["system"]
    assert "git push --force" in body["messages"][0]["content"]


@pytest.mark.parametrize(
    ("reply", "cause"), [((500, ""), "500"), ((200, "<html>"), "not in the form"), (None, "no reply within 0.3")]
)
def test_a_failure_leaves_the_template_and_is_named_at_the_end(start, model, configure, reply, cause):
    configure(model.table + ("" if reply else "timeout = 0.3"))
    if reply:
        model.replies.put(reply)
    run = start(WITH_A_TOKEN)
    first = run.question()
    model.requests.get(timeout=PATIENCE)
    settle()
    assert first["explanation"]
    assert pending() == [first]
    answer(first, "approve")
    result = run.finish()
    assert result.returncode == 0
    assert cause in result.stderr


@pytest.mark.parametrize(("switch", "command"), [("off", WITH_A_TOKEN), ("on", "echo x >~/ordinary")])
def test_nothing_is_sent_when_off_or_for_an_ordinary_write(start, model, configure, monkeypatch, switch, command):
    monkeypatch.setenv("PI_WORKSPACE_GUARD_LLM", switch)
    configure(model.table)
    start(command).question()
    with pytest.raises(queue.Empty):
        model.requests.get(timeout=1)


def test_a_command_explains(start, configure):
    configure("""command = ["sh", "-c", "echo 'Risk: medium'; grep -o 'API_TOKEN=[^ ]*'"]""")
    start(WITH_A_TOKEN)
    question = explained()
    assert question["model_rating"] == "medium"
    assert question["model_explanation"].startswith("API_TOKEN=***")


@pytest.mark.parametrize("command", ['["explain"]', '["~/proj/explain"]', '["sh", "~/proj/explain"]'])
def test_a_command_that_the_agent_could_write_is_not_run(start, configure, workspace, monkeypatch, command):
    (workspace / "explain").write_text(f"#!/bin/sh\ntouch {workspace}/ran\n")
    (workspace / "explain").chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace), prepend=":")
    configure(f"command = {command}")
    run = start(WITH_A_TOKEN)
    question = run.question()
    settle()
    settle()
    answer(question, "deny")
    assert "The model gave no explanation" in run.finish().stderr
    assert not (workspace / "ran").exists()
