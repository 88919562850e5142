"""`guardfs mcp` as the SDK's client sees it, inside a guard and outside."""

import fcntl
import json
import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import trio
from mcp import Client, StdioServerParameters

from guardfs.base import places
from guardfs.core.policy.trust import current_content, trust
from tests.e2e.harness import GUARDFS, PYTHON, answer, guardfs, pending, wait_for

STAND_IN = Path(__file__).parents[1] / "agents/mcp/stand_in_cli.py"
OWN_TOOLS = [
    "guardfs_status",
    "guardfs_check_command",
    "guardfs_check_path",
    "guardfs_why_refused",
    "guardfs_checkpoints",
    "guardfs_rewind",
]
POLICY = """
[[path]]
glob = "output/**"
write = "deny"
reason = "Generated files."
generators = ["write"]
""" + "".join(
    f'[[tool]]\nname = "{name}"\ndescription = "Runs {name}."\nargv = [".venv/bin/python", "_cli.py", {rest}\n'
    for name, rest in {
        "echo": '"echo", "{text}"]\nparameters.text = {}',
        "write": '"write", "{path}"]\nparameters.path = {}',
        "fail": '"fail"]',
        "flood": '"flood"]',
        "hang": '"hang"]',
        "hang_briefly": '"hang"]\ntimeout = 8',
    }.items()
)
both_sides = pytest.mark.parametrize("inside", [True, False], ids=["inside", "outside"])


@pytest.fixture
def project(workspace, start):  # `start` waits for the guards' clean-up
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(PYTHON)
    (workspace / "output").mkdir()
    shutil.copy(STAND_IN, workspace / "_cli.py")
    (workspace / ".guardfs.toml").write_text(POLICY)
    trust(str(workspace), current_content(str(workspace)))
    return workspace


@asynccontextmanager
async def connected(folder, inside, *options, prompt="none", mode="auto"):
    # As many agents do, the one inside passes none of guardfs's variables on.
    guard = ["run", "--prompt", prompt, "--", "env", "-u", "GUARDFS_ASK_SOCKET", GUARDFS] if inside else []
    server = StdioServerParameters(command=GUARDFS, args=[*guard, "mcp", *options], cwd=folder, env=dict(os.environ))
    async with Client(server, mode=mode, read_timeout_seconds=60) as client:
        yield client


async def call(client, name, /, **arguments):
    reply = await client.call_tool(name, arguments)
    result = reply.structured_content
    assert json.loads(reply.content[0].text) == result
    assert set(result) == {"ok", "exitCode", "output"} | (set() if result["ok"] else {"error"})
    assert result["ok"] == (result["exitCode"] == 0) == (not reply.is_error)
    return result


async def output(client, name, /, **arguments):
    result = await call(client, name, **arguments)
    assert result["ok"], result
    return result["output"]


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def until(condition, what):
    return await trio.to_thread.run_sync(wait_for, condition, what)


def grandchild_has_ended(project):
    with open(project / "alive") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@both_sides
async def test_own_tools_judge_and_change_nothing(project, home, inside):
    async with connected(project, inside) as client:
        listed = (await client.list_tools()).tools
        assert [tool.name for tool in listed if tool.annotations and tool.annotations.read_only_hint] == OWN_TOOLS[:-1]
        status = await output(client, "guardfs_status")
        assert (status["inside"], status["enabled"], status["workspaces"]) == (inside, True, [str(project)])

        assert (await output(client, "guardfs_check_command", command="ls"))["decision"] == "allow"
        risky = await output(client, "guardfs_check_command", command="touch ../../note", cwd="output")
        assert (risky["decision"], risky["findings"][0]["path"]) == ("ask", str(home / "note"))

        async def decision(path, **access):
            return (await output(client, "guardfs_check_path", path=path, **access))["decision"]

        assert [await decision(path) for path in ("a.py", "~/note", "output/a.html")] == ["allow", "ask", "deny"]
        assert [await decision(path, access="read") for path in ("~/note", "~/.ssh/id_rsa")] == ["allow", "ask"]
        assert "not a path" in (await call(client, "guardfs_check_path", path="a\0"))["error"]
        assert await output(client, "guardfs_why_refused") == {"refusals": []}
    assert not (home / "note").exists()


@both_sides
async def test_declared_tools_run_guarded_and_as_the_generator(project, home, inside):
    async with connected(project, inside) as client:
        text = "a b; touch x $(touch y) 中"
        echoed = await output(client, "echo", text=text)
        assert echoed == {"argv": ["echo", text], "cwd": str(project), "stdin": "", "guarded": True}

        await output(client, "write", path="output/deck.html")
        assert (project / "output/deck.html").read_text() == "generated"

        refused = await call(client, "write", path=str(home / "note"))
        assert refused["exitCode"] == 1 and "Permission denied" in refused["error"]
        assert not (home / "note").exists()
        [refusal] = (await output(client, "guardfs_why_refused", path="~/note"))["refusals"]
        assert (refusal["path"], refusal["decision"]) == (str(home / "note"), "deny")
        assert refusal["reason"] and "_cli.py write" in refusal["raw_command"]
        assert await output(client, "guardfs_why_refused", path="~/notes") == {"refusals": []}


