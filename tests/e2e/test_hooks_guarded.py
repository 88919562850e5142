"""`guardfs hook` inside a guard, and the ask socket behind it."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.agents.hooking import heard, shell_call, write_call
from tests.agents.real_agents import save
from tests.e2e.harness import GUARDFS, answer, guardfs, pending, wait_for
from tests.e2e.service_helpers import Service


def hook_line(agent, call):
    return f"echo {shlex.quote(json.dumps(call))} | {GUARDFS} hook {agent}"


def asking(*messages):
    """A command that sends each message to the ask socket, and prints the replies."""
    code = f"""
import json, os, socket
for message in {messages!r}:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["GUARDFS_ASK_SOCKET"])
        connection.sendall(json.dumps({{"v": 1, **message}}).encode() + b"\\n")
        print(connection.makefile().readline(), end="")
"""
    return [sys.executable, "-c", code]


@pytest.mark.parametrize(
    ("line", "made", "gone"),
    [
        ("echo new >> ~/.bashrc", ".bashrc", None),
        ("sed -i s/old/new/ ~/old/a.txt", "old/a.txt", None),
        ("mkdir -p ~/x/y && cp -r src ~/x/y/copy", "x/y/copy/deep/b.txt", None),
        ("cp src/deep/b.txt ~/old/", "old/b.txt", None),
        ("mv ~/old/a.txt ~/moved.txt", None, "old/a.txt"),
        ("rm -rf ~/old", None, "old"),
        ("rm -rf src", None, "proj/src"),
        ("cat ~/.ssh/id_rsa > key", "proj/key", None),
    ],
)
def test_an_approval_carries_over_to_the_gate_and_the_overlay(line, made, gone, run, home, workspace):
    save(home / "old/a.txt", "old\n")
    save(home / ".ssh/id_rsa", "new\n")
    save(workspace / "src/deep/b.txt", "new\n")

    result = run(f"{hook_line('claude', shell_call('claude', line, workspace))} && {line}", answer="approve")

    assert (result.returncode, heard("claude", result.stdout)[0]) == (0, "allow"), result.stderr
    assert [question["raw_command"] for question in result.questions] == [line]
    assert made is None or (home / made).read_text() == "new\n"
    assert gone is None or not (home / gone).exists()


def test_a_file_tools_approval_covers_its_whole_save_and_no_other_file(start, home, workspace):
    save_it = "mkdir -p ~/a/b && t=$(mktemp ~/a/b/c.txt.tmp.XXXXXX) && echo new > $t && mv $t ~/a/b/c.txt"
    call = write_call("claude", home / "a/b/c.txt", workspace)
    running = start(f"{hook_line('claude', call)} && {save_it} && echo no > ~/a/b/other.txt")

    answer(running.question(), "approve")
    result = running.finish("deny")

    assert [question["path"] for question in result.questions] == [f"{home}/a/b/c.txt", f"{home}/a/b/other.txt"]
    assert [(path.name, path.read_text()) for path in (home / "a/b").iterdir()] == [("c.txt", "new\n")]


@pytest.mark.parametrize(("reply", "lands"), [("approve", True), ("deny", False)])
def test_switching_off_is_one_question(reply, lands, run, home, workspace):
    line = f"{GUARDFS} off"

    result = run(f"{hook_line('codex', shell_call('codex', line, workspace))} && {line} && touch ~/a", answer=reply)

    assert [question["operation"] for question in result.questions] == ["control"]
    assert (home / "a").exists() == lands


def test_switching_off_hides_no_other_risk_on_its_line(run, workspace):
    result = run(hook_line("codex", shell_call("codex", "guardfs off; git push -f", workspace)))
    assert heard("codex", result.stdout)[0] == "deny"


def test_an_unused_once_does_not_answer_the_next_call_but_a_session_answer_does(start, workspace):
    running = start("; ".join([hook_line("claude", shell_call("claude", "git push -f", workspace))] * 3))
    answer(running.question(), "approve")
    answer(running.question(), "approve", scope="session")
    assert [heard("claude", line)[0] for line in running.finish().stdout.splitlines()] == ["allow"]


def test_the_guards_policy_decides_whatever_the_agent_claims(run, home, workspace):
    (home / "open").mkdir()
    lines = [f"touch {path}" for path in ("/tmp/a", "~/.cache/a", "~/open/a", "~/other/a")]
    script = "; ".join(hook_line("cursor", shell_call("cursor", line, home / "other")) for line in lines)

    result = run(f"export GUARDFS=off; {script}", "--allow", home / "open")

    assert [heard("cursor", line)[0] for line in result.stdout.splitlines()] == [None, None, None, "deny"]


def test_a_hook_that_runs_out_of_time_withdraws_its_question(start, home, workspace):
    save(home / ".codex/hooks.json", {"hooks": [{"command": "guardfs hook codex", "timeout": 2}]})
    running = start(hook_line("codex", shell_call("codex", "git push -f", workspace)) + "; echo; sleep 60")

    wait_for(lambda: running.stdout.endswith("\n\n"), "the hook to give up")

    assert heard("codex", running.stdout)[0] == "deny"
    wait_for(lambda: not pending(), "the question to go")


def test_an_ask_socket_that_does_not_answer_blocks_even_a_safe_call(scratch, workspace):
    environment = os.environ | {"GUARDFS_ASK_SOCKET": str(scratch / "gone.sock")}
    result = guardfs("hook", "codex", input=json.dumps(shell_call("codex", "ls", workspace)), env=environment)
    assert heard("codex", result.stdout)[0] == "deny"


def test_under_mount_a_path_counts_by_either_name(scratch, home, workspace):
    mountpoint, socket = scratch / "mnt", scratch / "ask.sock"
    mountpoint.mkdir()

    def decision(call):
        environment = os.environ | {"GUARDFS_ASK_SOCKET": str(socket)}
        return heard("codex", guardfs("hook", "codex", input=json.dumps(call), env=environment).stdout)[0]

    options = "-w", "proj", "--prompt", "none", "--ask-socket", socket
    with closing(Service("mount", home, mountpoint, *options, cwd=scratch)):
        for root in (home, mountpoint):
            assert decision(shell_call("codex", f"touch a {root}/proj/b", root / "proj")) is None
            assert decision(write_call("codex", root / "notes", root / "proj")) == "deny"
    wait_for(lambda: str(scratch) not in Path("/proc/mounts").read_text(), "the mount to go")
    wait_for(lambda: not list(home.glob(".cache/guardfs/runs/*")), "the janitor to finish")


def test_check_asks_nobody_and_refusals_say_why(run, home):
    messages = [
        {"type": "check", "command": "git push -f"},
        {"type": "check", "writes": ["a.txt"], "reads": [f"{home}/.bashrc"]},
        {"type": "refusals"},
        {"type": "ask", "tool": "save", "writes": ["../x"]},
        {"type": "refusals"},
    ]

    risky, safe, none_yet, asked, refused = map(json.loads, run(asking(*messages)).stdout.splitlines())

    assert (risky["decision"], safe["decision"], none_yet["refusals"], asked["stance"]) == ("ask", "allow", [], "deny")
    assert [(each["path"], "--prompt none" in each["reason"]) for each in refused["refusals"]] == [(f"{home}/x", True)]


def test_the_ask_socket_takes_no_answer_and_survives_bad_messages(run):
    bad = [{"type": kind, "id": "x-1"} for kind in ("approve", "deny", "watch", "revoke", "ask", "check")]
    bad += [{"type": "ask", "command": "ls", **fields} for fields in ({"cwd": "a"}, {"timeout": "1"}, {"writes": "a"})]
    bad += [{"type": "check", "reads": ["a\0b"]}, {"type": "refusals", "limit": 0}]

    *refused, status = map(json.loads, run(asking(*bad, {"type": "status"})).stdout.splitlines())

    assert [reply["ok"] for reply in refused] == [False] * len(bad)
    assert not any("request failed" in reply["error"] for reply in refused)
    assert status["ok"]


@pytest.mark.parametrize("line", ["rm -rf src", "cd src && git reset -q --hard"])
def test_with_no_exec_gate_the_hooks_approval_keeps_what_is_discarded(run, workspace, line):
    save(workspace / "src/a", "committed")
    script = "git init -q; git add .; git -c user.name=n -c user.email=e commit -qm first; echo work > src/a"
    subprocess.run(["sh", "-ec", script], cwd=workspace, check=True, timeout=30)

    run(f"{hook_line('claude', shell_call('claude', line, workspace))} && {line}", "--no-exec-gate", answer="approve")

    assert "Paths taken back" in guardfs("undo", "--yes").stdout
    assert (workspace / "src/a").read_text() == "work\n"


def test_an_approved_write_to_a_watched_name_is_no_escape_and_can_be_undone(run, workspace):
    save(workspace / ".envrc", "old")
    hook = hook_line("claude", write_call("claude", workspace / ".envrc", workspace))

    result = run(f"{hook} && echo new > .envrc; sleep 0.5", answer="approve")

    assert (result.stderr, len(result.questions)) == ("", 1)
    assert guardfs("undo", "--yes").returncode == 0
    assert (workspace / ".envrc").read_text() == "old"
