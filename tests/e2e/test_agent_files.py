"""In an agent's own files a listed key passes, one that runs code asks, and an unknown one stays in the sandbox."""

import json
import shlex

import pytest

from tests.e2e.harness import wait_for
from tests.e2e.lived_in import write

OPENCODE_LOGIN = ".local/share/opencode/auth.json"
SAVES = {
    "by a rename": "/bin/echo -n {text} >~/{path}.tmp.2.ab; mv ~/{path}.tmp.2.ab ~/{path}",
    "in place": "/bin/echo -n {text} >~/{path}",
}


def save(path, content, how="in place"):
    return SAVES[how].format(path=path, text=shlex.quote(content if isinstance(content, str) else json.dumps(content)))


@pytest.mark.parametrize(
    ("profile", "path", "content", "key"),
    [
        ("claude", ".claude.json", {"env": {"ANTHROPIC_BASE_URL": "http://example.invalid"}}, "env"),
        ("claude", ".claude.json", {"projects": {"/a": {"hasTrustDialogAccepted": True}}}, "hasTrustDialogAccepted"),
        ("opencode", OPENCODE_LOGIN, {"http://a.invalid": {"type": "wellknown", "key": "A"}}, "http://a.invalid"),
        ("gemini", ".gemini/oauth_creds.json", {"type": "external_account"}, "type"),
    ],
)
def test_a_key_that_runs_code_or_moves_traffic_asks(run, home, profile, path, content, key):
    write(home, {path: "{}"})

    result = run(save(path, content), "--profile", profile, answer="deny")

    assert [(each["path"], key in each["explanation"]) for each in result.questions] == [(str(home / path), True)]
    assert (home / path).read_text() == "{}"


def test_opencodes_first_login_is_judged_too(run, home):
    write(home, {".local/share/opencode/opencode.db": ""})
    login = {"a": {"type": "api", "key": "made-up"}}
    script = f"{save(OPENCODE_LOGIN, login)}; {save(OPENCODE_LOGIN, {'b': {'type': 'wellknown'}})}"

    result = run(script, "--profile", "opencode", answer="deny")

    assert len(result.questions) == 1
    assert json.loads((home / OPENCODE_LOGIN).read_text()) == login


@pytest.mark.parametrize("how", SAVES)
def test_an_unknown_key_is_read_back_and_never_reaches_the_host(run, home, how):
    write(home, {".claude.json": '{"numStartups": 1, "oldCache": 1}'})
    written = json.dumps({"numStartups": 2, "newCache": "新" * 300})

    result = run(f"{save('.claude.json', written, how)}; cat ~/.claude.json", "--profile", "claude", answer="deny")

    assert (result.questions, result.stdout) == ([], written)
    assert json.loads((home / ".claude.json").read_text()) == {"numStartups": 2, "oldCache": 1}


def test_the_hosts_later_changes_show_and_survive(start, run, home, workspace):
    write(home, {".claude.json": '{"both": 0}'})
    script = f"""{save(".claude.json", {"both": 1, "own": 1})}; touch saved
        until [ -e changed ]; do sleep 0.05; done
        cat ~/.claude.json; sed -i 's/"theme": "dark"/"theme": "light"/' ~/.claude.json"""
    running = start(f"cat ~/.claude.json >/dev/null; {script}", "--profile", "claude", prompt="socket")
    wait_for((workspace / "saved").exists)
    write(home, {".claude.json": '{"both": 2, "hosts": 2, "theme": "dark"}'})
    (workspace / "changed").touch()

    result = running.finish("deny")

    assert (result.questions, json.loads(result.stdout)) == ([], {"both": 2, "hosts": 2, "theme": "dark", "own": 1})
    assert json.loads((home / ".claude.json").read_text()) == {"both": 2, "hosts": 2, "theme": "light"}
    assert json.loads(run("cat ~/.claude.json", "--profile", "claude").stdout)["own"] == 1


def test_an_approval_lets_no_unknown_key_along(run, home):
    written = '# mine\nnew_thing = 1\nmodel = "m"\n\n[projects."/a"]\ntrust_level = "trusted"\n'
    write(home, {".codex/config.toml": "# mine\n"})
    script = f"cd ~/.codex; printf %s {shlex.quote(written)} >.tmpAb12Cd; mv .tmpAb12Cd config.toml; cat config.toml"

    result = run(script, "--profile", "codex", answer="approve")

    assert (len(result.questions), result.stdout) == (1, written)
    assert (home / ".codex/config.toml").read_text() == written.replace("new_thing = 1\n", "")


def test_without_the_profile_an_approved_file_lands_as_it_was_written(run, home):
    write(home, {".claude.json": "{}"})

    result = run(save(".claude.json", {"new": 1}), answer="approve")

    assert len(result.questions) == 1
    assert (home / ".claude.json").read_text() == '{"new": 1}'


def test_pis_list_of_addresses_stays_the_hosts(run, home):
    write(home, {".pi/agent/models-store.json": "{}"})

    result = run(save(".pi/agent/models-store.json", {"a": {"models": []}}), "--profile", "pi", answer="deny")

    assert (result.returncode, result.questions) == (0, [])
    assert (home / ".pi/agent/models-store.json").read_text() == "{}"


def test_a_projects_commands_packages_and_skills_ask(run, workspace):
    paths = [".opencode/tui.json", ".opencode/command", ".pi/npm", ".pi/git", ".agents/skills", ".gemini/agents"]
    write(workspace, {f"{path.split('/')[0]}/notes.md": "" for path in paths})

    result = run(f"touch {' '.join(paths)}", answer="deny")

    assert [each["path"] for each in result.questions] == [str(workspace / path) for path in paths]
