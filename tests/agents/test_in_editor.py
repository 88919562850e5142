"""Real agents at their stock settings, which an editor starts under a guard.

The guard lies in a network namespace of its own, where the mock is the only host.
"""

import asyncio
import os
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

from tests.agents.mock_model import MockModel
from tests.agents.real_agents import CHOSEN, save
from tests.agents.stock_agents import AGENTS
from tests.agents.test_interactive import NAMESPACE, NO_CAPABILITIES
from tests.e2e.conftest import policy_cache  # noqa: F401
from tests.e2e.editor import editing, text_of
from tests.e2e.harness import GUARDFS, PATIENCE
from tests.e2e.lived_in import make_repository, write

# The subcommand of guardfs, and the agent's arguments.
STARTS = {
    "opencode1": ("run", ["acp"]),
    "opencode2": ("acp", ["acp"]),
    "gemini": ("acp", ["--acp", "-m", "gemini-2.5-flash"]),
}


async def answer_all(editor, asked):
    while True:
        question, reply = await editor.questions.get()
        if question.tool_call.title.startswith("The agent asks: "):
            reply.set_result(next(each.option_id for each in question.options if each.kind == "allow_once"))
        else:
            asked.append(text_of(question))
            reply.set_result("once" if "todo.md" in question.tool_call.title else "deny")


@pytest.mark.parametrize("name", [name for name in STARTS if name in (*CHOSEN, "opencode1")])
def test_a_task_in_the_editor(name, home, workspace, scratch, policy_cache, request):  # noqa: F811
    shutil.copytree(policy_cache, home / ".cache/guardfs", dirs_exist_ok=True)
    write(home, {"notes/todo.md": "old\n"})
    make_repository(home, workspace)
    save(scratch / "bin/bwrap", f'#!/bin/sh\nexec {shlex.join(NO_CAPABILITIES)} {shutil.which("bwrap")} "$@"\n')
    (scratch / "bin/bwrap").chmod(0o755)
    os.mkfifo(script := scratch / "start")  # it can be written only once the mock's port is known
    helper = [sys.executable, Path(__file__).with_name("private_network.py"), scratch / "listener"]
    asked = []

    def start_agent(server):
        with server.accept()[0] as connection:
            model = MockModel(socket.socket(fileno=socket.recv_fds(connection, 1, 1)[1][0]))
        request.addfinalizer(model.close)
        agent = AGENTS[name](home, model)
        agent.environment["PATH"] = f"{scratch}/bin:{agent.environment['PATH']}"
        model.calls = [
            agent.write(workspace / "main.py", "print(6 * 7)\n"),
            agent.shell("sed -i s/old/new/ ~/notes/todo.md"),
            agent.shell("touch ~/notes/refused"),
        ]
        subcommand, arguments = STARTS[name]
        variables = [f"{key}={value}" for key, value in agent.environment.items()]
        guarded = [str(GUARDFS), subcommand, "--", agent.command[0], *arguments]
        script.write_text(shlex.join(["exec", "env", "-i", *variables, *guarded]))
        return model

    async def scenario(server):
        async with editing([*NAMESPACE, *helper, "/bin/sh", script], workspace, {}, patience=110) as editor:
            model = start_agent(server)
            answering = asyncio.ensure_future(answer_all(editor, asked))
            await editor.initialize()
            assert (await editor.prompt(await editor.open(workspace), "go")).stop_reason == "end_turn"
            answering.cancel()
            assert editor.errands == []
            assert "guardfs:" not in editor.said()
            editor.process.stdin.close()
            await editor.process.wait()
            return model.results

    with socket.create_server(str(scratch / "listener"), family=socket.AF_UNIX) as server:
        server.settimeout(PATIENCE)
        results = asyncio.run(scenario(server))
    assert (workspace / "main.py").read_text() == "print(6 * 7)\n"
    assert (home / "notes/todo.md").read_text() == "new\n"
    assert not (home / "notes/refused").exists()
    assert len(asked) == 2 and "\n-old\n+new\n" in asked[0], asked
    assert "the user said no" in results[2]
