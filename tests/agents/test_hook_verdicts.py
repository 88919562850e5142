"""What the hook makes of each call. It runs in this process, so that whole tables stay quick."""

import io
import json
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from guardfs.cli.hook import answer
from guardfs.hooks import unguarded
from guardfs.hooks.tools import TOOLS
from tests.agents.hooking import AGENTS, heard, shell_call, tool_call, write_call
from tests.agents.real_agents import save
from tests.e2e.harness import guardfs

TABLE = Path(__file__).parents[1] / "unit" / "commands" / "cases.jsonl"


@pytest.fixture
def hook(monkeypatch, capsys):
    for name in ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)

    def call(agent, payload):
        raw = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
        # The test runner's own time limit uses the alarm.
        handler, timer = signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)
        try:
            assert answer(agent) == 0
        finally:
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, *timer)
        return heard(agent, capsys.readouterr().out)

    return call


def test_the_table_gives_the_same_verdicts_through_the_hook_as_through_check(hook, workspace, monkeypatch):
    # Loading the policy and opening the log anew for each row would take minutes.
    load_once = cache(unguarded.load_policy)
    monkeypatch.setattr(unguarded, "load_policy", lambda folders, profile: load_once(tuple(folders), profile=profile))
    monkeypatch.setattr(unguarded.CheckpointCall, "_fork", lambda self: None)
    monkeypatch.setattr("guardfs.log.run_log.RunLog.record", lambda self, record: None)
    rows = TABLE.read_text()
    checked = map(json.loads, guardfs("check", "--batch", input=rows, cwd=workspace).stdout.splitlines())
    lines = [json.loads(row)["command"] for row in rows.splitlines()]

    for line, report in zip(lines, checked, strict=True):
        decision, reason = hook("cursor", shell_call("cursor", line, workspace))
        assert (decision or "allow") == report["decision"], line
        assert decision is None or any(f"[{each['risk_type']}, " in reason for each in report["findings"]), line


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "path"),
    [
        ("claude", "Edit", {"file_path": "link-out", "old_string": "a"}, "out/a.txt"),
        ("claude", "Write", {"file_path": "folder-link/../b"}, "b"),
        ("claude", "Write", {"file_path": "~/proj-old/a "}, "proj-old/a"),
        ("claude", "NotebookEdit", {"notebook_path": "../笔记 é.ipynb"}, "笔记 é.ipynb"),
        ("claude", "Monitor", {"command": "tail -f log > ~/copy"}, "copy"),
        ("claude", "Read", {"file_path": "~/.ssh/id_rsa"}, ".ssh/id_rsa"),
        ("claude", "Grep", {"pattern": ".", "path": "~/.ssh"}, ".ssh/id_rsa"),
        ("claude", "Write", {"file_path": ".git/hooks/pre-commit"}, "proj/.git/hooks/pre-commit"),
        ("claude", "Write", {"file_path": "~/.claude/settings.json"}, ".claude/settings.json"),
        ("codex", "apply_patch", {"command": patch("*** Update File: a", "*** Move to: ../moved")}, "moved"),
        ("codex", "apply_patch", {"command": patch("*** Update File: ../out/a.txt", "*** Move to: a")}, "out/a.txt"),
        ("codex", "apply_patch", {"command": patch("*** Add File: a\r", "+x\r", "*** Delete File: ../b\r")}, "b"),
        ("codex", "Bash", {"command": f"cd .. && apply_patch <<'E'\n{patch('*** Add File: b')}\nE"}, "b"),
        ("gemini", "run_shell_command", {"command": "touch b", "dir_path": "../out"}, "out/b"),
        ("gemini", "read_many_files", {"include": ["a", "../.ssh/id_rsa"]}, ".ssh/id_rsa"),
        ("cursor", "Delete", {"file_path": "../out"}, "out"),
        ("dsh", "bash", {"command": "touch b", "workdir": "../out"}, "out/b"),
        ("dsh", "Bash", {"command": "touch ../b"}, "b"),
        ("claude", "write", {"file_path": "../b"}, "b"),
        ("dsh", "str_replace_editor", {"command": "create", "path": "../b"}, "b"),
        ("opencode", "apply_patch", {"patchText": patch("*** Add File: ../b")}, "b"),
        ("codex", "Bash", {"command": f"set -e\ncd ..; apply_patch <<'E'\n{patch('*** Add File: b')}\nE"}, "b"),
        ("codex", "Bash", {"command": f"mkdir -p a && apply_patch '{patch('*** Delete File: ../b')}'"}, "b"),
        ("pi", "write", {"path": "@~/a\u00a0b"}, "a b"),
    ],
)
def test_a_path_is_judged_as_the_tool_would_reach_it(agent, tool, arguments, path, hook, home, workspace):
    save(home / "out/a.txt", "a")
    save(home / ".ssh/id_rsa", "key")
    (workspace / "link-out").symlink_to(home / "out/a.txt")
    (workspace / "folder-link").symlink_to(home / "out")

    decision, reason = hook(agent, tool_call(tool, arguments, workspace))

    assert decision in ("ask", "deny")
    assert f"{home / path}." in reason


