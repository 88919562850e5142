"""The Python interface, on real sandboxes."""

import http.server
import math
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import psutil
import pytest

import guardfs
from tests.e2e import harness
from tests.e2e.harness import PATIENCE, is_running, wait_for

# Three sleepers: one in the command's group, one in a session of its own, and an orphan that ignores SIGTERM.
TREE = "sleep {0} & setsid sleep {0} & (trap '' TERM; setsid sleep {0} &); echo started; wait"


@pytest.fixture(autouse=True)
def clean_machine(home, scratch, policy_cache):
    shutil.copytree(policy_cache, home / ".cache/guardfs", dirs_exist_ok=True)
    yield
    wait_for(lambda: str(scratch) not in Path("/proc/mounts").read_text(), "the mounts to go")
    wait_for(lambda: not list(home.glob(".cache/guardfs/runs/*")), "the janitors to finish")


def sleepers(seconds):
    below = psutil.Process().children(recursive=True)
    listed = psutil.process_iter(["cmdline"])  # which leaves out a process that ends meanwhile
    return [each for each in listed if each.info["cmdline"] == ["sleep", str(seconds)] and each in below]


def listed(box):
    return {(os.path.relpath(each.path, box.workspace), each.change, each.by) for each in box.changes()}


def test_commands_and_files_work_and_the_default_is_to_deny(workspace, home):
    (workspace / "sub").mkdir()
    (home / ".ssh").mkdir()
    (home / ".ssh/id_ed25519").write_text("made up")
    descriptors = len(os.listdir("/proc/self/fd"))
    with guardfs.Sandbox("~/proj") as box:
        done = box.run("pwd; echo 错 >&2; exit 7")
        assert done == guardfs.Result(returncode=7, stdout=f"{workspace}\n", stderr="错\n", refused=[])
        assert box.run(["cat"], input="é" * 500_000).stdout == "é" * 500_000
        assert box.run(["cat"]).stdout == ""
        done = box.run("echo $PWD $A ${HOME-unset} $LANG", cwd="sub", env={"A": "b", "HOME": None})
        assert done.stdout == f"{workspace}/sub b unset C.UTF-8\n"
        assert [box.run(each).returncode for each in (["no-such-program"], "kill -TERM $$")] == [127, 143]
        assert box.run("yes | head -1; ls /proc/self/fd").stdout.split() == ["y", "0", "1", "2", "3"]
        done = box.run("head -c 70000000 /dev/zero")
        assert (len(done.stdout), done.truncated, done.returncode) == (64 << 20, True, 0)
        for wrong in ({"cwd": "missing"}, {"env": {"A=": ""}}, {"env": {"A": 1}}, {"timeout": -1}, {"cwd": "a\0"}):
            with pytest.raises(guardfs.UsageError):
                box.run("true", **wrong)
        for wrong in ({"command": ["echo", 1]}, {"command": None}, {"input": 1}, {"timeout": "1"}):
            with pytest.raises(guardfs.UsageError):
                box.run(**{"command": "true"} | wrong)
        with pytest.raises(guardfs.UsageError, match="text or bytes"):
            box.write_file("empty", None)

        done = box.run("echo x > ~/note; true")
        assert [(each.operation, each.path) for each in done.refused] == [("create", f"{home}/note")]
        assert [each.risk_type for each in box.run("git push -f").refused] == ["dangerous_command"]
        assert box.run("true").refused == []

        box.write_file("-new/a 'b.bin", bytes(range(256)))
        assert box.read_file("-new/a 'b.bin") == (workspace / "-new/a 'b.bin").read_bytes() == bytes(range(256))
        box.write_file("/tmp/private", "")
        assert box.read_file("/tmp/private") == b""
        box.run("ln -s ~/note link; mkfifo fifo")
        for path in ("~/note", "link", ".mcp.json"):
            with pytest.raises(guardfs.RefusedError, match="was refused"):
                box.write_file(path, "x")
        for path, error in {
            "~/.ssh/id_ed25519": PermissionError,
            "no": FileNotFoundError,
            "sub": IsADirectoryError,
        }.items():
            with pytest.raises(error):
                box.read_file(path)
        with pytest.raises(OSError, match="Illegal seek"):
            box.read_file("fifo")
        with pytest.raises(guardfs.UsageError, match="draft=True"):
            box.accept()
    assert not (home / "note").exists()
    assert len(os.listdir("/proc/self/fd")) == descriptors
    with pytest.raises(guardfs.SandboxClosedError):
        box.run("true")


