"""`guardfs hook` with no guard around it."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from guardfs.base import client, presence, settings
from guardfs.core.process.procfs import status_of
from tests.agents.hooking import AGENTS, heard, shell_call, tool_call, write_call
from tests.agents.real_agents import save
from tests.e2e.harness import GUARDFS, PATIENCE, answer, guardfs, pending, wait_for


def hook(agent, call, **keywords):
    result = guardfs("hook", agent, input=call if isinstance(call, str) else json.dumps(call), **keywords)
    assert (result.returncode, result.stderr) == (0, "")
    return heard(agent, result.stdout)


def logged():
    rows = map(json.loads, guardfs("log", "--json").stdout.splitlines())
    return [(row["kind"], row["decision"]) for row in rows if row["kind"] != "session"]


@pytest.fixture
def waiting_hook():
    """Starts a hook while an approver attends, and returns it with its question."""
    processes = []

    def begin(agent, call):
        process = subprocess.Popen([GUARDFS, "hook", agent], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        process.stdin.write(json.dumps(call))
        process.stdin.close()
        return process, wait_for(pending, "the hook's question")[0]

    with presence.attending():
        yield begin
    for process in processes:
        process.kill()
        process.wait(PATIENCE)
        process.stdout.close()


@pytest.mark.parametrize("agent", AGENTS)
def test_each_agent_hears_its_own_dialect(agent, home, workspace):
    assert hook(agent, shell_call(agent, "git status", workspace)) == (None, None)
    assert hook(agent, write_call(agent, "a.txt", workspace)) == (None, None)

    decision, reason = hook(agent, shell_call(agent, "git push -f", workspace))
    assert decision == ("ask" if agent in ("claude", "cursor", "dsh") else "deny")
    assert "git push -f" in reason
    assert "[dangerous_command, high]" in reason

    decision, reason = hook(agent, write_call(agent, home / "notes.txt", workspace))
    assert decision == ("ask" if agent in ("claude", "dsh") else "deny")
    assert "[write_outside_workspace, medium]" in reason

    assert hook(agent, "{not json")[0] == "deny"


def test_a_safe_call_imports_nothing_heavy(workspace):
    call = json.dumps(shell_call("claude", "git status && ls > out.txt", workspace))
    hook("claude", call)  # fills the policy cache

    imports = guardfs("hook", "claude", input=call, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr

    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "guardfs.commands.classifier" in names
    assert not names & {"pydantic", "trio", "argparse", "sqlite3", "dataclasses", "tomllib", "psutil"}


def test_a_broken_policy_blocks_and_names_its_file(home, workspace):
    save(home / ".config/guardfs/policy.toml", "nonsense = 1")
    decision, reason = hook("codex", shell_call("codex", "ls", workspace))
    assert decision == "deny"
    assert "policy.toml" in reason


def test_an_unknown_agent_gets_the_status_that_blocks_everywhere():
    result = guardfs("hook", "nobody", input="{}")
    assert (result.returncode, "claude" in result.stderr) == (2, True)


def test_a_hook_that_hangs_blocks(workspace):
    with subprocess.Popen([GUARDFS, "hook", "gemini"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def catches_the_alarm():
            with open(f"/proc/{process.pid}/status") as status:
                caught = next(int(line.split()[1], 16) for line in status if line.startswith("SigCgt"))
            return caught >> (signal.SIGALRM - 1) & 1

        wait_for(catches_the_alarm)
        process.send_signal(signal.SIGALRM)  # brings its own alarm forward, while stdin stays open
        assert heard("gemini", process.stdout.read())[0] == "deny"


def test_a_denying_rule_is_never_handed_to_the_agents_question(workspace):
    save(workspace / ".guardfs.toml", '[[path]]\nglob = "refs/**"\nwrite = "deny"\nreason = "Use the CLI."\n')
    decision, reason = hook("claude", write_call("claude", "refs/a.md", workspace))
    assert (decision, "Use the CLI." in reason) == ("deny", True)
    assert logged() == [("file", "deny")]


def test_while_off_only_self_protection_stands(home, workspace):
    settings.save("enabled", False)
    assert hook("codex", shell_call("codex", "git push -f", workspace)) == (None, None)
    assert hook("claude", write_call("claude", home / ".config/guardfs/policy.toml", workspace))[0] == "deny"
    assert hook("codex", shell_call("codex", "git push -f", workspace), env=os.environ | {"GUARDFS": "on"})[0] == "deny"
    assert logged() == [("command", "allow"), ("file", "deny"), ("command", "deny")]


def test_an_approver_can_deny_with_a_reason(waiting_hook, workspace):
    process, question = waiting_hook("codex", shell_call("codex", "git push -f", workspace))
    assert (question["raw_command"], question["operation"], question["pid"]) == ("git push -f", "exec", None)
    assert question["scopes"] == ["once", "always"]

    assert guardfs("deny", question["id"], "--reason", "not on main").returncode == 0

    decision, reason = heard("codex", process.stdout.read())
    assert (decision, "not on main" in reason) == ("deny", True)
    assert (client.sessions(), logged()) == ([], [("command", "deny")])


def test_an_answer_for_always_is_kept_for_this_workspace_only(waiting_hook, home, workspace):
    process, question = waiting_hook("gemini", write_call("gemini", home / "new/notes.txt", workspace))
    assert (question["path"], question["diff"]) == (str(home / "new/notes.txt"), "+x")

    assert guardfs("approve", question["id"], "--scope", "always").returncode == 0

    assert heard("gemini", process.stdout.read()) == (None, None)
    assert hook("claude", write_call("claude", home / "new/notes.txt", workspace)) == (None, None)
    assert hook("claude", write_call("claude", home / "new/other.txt", workspace))[0] == "ask"
    assert hook("claude", write_call("claude", home / "new/notes.txt", home / "elsewhere"))[0] == "ask"


def test_the_wait_follows_the_time_out_in_the_agents_settings(waiting_hook, home, workspace):
    def seconds_offered():
        process, question = waiting_hook("gemini", shell_call("gemini", "git push -f", workspace))
        answer(question, "deny")
        process.wait(PATIENCE)
        return question["expires_at"] - question["asked_at"]

    assert 30 < seconds_offered() < 60  # Gemini's default
    _set_geminis_time_out(home, 30_000)
    assert seconds_offered() < 30


def test_an_unanswered_question_blocks(home, workspace):
    _set_geminis_time_out(home, 2000)
    with presence.attending():
        assert hook("gemini", shell_call("gemini", "git push -f", workspace))[0] == "deny"


def _set_geminis_time_out(home, milliseconds):
    entry = {"type": "command", "command": "guardfs hook gemini", "timeout": milliseconds}
    save(home / ".gemini/settings.json", {"hooks": {"BeforeTool": [{"hooks": [entry]}]}})


def test_a_hook_that_is_told_to_end_withdraws_its_question(waiting_hook, workspace):
    process, _ = waiting_hook("codex", shell_call("codex", "git push -f", workspace))
    process.terminate()
    assert heard("codex", process.stdout.read())[0] == "deny"
    assert (client.sessions(), logged()) == ([], [("command", "withdrawn")])


def test_an_approval_that_cannot_be_logged_does_not_pass(home, workspace):
    settings.save("enabled", False)
    (home / ".local/state/guardfs/log.sqlite").mkdir()
    assert hook("codex", shell_call("codex", "git push -f", workspace))[0] == "deny"


def test_cursor_running_claudes_hook_is_judged_once(workspace):
    call = tool_call("Shell", {"command": "git push -f"}, workspace) | {"cursor_version": "3"}

    def through_claudes_settings():
        return heard("cursor", guardfs("hook", "claude", input=json.dumps(call)).stdout)[0]

    assert through_claudes_settings() == "deny"
    guardfs("install", "cursor")
    assert through_claudes_settings() is None


def test_once_is_for_one_call(waiting_hook, workspace):
    for _ in range(2):
        process, question = waiting_hook("opencode", shell_call("opencode", "git push -f", workspace))
        answer(question, "approve")
        assert heard("opencode", process.stdout.read()) == (None, None)


def test_an_approved_removal_can_be_undone(waiting_hook, workspace):
    save(workspace / "src/deep/a", "work")
    process, question = waiting_hook("codex", shell_call("codex", "rm -r src", workspace))
    answer(question, "approve")
    assert process.wait(PATIENCE) == 0
    shutil.rmtree(workspace / "src")

    assert guardfs("undo", "--yes").returncode == 0
    assert (workspace / "src/deep/a").read_text() == "work"


def test_a_hooks_call_neither_hides_the_latest_run_nor_waits_for_ever(run, home, workspace):
    run("touch ~/made", answer="approve")
    hook("claude", shell_call("claude", "git push -f", workspace))

    guardfs("undo", "--yes")

    assert not (home / "made").exists()
    assert "waiting" not in guardfs("log").stdout


def test_a_glob_does_not_hide_a_secret(home, workspace):
    save(home / ".ssh/id_rsa", "key")
    assert "secret_read" in hook("gemini", tool_call("read_many_files", {"include": ["../.ssh/*"]}, workspace))[1]
    assert hook("gemini", tool_call("read_many_files", {"include": ["**/*.py"]}, workspace)) == (None, None)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_hook_that_is_told_to_end_blocks_the_call(number):
    with subprocess.Popen([GUARDFS, "hook", "codex"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as each:
        wait_for(lambda: int(status_of(each.pid)["SigCgt"], 16) >> (number - 1) & 1, "its handler")
        each.send_signal(number)
        assert heard("codex", each.stdout.read())[0] == "deny"
