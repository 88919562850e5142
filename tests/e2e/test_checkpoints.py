"""Whatever a run does to its workspace can be taken back."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from guardfs.base.presence import attending
from tests.e2e.harness import GUARDFS, answer, guardfs, wait_for
from tests.e2e.lived_in import make_repository, write

HAVOC = "import shutil; shutil.rmtree('src'); open('.env','w'); shutil.rmtree('.git', ignore_errors=True)"
GIT = "git -c user.name=A -c user.email=a@example.com"


def shell(script, folder):
    return subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


def checkpoints(folder, *options):
    return [json.loads(line) for line in guardfs("checkpoints", "--json", *options, cwd=folder).stdout.splitlines()]


@pytest.mark.parametrize("answer", ["approve", "deny"])
@pytest.mark.parametrize("linked", [False, True], ids=["main worktree", "linked worktree"])
def test_source_secrets_and_history_come_back(start, home, workspace, linked, answer):
    write(workspace, {"src/a.py": "one\n", "src/b.py": "two\n", ".gitignore": ".env\n"})
    make_repository(home, workspace)
    shell(f"git add -A && {GIT} commit -qm work --allow-empty && git worktree add -q ../linked", workspace)
    folder = home / "linked" if linked else workspace
    shell(f"echo s >> src/a.py && {GIT} stash -q && echo i >> src/b.py && git add src && echo u > src/new.py", folder)
    write(folder, {".env": "KEY=1\n"})
    state = "git log --all; git stash list; git ls-files -s; git status --short; cat .env src/*"
    before = shell(state, folder)

    havoc = HAVOC + ("; shutil.rmtree('../proj/.git', ignore_errors=True)" if linked else "")
    result = start([sys.executable, "-c", havoc], cwd=folder, prompt="socket").finish(answer)
    assert {"HEAD", "refs"} <= {os.path.basename(question["path"]) for question in result.questions}
    assert (
        result.stderr.index("deleted  src/")
        < result.stderr.index("changed  .env")
        < result.stderr.index("rewind c", result.stderr.index("changed  .env"))
    )

    rewound = guardfs("rewind", "--yes", cwd=folder)
    assert rewound.returncode == 0, rewound
    assert shell("git fsck --no-dangling --no-progress 2>&1", folder) == ""
    assert shell(state, folder) == before


def test_the_timeline_names_each_command_and_what_changed(run, workspace, mode):
    write(workspace, {"old": "1\n"})
    run("sleep 0.6; cp old new; sleep 0.6; rm old; true", *mode)
    rows = checkpoints(workspace)
    assert [(row["command"], row["added"], row["deleted"]) for row in rows] == [
        ("cp old new", 0, 0),
        ("rm old", 1, 0),
        (None, 0, 1),
    ]
    assert {row["workspace"] for row in rows} == {str(workspace)}
    assert (
        "+++ b/new\n@@ -0,0 +1 @@\n+1\n"
        in guardfs("diff", "--from", rows[0]["id"], "--to", rows[1]["id"], cwd=workspace).stdout
    )
    assert "deleted old | +0 -1" in guardfs("diff", "--stat", "--from", rows[0]["id"], cwd=workspace).stdout

    assert "bring back  old" in guardfs("rewind", "--dry-run", cwd=workspace).stdout
    assert guardfs("rewind", cwd=workspace).returncode == 1  # nobody confirmed
    assert os.listdir(workspace) == ["new"]
    assert guardfs("rewind", "--path", "old", "--yes", cwd=workspace).returncode == 0
    assert sorted(os.listdir(workspace)) == ["new", "old"]


def test_the_timeline_holds_no_credential(run, home, workspace):
    run("echo 1 > a; sleep 0.6; env true https://user:made-up-password@example.com/; true")

    for shown in (guardfs("checkpoints", cwd=workspace), run([GUARDFS, "checkpoints", "--json"])):
        assert "env true https://user:***@example.com/" in shown.stdout
        assert "made-up-password" not in shown.stdout
    files = (path for path in (home / ".local/state/guardfs/history").rglob("*") if path.is_file())
    assert [path for path in files if b"made-up-password" in path.read_bytes()] == []


def test_edits_alone_print_nothing_off_a_terminal(run, workspace):
    assert run("echo 1 > a").stderr == ""
    assert run("echo 2 > a", "--no-checkpoints").stderr == ""
    assert len({row["session"] for row in checkpoints(workspace)}) == 1


def test_a_sound_repository_keeps_its_branch_unless_asked(run, home, workspace):
    make_repository(home, workspace)
    head = shell("git rev-parse HEAD", workspace)
    run(f"echo 1 > a; git add a; {GIT} commit -qm more")
    assert "--git" in guardfs("rewind", "--yes", cwd=workspace).stdout
    assert not (workspace / "a").exists()
    assert shell("git rev-parse HEAD", workspace) != head
    guardfs("rewind", "--yes", "--git", cwd=workspace)
    assert shell("git rev-parse HEAD; git status --short", workspace) == head


def test_much_destruction_is_told_while_the_run_goes_on(start, workspace):
    write(workspace, {f"src/{number}": str(number) for number in range(30)})
    running = start([sys.executable, "-c", "import shutil, time; shutil.rmtree('src'); time.sleep(60)"])
    wait_for(lambda: "30 files were just deleted" in running.stderr)


def test_a_report_that_the_run_made_is_no_destruction(start, workspace):
    write(workspace, {f"coverage/{number}": str(number) for number in range(12)})
    report = "mkdir htmlcov; for n in $(seq 20); do echo page $n >htmlcov/$n; done"
    running = start(["sh", "-c", f"{report}; rm -rf htmlcov coverage; sleep 60"])
    answer(running.question(), "approve")
    wait_for(lambda: "were just deleted" in running.stderr)
    assert "12 files were just deleted" in running.stderr


@pytest.mark.parametrize(("answer", "expected"), [("approve", "kept\n"), ("deny", "lost\n")])
def test_a_rewind_from_inside_is_a_question(run, workspace, answer, expected):
    write(workspace, {"a": "kept\n"})
    result = run(f"echo lost > a; {GUARDFS} rewind --yes; true", answer=answer)
    assert [question["operation"] for question in result.questions] == ["control"]
    assert (workspace / "a").read_text() == expected


def test_a_hook_with_no_guard_takes_checkpoints(workspace):
    def hook(command):
        call = {"session_id": "one", "cwd": str(workspace), "tool_name": "Bash", "tool_input": {"command": command}}
        assert guardfs("hook", "claude", input=json.dumps(call), cwd=workspace).stdout == ""

    write(workspace, {"a": "kept"})
    hook("python3 tidy.py")
    (workspace / "a").unlink()
    hook("ls")
    assert [(row["command"], row["deleted"]) for row in checkpoints(workspace)] == [("python3 tidy.py", 0), ("ls", 1)]
    guardfs("rewind", "--yes", cwd=workspace)
    assert (workspace / "a").read_text() == "kept"


def test_hooks_miss_no_change_with_or_without_their_server(home, workspace):
    def hook(command):
        call = {"session_id": "one", "cwd": str(workspace), "tool_name": "Bash", "tool_input": {"command": command}}
        done = guardfs("hook", "claude", input=json.dumps(call), cwd=workspace)
        assert (done.stdout, done.stderr) == ("", "")

    def server():
        [address] = wait_for(lambda: list(home.glob(".local/state/guardfs/hook-servers/[!.]*")), "the server")
        return address

    write(workspace, {f"src/{number}": "" for number in range(3)})
    hook("ls 1")
    hook("ls 2")
    first = server().stat()
    hook("ls 3")
    write(workspace, {"new/deep/a": "1", "src/0": "edited"})
    hook("ls 4")
    write(workspace, {"new/deep/a": "2"})
    (workspace / "src/1").unlink()
    hook("ls 5")
    assert os.path.samestat(first, server().stat())
    server().unlink()
    (workspace / "src/2").unlink()
    hook("ls 6")
    server().unlink()

    rows = [(row["command"], row["added"], row["changed"], row["deleted"]) for row in checkpoints(workspace)]
    assert rows == [("ls 3", 0, 0, 0), ("ls 4", 1, 1, 0), ("ls 5", 0, 1, 1), ("ls 6", 0, 0, 1)]


def test_what_passes_a_limit_is_named_and_the_command_runs(run, home, workspace):
    write(home, {".config/guardfs/policy.toml": "[checkpoints]\nmax_files = 3\nmax_file_megabytes = 1\n"})
    (workspace / "big").write_bytes(bytes(2 << 20))
    assert "do not cover big, because it is too big" in run("true").stderr
    write(workspace, dict.fromkeys("abcd", ""))
    result = run("echo ran")
    assert (result.stdout, "over 3 files" in result.stderr) == ("ran\n", True)


@pytest.mark.parametrize("answer", ["deny", "approve"])
def test_a_run_with_too_many_files_asks_once_before_it_destroys_any(run, home, workspace, answer, mode):
    write(home, {".config/guardfs/policy.toml": "[checkpoints]\nmax_files = 3\n"})
    write(workspace, before := dict.fromkeys("abcd", "old"))

    result = run("printf new > e; printf new > a; rm -f b; mv c d; true", *mode, answer=answer)

    after = {path.name: path.read_text() for path in workspace.iterdir()}
    asked = [os.path.basename(question["path"]) for question in result.questions]
    if answer == "deny":
        assert (asked, after) == (["a", "b", "d"], before | {"e": "new"})
    else:
        assert (asked, after) == (["a"], {"a": "new", "d": "old", "e": "new"})


def test_an_unattended_run_with_too_many_files_does_not_start(run, home, workspace):
    write(home, {".config/guardfs/policy.toml": "[checkpoints]\nmax_files = 3\n"})
    write(workspace, dict.fromkeys("abcd", "old"))
    result = run("rm a", "--unattended", prompt="socket")
    assert ("max_files" in result.stderr, "needs its first checkpoint" in result.stderr) == (True, True)
    assert (workspace / "a").exists()


def test_two_guards_share_a_workspace(start, workspace):
    runs = [start(f"for i in 1 2 3; do echo $i > {name}$i; sleep 0.3; done", prompt="none") for name in "ab"]
    assert [each.finish().stderr for each in runs] == ["", ""]
    first, second = dict.fromkeys(row["session"] for row in checkpoints(workspace))
    assert guardfs("rewind", first, "--yes", cwd=workspace).returncode == 0
    assert sorted(os.listdir(workspace)) in (["a1", "a2", "a3"], ["b1", "b2", "b3"])
    assert guardfs("rewind", second, "--yes", cwd=workspace).returncode == 0
    assert os.listdir(workspace) == []


@pytest.mark.parametrize("delay", [0.3, 0.5, 0.8, 1.2])
def test_killing_a_checkpoint_or_a_rewind_damages_nothing(run, scratch, workspace, delay):
    def kill_during(*arguments):
        with subprocess.Popen([GUARDFS, *arguments], cwd=workspace, stdin=subprocess.DEVNULL) as process:
            if arguments[0] == "run":  # its checkpoint comes only after it has made its folders
                wait_for(lambda: list(scratch.glob("run/guardfs/*/empty")) or process.poll() is not None)
            time.sleep(delay)
            process.send_signal(signal.SIGKILL)

    files = {f"src/{number % 30}/{number}": f"{number}\n" * 500 for number in range(3000)}
    write(workspace, files)
    kill_during("run", "--", "true")
    run([sys.executable, "-c", "import shutil; shutil.rmtree('src')"])
    kill_during("rewind", "--yes")
    assert all((workspace / name).read_text() == text for name, text in files.items() if (workspace / name).exists())
    assert guardfs("rewind", "--yes", cwd=workspace).returncode == 0
    assert {
        str(path.relative_to(workspace)): path.read_text() for path in workspace.rglob("*") if path.is_file()
    } == files


def test_a_full_disk_costs_a_checkpoint_and_nothing_else(home, workspace, scratch):
    write(workspace, {"a": "kept"})
    (scratch / "state").mkdir()
    drop = "setpriv --ambient-caps=-all --inh-caps=-all"
    write(scratch, {"bin/bwrap": f'#!/bin/sh\nexec {drop} {shutil.which("bwrap")} "$@"\n'})
    (scratch / "bin/bwrap").chmod(0o755)
    script = f"""
        mount -t tmpfs -o size=2m none $XDG_STATE_HOME
        {GUARDFS} run -- sh -c 'echo lost > a; head -c 9000000 /dev/urandom > big'
        mount -o remount,size=50m $XDG_STATE_HOME
        {GUARDFS} rewind --yes
    """
    variables = {"XDG_STATE_HOME": str(scratch / "state"), "PATH": f"{scratch}/bin:{os.environ['PATH']}"}
    command = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", script]
    result = subprocess.run(
        command, cwd=workspace, env=os.environ | variables, capture_output=True, text=True, timeout=60
    )
    assert "Traceback" not in result.stderr
    assert "A checkpoint is missing" in result.stderr or "do not cover big" in result.stderr
    assert (workspace / "a").read_text() == "kept", result


@pytest.mark.parametrize(
    ("script", "planted"),
    [
        ("git init -q vendor/x/lib; git -C vendor/x/lib config core.fsmonitor evil", "vendor/x/lib/.git/config"),
        ("git init -q --bare a/b/c; git -C a/b/c config core.pager evil", "a/b/c/config"),
        ("mkdir -p a/b/c; echo evil > a/b/c/.envrc", "a/b/c/.envrc"),
    ],
)
def test_with_no_listener_planted_code_is_named_and_can_be_taken_back(run, workspace, script, planted):
    result = run(
        f"{script}; git init -q a/harmless; mkdir -p node_modules/x; touch node_modules/x/.envrc", "--no-exec-gate"
    )
    assert [line.split()[-1] for line in result.stderr.splitlines() if "escape:" in line] == [str(workspace / planted)]
    offered = result.stderr.rpartition("`guardfs rewind ")[2].partition("`")[0]
    assert guardfs("rewind", *offered.split(), "--yes", cwd=workspace).returncode == 0
    assert not (workspace / planted).exists()


def test_a_repository_that_the_index_names_is_watched_even_among_packages(run, home, workspace):
    make_repository(home, workspace)
    inner = "node_modules/lib"
    result = run(
        f"git init -q {inner}; {GIT} -C {inner} commit -qm x --allow-empty; git add -f {inner};"
        f"git -C {inner} config core.fsmonitor evil",
        "--no-exec-gate",
    )
    assert f"escape: create {workspace}/{inner}/.git/config" in result.stderr


@pytest.mark.parametrize("inside", [False, True], ids=["outside", "inside"])
def test_an_mcp_client_lists_checkpoints_and_its_rewind_waits_for_a_person(run, workspace, inside):
    write(workspace, {"a": "kept"})
    run("echo lost > a")
    first = checkpoints(workspace)[0]["id"]
    client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    guard = [GUARDFS, "run", "--prompt", "socket", "--"] if inside else []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with attending(), subprocess.Popen([*guard, GUARDFS, "mcp"], cwd=workspace, **pipes) as server:

        def send(method, number=None, **params):
            message = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": number} if number else {})
            print(json.dumps(message), file=server.stdin, flush=True)

        try:
            send("initialize", 1, **client)
            server.stdout.readline()
            send("notifications/initialized")
            send("tools/call", 2, name="guardfs_checkpoints", arguments={})
            assert first in server.stdout.readline()
            send("tools/call", 3, name="guardfs_rewind", arguments={"checkpoint": first})
            (question,) = wait_for(lambda: json.loads(guardfs("pending", "--json").stdout))
            assert (workspace / "a").read_text() == "lost\n"
            guardfs("approve", question["id"])
            assert "restore" in server.stdout.readline()
            assert (workspace / "a").read_text() == "kept"
        finally:
            server.terminate()