def test_the_approver_decides_and_anything_but_a_yes_is_a_no(workspace, home):
    asked, replies, never = [], queue.Queue(), threading.Event()

    def approver(question):
        asked.append(question)
        reply = replies.get_nowait()
        return reply() if callable(reply) else reply

    def write(reply, line="echo x >> ~/note"):
        replies.put(reply)
        return box.run(line)

    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    threads = threading.active_count()
    with server, guardfs.Sandbox(workspace, approver=approver) as box:
        assert write(guardfs.Answer(False, reason="not today")).refused[0].reason == "not today"
        assert (asked[0].path, asked[0].risk_type, asked[0].rule) == (f"{home}/note", "write_outside_workspace", None)
        for reply in (False, None, "no", lambda: 1 / 0, sys.exit, guardfs.Answer(True, scope="forever")):
            done = write(reply)
            assert (done.returncode, len(done.refused), replies.empty()) == (1, 1, True)
        assert not (home / "note").exists()
        assert write(True).returncode == 0
        assert write(guardfs.Answer(True, scope="session")).returncode == 0
        count = len(asked)
        assert box.run("echo x >> ~/note").returncode == 0
        assert ((home / "note").read_text(), len(asked)) == ("x\nx\nx\n", count)

        fetch = f"curl -sSf -o /dev/null --noproxy '*' http://localhost:{server.server_port}/"
        assert [each.port for each in write(False, fetch).refused] == [server.server_port]
        assert write(True, fetch).returncode == 0
        assert (asked[-1].risk_type, asked[-1].port) == ("network_access", server.server_port)

        replies.put(never.wait)
        with pytest.raises(guardfs.CommandTimeoutError):
            box.run("echo x > ~/other", timeout=0.3)
    never.set()
    wait_for(lambda: threading.active_count() == threads, "the approver's threads to end")
    server.shutdown()
    assert not (home / "other").exists()


def test_a_no_holds_for_its_own_command_whatever_others_run(workspace, home):
    asked = []

    def approver(question):
        asked.append(os.path.basename(question.path))
        return False

    with guardfs.Sandbox(workspace, approver=approver) as box, ThreadPoolExecutor() as pool:
        box.run("mkfifo /tmp/go /tmp/denied /tmp/wait")
        again = pool.submit(box.run, "echo > ~/a; echo > /tmp/denied; read < /tmp/go; echo > ~/a")
        box.run("read < /tmp/denied", timeout=PATIENCE)
        box.run("echo > /tmp/go", timeout=PATIENCE)
        assert again.result(PATIENCE).returncode == 1
        assert asked == ["a"]

        waiting = pool.submit(box.run, "read < /tmp/wait; echo > ~/e")
        box.run("exec 3> /tmp/wait; echo > ~/b; echo > ~/c; echo > ~/d", timeout=PATIENCE)
        waiting.result(PATIENCE)
        assert asked == list("abcde")


def test_a_commands_variables_bring_no_secret_back(workspace, monkeypatch):
    own, later = ("ghp_" + word * 6 for word in ("MadeUp", "Later9"))
    for name, value in {"GH_TOKEN": own, "DB_PASSWORD": "made-up-withheld", "MY_KEY": "made-up-passed"}.items():
        monkeypatch.setenv(name, value)
    (workspace / ".env").write_text(f"GH_TOKEN={own}\n")
    with guardfs.Sandbox(workspace, pass_secret="MY_KEY") as box:
        usual = box.run(["env"]).stdout
        assert "GH_TOKEN=ghp_" in usual and "MY_KEY=made-up-passed" in usual
        assert own not in usual and "made-up-withheld" not in usual
        assert box.run(["env"], env=os.environ).stdout == usual
        given = {"GITHUB_TOKEN": later, "COPY": f"x {own}", "DB_PASSWORD": "for-a-test", "MY_KEY": later[::-1]}
        token, copy, *others = box.run(["printenv", *given], env=given).stdout.splitlines()
        assert (token[:4], len(token), others) == ("ghp_", len(later), ["for-a-test", later[::-1]])
        assert token != later and f"GH_TOKEN={copy[2:]}\n" in usual

        for count in range(1, 21):  # the edit of a file that shows stand-ins has landed when the call returns
            box.run("echo A=1 >> .env")
            assert (workspace / ".env").read_text() == f"GH_TOKEN={own}\n" + "A=1\n" * count


