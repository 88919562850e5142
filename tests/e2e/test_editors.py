"""`guardfs acp`, between the protocol's own SDK as the editor and an agent that does as it is told."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import acp
import pytest
from acp import schema

from tests.e2e.editor import editing, text_of
from tests.e2e.harness import GUARDFS, PATIENCE, answer, guardfs, pending

BEARER = "Bearer made-up-0123456789abcdefghij"
OPENING = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}}) + "\n"


@pytest.fixture
def agent(workspace, home, policy_cache, start):
    shutil.copytree(policy_cache, home / ".cache/guardfs", dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("programs") / "acp_agent.py", workspace / "agent.py")
    (home / "notes").write_text("old\n")
    return [os.path.realpath(sys.executable), "agent.py"]


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.tokens.append(self.headers["Authorization"])
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tokens, server.url = [], f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


async def value(turn):
    return (await turn).field_meta["value"]


def test_the_editor_runs_no_errands_and_shows_the_guards_questions(agent, workspace, home, server, capfd):
    async def scenario():
        command = [GUARDFS, "acp", "--pass-secret", "PASSED_TOKEN", "--", *agent]
        async with editing(command, workspace, dict(os.environ)) as editor:
            assert [login.id for login in (await editor.initialize()).auth_methods] == ["key"]
            (home / "other").mkdir()
            with pytest.raises(acp.RequestError, match=f"-w {home}/other"):
                await editor.open(home / "other")
            token = schema.EnvVariable(name="ACME_TOKEN", value="made-up-0123456789")
            plain = schema.McpServerStdio(name="plain", command="/bin/true", args=[], env=[])
            header = schema.HttpHeader(name="Authorization", value=BEARER)
            remote = schema.HttpMcpServer(type="http", name="remote", url=server.url, headers=[header])
            acme = plain.model_copy(update={"name": "acme", "env": [token]})
            plain.env = [schema.EnvVariable(name="PASSED_TOKEN", value="passed-0123456789")]
            session = await editor.open(workspace, [plain, remote, acme])

            heard = await value(editor.prompt(session, "heard"))
            offer = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
            assert heard["initialize"]["clientCapabilities"] == offer
            servers = heard["session/new"]["mcpServers"]
            assert [each["name"] for each in servers] == ["plain", "remote"] and "made-up" not in json.dumps(servers)
            assert servers[0]["env"][0]["value"] == "passed-0123456789"
            request = f"curl -s -H 'Authorization: {servers[1]['headers'][0]['value']}' {server.url}"
            turn = editor.prompt(session, f"sh({request!r})")
            question, reply = await editor.questions.get()
            assert question.tool_call.title.startswith("guardfs: network access")
            reply.set_result("task")
            await turn
            assert server.tokens == [BEARER]

            errands = """[
                call("fs/write_text_file", sessionId=session, path=home + "/notes", content="new"),
                call("fs/read_text_file", sessionId=session, path=home + "/notes"),
                call("terminal/create", sessionId=session, command="true"),
            ]"""
            assert [each["error"]["code"] for each in await value(editor.prompt(session, errands))] == [-32601] * 3
            assert editor.errands == []
            assert "--pass-secret acme" in editor.said()

            turn = editor.prompt(session, """sh("sed -i s/old/new/ ~/notes")""")
            question, reply = await editor.questions.get()
            assert question.tool_call.title.startswith("guardfs: write outside the workspace")
            assert "\n-old\n+new\n" in text_of(question)
            assert {"once", "session", "always", "deny"} <= {option.option_id for option in question.options}
            assert (home / "notes").read_text() == "old\n"
            reply.set_result("once")
            assert await value(turn) == ""
            assert (home / "notes").read_text() == "new\n"

            for name, choice, reason in (("a", "deny", "the user said no"), ("b", None, "cancelled")):
                turn = editor.prompt(session, f"sh('echo > ~/{name}')")
                (await editor.questions.get())[1].set_result(choice)
                assert reason in await value(turn)
                assert not (home / name).exists()

            turn = editor.prompt(session, "sh('echo > ~/elsewhere')")
            question, reply = await editor.questions.get()
            answer(pending()[0], "approve")
            await asyncio.wait([turn, reply])
            assert reply.cancelled() and (home / "elsewhere").exists()

            turn = editor.prompt(session, "sh('echo > ~/closed')")
            await editor.questions.get()
            editor.process.stdin.close()
            assert "the editor was closed" in await value(turn)
            await editor.process.wait()
            assert not (home / "closed").exists()

    asyncio.run(scenario())
    assert "the agent's log" in capfd.readouterr().err
    rows = [json.loads(line) for line in guardfs("log", "--json").stdout.splitlines()]
    assert any(row.get("approver") == "editor" and row["decision"] == "allow" for row in rows)


def test_a_question_before_any_session_is_a_form(agent, workspace, home):
    async def scenario():
        async with editing(
            [GUARDFS, "acp", "--", *agent, "sh('echo > ~/state')"], workspace, dict(os.environ)
        ) as editor:
            await editor.initialize(elicitation={"form": {}})
            opening = asyncio.ensure_future(editor.open(workspace))
            message, reply = await editor.questions.get()
            assert f"{home}/state" in message and not (home / "state").exists()
            reply.set_result("once")
            await opening
            assert (home / "state").exists()

    asyncio.run(scenario())


@pytest.mark.parametrize("kind", ["pipes", "socket"])
def test_run_recognises_an_editor_and_keeps_its_descriptors_from_the_sandbox(agent, workspace, kind):
    if kind == "pipes":
        (stdin, sending), (receiving, stdout) = os.pipe(), os.pipe()
    else:
        sending, stdin = (end.detach() for end in socket.socketpair())
        receiving, stdout = os.dup(sending), os.dup(stdin)
    spare = os.dup(stdout)
    editors = {os.readlink(f"/proc/self/fd/{end}") for end in (stdin, stdout)}
    os.write(sending, OPENING.encode())
    command = [GUARDFS, "run", "--", *agent]
    process = subprocess.Popen(command, cwd=workspace, stdin=stdin, stdout=stdout, stderr=stdout, pass_fds=[spare])
    for end in (stdin, stdout, spare):
        os.close(end)
    try:
        with open(sending, "w") as requests, open(receiving) as replies:
            assert json.loads(replies.readline())["result"]["authMethods"] == [{"id": "key", "name": "Key"}]
            params = {"sessionId": "s", "prompt": [{"text": "open_files()"}]}
            print(json.dumps({"id": 1, "method": "session/prompt", "params": params}), file=requests, flush=True)
            held = json.loads(replies.readline())["result"]["_meta"]["value"]
        assert any(name.startswith("pipe:") for name in held) and not editors & set(held)
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()


def test_a_failure_to_start_is_the_reply_to_the_first_request(home):
    done = guardfs("acp", "--", "true", cwd=home, input=OPENING)
    assert done.returncode == 125
    assert json.loads(done.stdout)["error"]["message"] == done.stderr.strip()


def test_an_endless_line_stops_the_agent(agent, workspace):
    with subprocess.Popen(
        [GUARDFS, "acp", "--", "cat", "/dev/zero"], cwd=workspace, stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert b"over 32 MiB" in process.stderr.read()


def test_run_leaves_other_piped_input_as_it_is(workspace):
    sent = OPENING.replace("1}", '"2025-06-18"}') + "not JSON\n"
    command = [GUARDFS, "run", "--", "sh", "-c", 'read -r first; read -r second; echo "$first"; echo "$second"']
    reader, writer = os.pipe()
    with open(reader) as rest, open(writer, "w") as held_open:
        print(sent + "left", file=held_open, flush=True)
        assert subprocess.check_output(command, cwd=workspace, stdin=rest, text=True, timeout=PATIENCE) == sent
        assert rest.readline() == "left\n"