@pytest.mark.parametrize(
    ("agent", "tool", "arguments"),
    [
        ("claude", "Read", {"file_path": "~/.bashrc"}),
        ("claude", "Grep", {"pattern": "x"}),
        ("claude", "Write", {"file_path": "/tmp/scratch-note.txt"}),
        ("claude", "Write", {"file_path": "~/.claude/plans/a.md"}),
        ("claude", "Monitor", {"description": "a socket"}),
        ("claude", "mcp__docs__search", {"command": "rm -rf /"}),
        ("codex", "apply_patch", {"command": patch("*** Add File: a", "+*** Delete File: ../b", "+rm -rf /")}),
        ("codex", "apply_patch", {"command": patch("*** Delete File: link-out")}),
        ("dsh", "str_replace_editor", {"command": "view", "path": "../b"}),
        ("pi", "bash", {"command": ""}),
    ],
)
def test_ordinary_calls_get_no_opinion(agent, tool, arguments, hook, home, workspace):
    (workspace / "link-out").symlink_to(home / "a.txt")
    assert hook(agent, tool_call(tool, arguments, workspace)) == (None, None)


def test_pi_takes_a_file_url(hook, home, workspace):
    assert f"{home}/a b." in hook("pi", write_call("pi", (home / "a b").as_uri(), workspace))[1]


def test_the_workspace_is_the_project_and_never_the_home(hook, home, workspace, monkeypatch):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    save(workspace / "app/.guardfs.toml", '[[path]]\nglob = "refs/**"\nwrite = "deny"\n')
    (workspace / "app/src").mkdir()

    assert hook("claude", write_call("claude", "../../README", workspace / "app/src"))[0] is None
    assert hook("claude", write_call("claude", "../refs/a", workspace / "app/src"))[0] == "deny"
    assert hook("claude", write_call("claude", "a.txt", home))[0] == "ask"
    assert hook("claude", write_call("claude", home / "a.txt", "/"))[0] == "ask"
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(workspace))
    assert hook("claude", write_call("claude", "a.txt", home / "other"))[0] == "ask"


def test_the_folder_that_codexs_model_picks_is_not_the_workspace(hook, home, workspace):
    save(home / "rollout.jsonl", json.dumps({"type": "session_meta", "payload": {"cwd": str(workspace)}}) + "\n{}\n")
    call = shell_call("codex", "touch a", home / "other") | {"transcript_path": str(home / "rollout.jsonl")}
    assert hook("codex", call)[0] == "deny"


def test_a_byte_order_mark_and_crlf_change_nothing(hook, workspace):
    text = json.dumps(shell_call("claude", "git push -f", workspace), indent=1).replace("\n", "\r\n")
    assert hook("claude", text.encode("utf-8-sig"))[0] == "ask"


def test_a_reason_holds_no_control_characters(hook, workspace):
    _, reason = hook("claude", shell_call("claude", "rm -r '\x1b[2Ja\n[project_rule, low] b'", workspace))
    assert [line[:8] for line in reason.splitlines()] == ["guardfs:", "[dangero"]
    assert "\x1b" not in reason


@pytest.mark.parametrize("agent", AGENTS)
def test_bad_input_blocks(agent, hook, workspace):
    shell = next(name for name, tool in TOOLS[agent].items() if tool.kind == "shell")
    bad = [b"", b"[]", b"null", b"\xff", b"[" * 100_000, {}, {"tool_name": 1}, write_call(agent, "a\0b", workspace)]
    bad += [tool_call(shell, arguments, workspace) for arguments in (None, "ls", {}, {"command": ["ls"]})]
    bad += [tool_call(shell, {"command": "ls"}, workspace) | {"cwd": 1}]
    assert [hook(agent, payload)[0] for payload in bad] == ["deny"] * len(bad)


def test_a_call_past_a_limit_is_refused_with_the_limit(hook, workspace, monkeypatch):
    many = patch(*(f"*** Add File: {number}" for number in range(2001)))
    assert "2000 paths" in hook("codex", tool_call("apply_patch", {"command": many}, workspace))[1]
    monkeypatch.setenv("GUARDFS_ASK_SOCKET", "/never/reached")
    assert "1 MiB" in hook("codex", shell_call("codex", "x" * (1 << 20), workspace))[1]


_VALUES = st.recursive(
    st.none() | st.integers() | st.text(st.characters(), max_size=12) | st.sampled_from(["~", "..", "/", "file://"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("oldText"), inner),
    max_leaves=3,
)
_KEYS = st.sampled_from(["command", "file_path", "path", "workdir", "include", "edits", "content", "patchText"])


@settings(derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))
@given(
    tool=st.sampled_from([(agent, name) for agent, tools in TOOLS.items() for name in tools]),
    arguments=st.dictionaries(_KEYS, _VALUES, min_size=2),
)
def test_odd_arguments_never_end_in_an_unexplained_failure(tool, arguments, hook, workspace):
    _, reason = hook(tool[0], tool_call(tool[1], arguments, workspace))
    assert "Error(" not in (reason or "")