def test_a_slow_approver_is_a_no_and_the_person_can_answer_in_its_place(workspace, home):
    never = threading.Event()
    with guardfs.Sandbox(workspace, approver=lambda _: never.wait(), timeout=0.2, fail_on_refusal=True) as box:
        done = box.run("touch ~/late; true")
        assert (done.returncode, [each.decision for each in done.refused]) == (3, ["timeout"])
        assert [box.run(line).returncode for line in ("true", "exit 7")] == [0, 7]
        never.set()
    with guardfs.Sandbox(workspace, prompt="socket", timeout=math.inf) as box, ThreadPoolExecutor() as pool:
        writing = pool.submit(box.write_file, "~/wanted", "x")
        harness.answer(wait_for(harness.pending)[0], "approve")
        writing.result(PATIENCE)
    assert ((home / "late").exists(), (home / "wanted").read_text()) == (False, "x")


def test_commands_run_side_by_side_and_each_ends_with_its_own_tree(workspace, home, caplog):
    caplog.set_level("INFO", "guardfs")

    def give_up(stream, text):
        wait_for(lambda: len(sleepers(902)) == 3)
        raise KeyboardInterrupt

    with guardfs.Sandbox(workspace) as box, ThreadPoolExecutor() as pool:
        box.run("mkfifo /tmp/go /tmp/job; { read < /tmp/job; seq 100000; echo > /tmp/job; sleep 900; } &")
        heard = queue.Queue()
        waiting = pool.submit(box.run, "echo waiting; read < /tmp/go; touch ~/a", on_output=lambda *it: heard.put(it))
        assert heard.get(timeout=PATIENCE) == ("stdout", "waiting\n")
        assert [each.path for each in box.run("touch ~/b").refused] == [f"{home}/b"]

        with pytest.raises(guardfs.CommandTimeoutError) as caught:
            box.run(TREE.format(901), timeout=0.3)
        assert (sleepers(901), caught.value.result.returncode) == ([], 137)
        with pytest.raises(KeyboardInterrupt):
            box.run(TREE.format(902), on_output=give_up)
        assert sleepers(902) == []

        box.run("echo > /tmp/go")
        assert [each.path for each in waiting.result(PATIENCE).refused] == [f"{home}/a"]
        box.run("echo > /tmp/job; read < /tmp/job", timeout=PATIENCE)  # the job's late output has not ended it
        wait_for(lambda: sleepers(900))

        assert box.run("setsid sleep 903 & kill -KILL $PPID; wait").returncode == 137
        wait_for(lambda: not sleepers(903))
        assert box.run("echo still here").stdout == "still here\n"
        running = pool.submit(box.run, "sleep 904")
        wait_for(lambda: sleepers(904))
        box.close()
        assert sleepers(900) == sleepers(904) == []
        assert "sleep 904" in caplog.text and "launcher.py" not in caplog.text
        with pytest.raises(guardfs.SandboxClosedError):
            running.result(PATIENCE)


def test_each_run_is_a_command_and_can_be_taken_back_while_the_sandbox_is_open(workspace):
    for name in ("kept", "gone", "edited"):
        (workspace / name).write_text("mine")
    with guardfs.Sandbox(workspace) as box:
        assert box.run("mkdir -p young/x && touch young/x/y && rm -r young").refused == []
        box.run("mkdir -p older/build; echo x | tee older/file older/build/not-copied")
        assert [each.operation for each in box.run(["rm", "-r", "older"]).refused] == ["exec"]
        box.run(["rm", "gone"])
        box.write_file("edited", "theirs")
        (workspace / "by-hand").write_text("mine")
        own = {("gone", "deleted", "run"), ("edited", "changed", "run"), ("older/file", "added", "run")}
        assert own | {("by-hand", "added", "other")} <= listed(box)
        assert "rm gone" in harness.guardfs("review", box.session).stdout

        box.rewind("gone")
        assert box.run("cat gone edited").stdout == "minetheirs"
        box.rewind()
        assert box.run("cat edited; ls").stdout.split() == ["mineby-hand", "edited", "gone", "kept"]
        assert not [each for each in listed(box) if each[2] == "run"]
        box.run("echo again > kept; echo again > edited")
        (workspace / "edited").write_text("mine, later")  # at once, so it counts on `run` having recorded its writes
    with pytest.raises(guardfs.IncompleteError, match="edited"):
        box.rewind()
    assert [(workspace / name).read_text() for name in ("kept", "edited")] == ["mine", "mine, later"]