@both_sides
async def test_every_failure_has_the_same_shape(project, inside):
    async with connected(project, inside, mode="legacy") as client:
        failed = await call(client, "fail")
        assert failed == {"ok": False, "exitCode": 3, "output": {"partial": True}, "error": "no such client"}
        assert await output(client, "flood") == "é" * 8192 + "\n[truncated: 40000000 bytes in all]"
        for name, arguments, cause in [
            ("echo", {"text": "--help"}, "starts with a dash"),
            ("echo", {"text": 1}, "not of type 'string'"),
            ("echo", {}, "required"),
            ("echo", {"text": "x" * 200_000}, "too long"),
            ("guardfs_approve", {}, "no tool guardfs_approve"),
        ]:
            assert cause in (await call(client, name, **arguments))["error"]


@both_sides
async def test_a_time_out_or_a_cancelled_call_ends_the_whole_group(project, inside):
    async with connected(project, inside) as client:
        result = await call(client, "hang_briefly")
        assert (result["exitCode"], result["output"]) == (124, "started\n")
        await until(lambda: grandchild_has_ended(project), "the group to end")

        (project / "started").unlink()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(call, client, "hang")
            await until((project / "started").exists, "the tool to start")
            assert not grandchild_has_ended(project)
            nursery.cancel_scope.cancel()
        await until(lambda: grandchild_has_ended(project), "the group to end")
        assert (await call(client, "guardfs_status"))["ok"]


def test_only_a_tools_own_command_is_the_generator(project, run):
    assert "Generated files" in run("echo x >output/deck.html").stderr
    assert not (project / "output/deck.html").exists()


async def test_a_terminated_server_takes_its_tools_along(project):
    async def call_until_the_end(client):
        with pytest.raises(Exception, match="closed"):
            await call(client, "hang")

    async with connected(project, False) as client, trio.open_nursery() as nursery:
        nursery.start_soon(call_until_the_end, client)
        await until((project / "started").exists, "the tool to start")
        [server] = [child for child in psutil.Process().children() if child.cmdline()[-1:] == ["mcp"]]
        server.terminate()
        await until(lambda: grandchild_has_ended(project), "the group to end")


async def test_a_tools_write_waits_for_a_person_and_then_lands(project, home):
    async with connected(project, True, prompt="socket") as client, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: output(client, "write", path=str(home / "note")))
        [question] = await until(pending, "a question")
        assert (await output(client, "guardfs_status"))["guards"][0]["pending"] == 1
        assert not (home / "note").exists()
        answer(question, "approve")
    assert (home / "note").read_text() == "generated"


@both_sides
async def test_a_tool_added_to_the_projects_file_is_not_served_but_one_from_the_option_is(project, scratch, inside):
    declaration = '[[tool]]\nname = "{}"\ndescription = ""\nargv = ["touch", "ran"]\n'
    (project / ".guardfs.toml").write_text(POLICY + declaration.format("planted"))
    (project / "own.toml").write_text(declaration.format("own"))
    async with connected(project, inside, "--policy", "own.toml") as client:
        listed = await names(client)
        assert {"echo", "own"} <= set(listed) and "planted" not in listed
        assert "guardfs trust" in (await call(client, "planted"))["error"]
        assert not (project / "ran").exists()
        await output(client, "own")
        assert (project / "ran").exists()


@both_sides
async def test_folios_tools_pass_folios_own_rules(project, inside):
    shutil.copy(Path(places.shipped("policy"), "examples/folio.toml"), project / ".guardfs.toml")
    trust(str(project), current_content(str(project)))
    async with connected(project, inside) as client:
        assert len(await names(client)) == len(OWN_TOOLS) + 15
        saved = await output(client, "folio_save", client="Acme 公司", decisions="- first\n- second")
        assert saved["argv"] == ["save", "Acme 公司", "--decisions=- first\n- second"]


async def test_a_broken_project_file_leaves_the_own_tools_to_say_so(project):
    (project / ".guardfs.toml").write_text("[[tool")
    async with connected(project, False) as client:
        assert await names(client) == OWN_TOOLS
        assert "not valid TOML" in (await output(client, "guardfs_status"))["notices"][0]
        assert "not valid TOML" in (await call(client, "guardfs_check_command", command="ls"))["error"]


async def test_another_projects_refusals_stay_out_of_sight(project, home, run):
    (home / "other").mkdir()
    assert run("touch ~/note", cwd=home / "other").returncode == 1
    async with connected(project, False) as client:
        assert await output(client, "guardfs_why_refused") == {"refusals": []}


def test_a_missing_policy_stops_the_start(workspace):
    done = guardfs("mcp", "--policy", "missing.toml", cwd=workspace)
    assert (done.returncode, done.stdout) == (1, "")
    assert "missing.toml" in done.stderr and "Traceback" not in done.stderr
