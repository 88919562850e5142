"""Agents' files stay protected wherever a variable moves them, and a backup of a secret is a secret."""

import pytest

from guardfs.base.terms import Verdict
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.moves import beneath_a_move
from tests.e2e.lived_in import write


@pytest.mark.parametrize(
    ("variable", "setting", "login"),
    [
        ("CLAUDE_CONFIG_DIR", "settings.json", ".credentials.json"),
        ("CODEX_HOME", "hooks.json", "auth.json"),
        ("GEMINI_CLI_HOME", ".gemini/trustedFolders.json", ".gemini/oauth_creds.json"),
        ("PI_CODING_AGENT_DIR", "extensions/a.ts", "mcp-auth.json"),
        ("QWEN_HOME", "updates/npm/a/active.json", "oauth_creds.json"),
        ("COPILOT_HOME", "mcp-config.json", "config.json"),
        ("CLINE_DIR", "hooks/TaskStart", "data/settings/providers.json"),
        ("CLINE_DATA_DIR", "settings/cline_mcp_settings.json", "locks/hub/production.json"),
        ("DSH_HOME", "guardfs-hooks.json", ".credentials.yaml"),
        ("OPENCODE_CONFIG_DIR", "plugins/a.js", None),
        ("XDG_DATA_HOME", None, "opencode/opencode.db"),
        ("CURSOR_CONFIG_DIR", "cli-config.json", None),
    ],
)
def test_a_variable_takes_the_protection_along(home, workspace, monkeypatch, variable, setting, login):
    monkeypatch.setenv(variable, str(home / "moved"))
    policy = load_policy([str(workspace)])

    assert setting is None or policy.judge_write(f"{home}/moved/{setting}").protected
    assert login is None or policy.judge_read(f"{home}/moved/{login}").protected


BACKUPS = [
    *(f".netrc{suffix}" for suffix in ("~", ".~3~", ".bak", ".BAK", ".old2", "-orig", "_backup", ".save.1", ".swp")),
    *(".netrc.2026-01-31", ".netrc.bak.20260131120000", ".netrc copy", ".netrc (1)", "#.netrc#", ".netrc.un~"),
    *(".aws/.credentials.swp", ".aws.bak/credentials", ".codex/auth.json.bak", ".mozilla-old/firefox/cookies.sqlite"),
]


@pytest.mark.parametrize("name", BACKUPS)
def test_a_backup_of_a_secret_is_a_secret(home, workspace, name):
    assert load_policy([str(workspace)]).judge_read(f"{home}/{name}").verdict is Verdict.ASK


@pytest.mark.parametrize("name", [".netrc.example", ".bashrc.bak", "proj/.netrc~", ".npmrc.bak", ".ssh/config~"])
def test_a_backup_of_anything_else_is_none(home, workspace, name):
    write(home, {name: "nothing secret"})

    assert load_policy([str(workspace)]).judge_read(f"{home}/{name}").verdict is Verdict.ALLOW


def test_an_agent_reads_the_backup_of_its_own_login(home, workspace):
    policy = load_policy([str(workspace)], profile="codex")

    assert policy.judge_read(f"{home}/.codex/auth.json.bak").verdict is Verdict.ALLOW


@pytest.mark.parametrize("name", [".aws/credentials.bak", ".aws.old/credentials"])
def test_moving_a_folder_out_counts_as_reading_the_backups_in_it(home, workspace, name):
    write(home, {name: "made-up"})

    findings = beneath_a_move(load_policy([str(workspace)]), str((home / name).parent), f"{workspace}/moved", None)

    assert [(access, path) for access, path, _ in findings] == [("read", str(home / name))]
