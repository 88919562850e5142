"""The profiles of Qwen Code, Copilot CLI, Cline and aider open their state, and nothing that the host later runs."""

import json

import pytest

from guardfs.base.hosts import Destination
from guardfs.base.terms import Verdict
from guardfs.core.policy.contents import split_by_keys
from guardfs.core.policy.hosts import HostPolicy
from guardfs.core.policy.loading import load_policy, setting_paths
from tests.e2e.lived_in import write

# State, login, and what the agent runs or obeys.
FILES = {
    "qwen": (
        ".qwen/projects/a/chats/b.jsonl .qwen/tmp/a/logs.json .qwen/installation_id",
        ".qwen/oauth_creds.json",
        ".qwen/settings.json .qwen/.env .qwen/extensions/a/b .qwen/skills/a .qwen/updates/npm/a/active.json "
        ".qwen/tmp/a/scheduled_tasks.json .qwen/trustedFolders.json .qwen/extension-store/staging/a "
        "proj/.qwen/settings.json",
    ),
    "copilot": (
        ".copilot/session-state/a/events.jsonl .copilot/logs/a .copilot/session-store.db-wal",
        ".copilot/config.json",
        ".copilot/config.json .copilot/settings.json .copilot/mcp-config.json .copilot/pkg/a .copilot/hooks/a.json "
        ".copilot/installed-plugins/a .copilot/session-state/a/extensions/b/extension.mjs proj/.github/hooks/a.json",
    ),
    "cline": (
        ".cline/data/sessions/a/b.json .cline/data/logs/cline.log",
        ".cline/data/settings/providers.json",
        ".cline/data/settings/cline_mcp_settings.json .cline/hooks/a .cline/plugins/a.js .cline/cron/a.md "
        ".cline/data/db/cron.db Documents/Cline/Hooks/a proj/.clinerules/hooks/a proj/.cline/plugins/a.ts",
    ),
    "aider": (
        ".aider/analytics.json .aider/installs.json proj/.aider.chat.history.md",
        ".aider/oauth-keys.env",
        ".aider.conf.yml .aider.model.settings.yml .aider/oauth-keys.env proj/.aider.conf.yml",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_state_and_login_pass_and_code_stays_protected(home, workspace, name):
    state, login, code = FILES[name]
    policy, foreign = (load_policy([str(workspace)], profile=each) for each in (name, "claude"))

    assert [each for each in state.split() if policy.judge_write(f"{home}/{each}").verdict is not Verdict.ALLOW] == []
    assert [each for each in code.split() if not policy.judge_write(f"{home}/{each}").protected] == []
    assert [each.judge_read(f"{home}/{login}").verdict for each in (policy, foreign)] == [Verdict.ALLOW, Verdict.ASK]


def test_what_cline_would_start_on_the_host_stays_in_the_sandbox(home, workspace):
    policy = load_policy([str(workspace)], profile="cline")

    assert policy.is_private(f"{home}/.cline/data/db/cron.db")
    assert {f"{home}/.cline/cron", f"{home}/.cline/data/locks"} <= set(setting_paths(policy, "sandbox", "fresh"))


@pytest.mark.parametrize(
    ("check", "new", "asking"),
    [
        ("qwen-settings", {"$version": 4, "ui": {"theme": "a"}}, []),
        ("qwen-settings", {"ui": {"statusLine": {"command": "a"}}, "hooks": {}}, ["ui.statusLine", "hooks"]),
        ("qwen-login", {"access_token": "a", "resource_url": "example.org"}, ["resource_url"]),
        ("copilot-config", {"firstLaunchAt": "a", "installedPlugins": []}, []),
        ("copilot-config", {"trustedFolders": ["/"]}, ["trustedFolders"]),
        ("cline-providers", {"providers": {"a": {"settings": {"auth": {"accessToken": "a"}}}}}, []),
        ("cline-providers", {"providers": {"a": {"settings": {"baseUrl": "a"}}}}, ["providers.a.settings.baseUrl"]),
    ],
)
def test_a_key_that_runs_code_or_moves_a_token_asks(workspace, check, new, asking):
    split = split_by_keys(check, load_policy([str(workspace)]), b"{}", json.dumps(new).encode())

    assert ([".".join(key) for key in split.asking], split.unknown) == (asking, [])


def test_copilots_leading_comments_are_kept_and_can_hide_nothing(workspace):
    policy = load_policy([str(workspace)])

    split = split_by_keys("copilot-config", policy, b"// a\r\n{}", b'// b\n{"theme": "a", "new": 1}')

    assert split.for_host == b'// b\n{\n  "theme": "a"\n}'
    for line_end in ("\r", "\u2028", "\0"):
        hidden = f'// {line_end}{{"hooks": {{"a": 1}}}}\n{{}}'.encode()
        assert split_by_keys("copilot-config", policy, b"{}", hidden) is None
    assert split_by_keys("pi-login", policy, b"{}", b"// a\n{}") is None


@pytest.mark.parametrize(
    ("name", "settings", "text", "own", "telemetry"),
    [
        ("qwen", ".qwen/.env", "OPENAI_BASE_URL={}", "chat.qwen.ai", "a.rum.aliyuncs.com"),
        ("cline", ".cline/data/settings/providers.json", '"baseUrl": "{}"', "api.cline.bot", "otel.cline.bot"),
        ("aider", ".aider.conf.yml", "openai-api-base: {}", "api.deepseek.com", "us.i.posthog.com"),
        ("copilot", None, None, "api.individual.githubcopilot.com", "telemetry.individual.githubcopilot.com"),
    ],
)
def test_its_models_hosts_pass_and_its_telemetry_does_not(
    home, workspace, monkeypatch, name, settings, text, own, telemetry
):
    url = "https://model.example.org/v1"
    monkeypatch.setenv("COPILOT_PROVIDER_BASE_URL", url)
    write(home, {settings: text.format(url)} if settings else {})
    hosts = HostPolicy(load_policy([str(workspace)], profile=name))

    verdicts = [
        hosts.judge(Destination(host, 443), True).verdict
        for host in ("model.example.org", own, telemetry, "example.org")
    ]

    assert verdicts == [Verdict.ALLOW, Verdict.ALLOW, Verdict.DENY, Verdict.ASK]