def test_a_draft_is_accepted_or_discarded_while_the_sandbox_is_open(workspace):
    def real():
        return {each.name: each.read_text() for each in workspace.iterdir()}

    with guardfs.Sandbox(workspace, draft=True) as box:
        box.run("printf 1 > wanted; printf 2 > unwanted")
        assert (real(), listed(box)) == ({}, {("wanted", "added", "run"), ("unwanted", "added", "run")})
        with pytest.raises(guardfs.UsageError, match="discard"):
            box.rewind()
        box.accept("wanted")
        assert (real(), box.read_file("unwanted")) == ({"wanted": "1"}, b"2")
        box.discard()
        assert box.run("ls; printf 3 > wanted").stdout == "wanted\n"
    assert real() == {"wanted": "1"}
    box.accept()
    box.discard()  # nothing is left, which is no error
    assert real() == {"wanted": "3"}


CALLER = """
import os, sys, time, guardfs
box = guardfs.Sandbox()
print(box.run("test -t 0 || test -t 1 || test -t 2 || true </dev/tty").returncode, flush=True)
if not os.fork():
    sys.exit()
os.wait()
if not (fork := os.fork()):
    os.read(0, 1)
    os._exit(0)
box.run("setsid sleep 905 & sleep 905")
"""


def test_the_sandbox_has_no_terminal_and_dies_with_its_caller_though_a_fork_lives_on(workspace, scratch):
    keyboard, terminal = os.openpty()
    argv = ["setsid", "--ctty", sys.executable, "-c", "import signal; signal.signal(1, signal.SIG_IGN)" + CALLER]
    with subprocess.Popen(argv, cwd=workspace, stdin=terminal, stdout=subprocess.PIPE, stderr=terminal) as caller:
        try:
            assert caller.stdout.readline() == b"1\n"
            wait_for(lambda: len(sleepers(905)) == 2)
            below = psutil.Process(caller.pid).children(recursive=True)
            assert len([each for each in below if each.terminal()]) == 1  # the fork
            sandbox = [each for each in below if not each.terminal()]
            caller.send_signal(signal.SIGKILL)
            wait_for(lambda: not any(map(is_running, sandbox)), "the sandbox to end")
            assert not list(scratch.glob("run/guardfs/*.sock"))
        finally:
            caller.kill()
            os.close(keyboard)
            os.close(terminal)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_async_twin(workspace, home, backend):
    async def approver(question):
        await anyio.sleep(0)
        return question.path == f"{home}/yes" or await anyio.sleep_forever()

    async def main():
        async with guardfs.AsyncSandbox(workspace, approver=approver) as box:
            await box.write_file("~/yes", "x")
            assert await box.read_file("~/yes") == b"x"
            started = anyio.Event()
            async with anyio.create_task_group() as group:
                group.start_soon(
                    lambda: box.run(TREE.format(906) + " & touch ~/no", on_output=lambda *_: started.set())
                )
                await started.wait()
                assert (await box.run("echo beside")).stdout == "beside\n"
                await anyio.to_thread.run_sync(wait_for, lambda: harness.pending() and len(sleepers(906)) == 3)
                group.cancel_scope.cancel()
            assert sleepers(906) == []
            with pytest.raises(guardfs.CommandTimeoutError):
                await box.run("sleep 907", timeout=0)

    anyio.run(main, backend=backend)
    assert not (home / "no").exists()


def test_errors_keep_their_type_and_name_the_remedy(workspace, home):
    (home / "broken.toml").write_text("[[path")
    with pytest.raises(guardfs.PolicyError, match=r"broken\.toml"):
        guardfs.Sandbox(workspace, policy=home / "broken.toml")
    with pytest.raises(guardfs.UsageError, match="holds your whole home"):
        guardfs.Sandbox("~")
    for wrong in (
        {"approver": anyio.sleep},
        {"approver": print, "prompt": "auto"},
        {"allow": [object()]},
        {"workspace": []},
    ):
        with pytest.raises(guardfs.UsageError):
            guardfs.Sandbox(**{"workspace": workspace} | wrong)
    socket.setdefaulttimeout(0.001)
    try:
        box = guardfs.Sandbox(workspace, network="none", exec_gate=False, checkpoints=False)
        assert box.run("sleep 0.05").returncode == 0
    finally:
        socket.setdefaulttimeout(None)
    with box:
        for needs_checkpoints in (box.changes, box.rewind):
            with pytest.raises(guardfs.IncompleteError, match="has no checkpoints"):
                needs_checkpoints()
        [status] = harness.client.request_all({"type": "status"})
        os.kill(status["pid"], signal.SIGKILL)
        with pytest.raises(guardfs.SandboxClosedError, match="Open a new one"):
            box.run("true")
