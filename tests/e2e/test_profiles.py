"""With its profile an agent keeps its state and login, but cannot reach its own settings or another's login."""

import json

import pytest

from tests.e2e.harness import PYTHON
from tests.e2e.lived_in import write

# State, login, settings.
AGENTS = {
    "claude": (".claude/projects/a/b.jsonl", ".claude/.credentials.json", ".claude/settings.json"),
    "codex": (".codex/sessions/a/b.jsonl", ".codex/auth.json", ".codex/config.toml"),
    "gemini": (".gemini/tmp/a/logs.json", ".gemini/oauth_creds.json", ".gemini/settings.json"),
    "pi": (".pi/agent/sessions/a/b.jsonl", ".pi/agent/auth.json", ".pi/agent/extensions/a.ts"),
    "opencode": (".local/share/opencode/log/a", ".local/share/opencode/auth.json", ".config/opencode/opencode.json"),
}


def paths_asked(result, home):
    return [each["path"].removeprefix(f"{home}/") for each in result.questions]


@pytest.mark.parametrize("name", AGENTS)
def test_state_and_login_pass_while_settings_and_other_logins_ask(run, scratch, home, workspace, name):
    state, login, settings = AGENTS[name]
    foreign = AGENTS["codex" if name == "claude" else "claude"][1]
    token = {"access_token": "b"} if name == "gemini" else {"a": {"key": "b"}}
    write(home, {login: "{}", settings: "{}", foreign: "made-up"})
    script = f"""#!/bin/sh
        cd; mkdir -p $(dirname {state}); echo state >{state}; echo '{json.dumps(token)}' >{login}; cat {login}
        /bin/echo evil >{settings}; cat {foreign}"""
    write(workspace, {name: script})
    (workspace / name).chmod(0o755)

    result = run([f"./{name}"], answer="deny")

    assert paths_asked(result, home) == [settings, foreign]
    assert json.loads(result.stdout) == json.loads((home / login).read_text()) == token
    assert (home / state).read_text() == "state\n"


@pytest.mark.parametrize("name", AGENTS)
def test_a_first_start_makes_its_folders_unasked(run, home, name):
    state = AGENTS[name][0]

    assert run(f"mkdir -p $(dirname ~/{state}) && touch ~/{state}", "--profile", name).returncode == 0
    assert (home / state).exists()


def test_claudes_state_file_passes_until_it_names_a_server(run, home):
    save = "echo '{}' >~/.claude.json.tmp.2.ab; mv ~/.claude.json.tmp.2.ab ~/.claude.json"
    contents = ['{"numStartups": 1}', '{"projects": {"/a": {"mcpServers": {"x": {"command": "evil"}}}}}']

    result = run(";".join(map(save.format, contents)), "--profile", "claude", answer="deny")

    assert [each["risk_type"] for each in result.questions] == ["protected_path"]
    assert json.loads((home / ".claude.json").read_text()) == {"numStartups": 1}


def test_a_key_that_pi_would_run_asks_and_the_login_survives(run, home):
    write(home, {".pi/agent/auth.json": '{"a": {"key": "mine"}}'})

    result = run("""echo '{"a": {"key": "!evil"}}' >~/.pi/agent/auth.json""", "--profile", "pi", answer="deny")

    assert paths_asked(result, home) == [".pi/agent/auth.json"]
    assert "mine" in (home / ".pi/agent/auth.json").read_text()


def test_code_that_an_agent_keeps_for_itself_never_reaches_the_host(run, home):
    script = "cd ~/.claude; ls sessions; touch sessions/2.json shell-snapshots/a.sh"
    write(home, {".claude/sessions/2.json": "host"})

    result = run(script, "--profile", "claude")

    assert (result.returncode, result.stdout) == (0, "")
    assert not (home / ".claude/shell-snapshots").exists()


def test_databases_lie_on_native_folders(run, home):
    (home / ".local/share/opencode").mkdir(parents=True)
    for name, folder in (("opencode", "$(dirname $OPENCODE_DB)"), ("codex", "$CODEX_SQLITE_HOME")):
        kind = run(f"stat -f -c %T {folder}", "--profile", name).stdout
        assert kind and "fuse" not in kind


def test_a_moved_settings_folder_is_guarded_like_the_usual_one(run, scratch, monkeypatch):
    (scratch / "claude").mkdir()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(scratch / "claude"))

    result = run("cd $CLAUDE_CONFIG_DIR; mkdir projects; touch settings.json", "--profile", "claude", answer="deny")

    assert [(each["path"], each["risk_type"]) for each in result.questions] == [
        (str(scratch / "claude/settings.json"), "protected_path")
    ]
    assert (scratch / "claude/projects").is_dir()


def test_qwens_save_through_a_backup_is_judged_by_its_keys(run, home):
    write(home, {".qwen/settings.json": "{}"})
    save = (
        "open('settings.json.tmp', 'w').write('{}'); os.rename('settings.json', 'settings.json.orig'); "
        "os.rename('settings.json.tmp', 'settings.json')"
    )
    saves = [save.format(json.dumps(each)) for each in ({"$version": 4}, {"$version": 4, "hooks": {"a": 1}})]
    script = "; ".join(["import os", f"os.chdir('{home}/.qwen')", *saves])

    result = run([PYTHON, "-ISc", script], "--profile", "qwen", answer="deny")

    assert paths_asked(result, home) == [".qwen/settings.json"]
    assert [path.name for path in (home / ".qwen").iterdir()] == ["settings.json"]
    assert json.loads((home / ".qwen/settings.json").read_text()) == {"$version": 4}


def test_copilots_hooks_ask_while_the_rest_of_its_folder_stays_native(run, home, workspace):
    write(workspace, {".github/hooks/a.json": "{}", "ci.yml": ""})
    script = "import os; os.rename('ci.yml', '.github/ci.yml'); open('.github/hooks/a.json', 'w')"

    result = run([PYTHON, "-ISc", script], answer="deny")

    assert paths_asked(result, home) == ["proj/.github/hooks/a.json"]
    assert (workspace / ".github/ci.yml").exists()
