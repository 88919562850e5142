"""Which packages may be downloaded and run with no question. These lines are text: none is ever run."""

import json
import time

import pytest

from guardfs.commands.classifier import Classifier
from guardfs.core.policy.loading import load_policy
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.execgate.sandbox_view import SandboxView
from tests.e2e.lived_in import write

SERVER = {"command": "npx", "args": ["-y", "@a/server@1", "${HOME}"]}


@pytest.fixture
def asked(classifier, workspace):
    return lambda *lines: [line for line in lines if classifier.classify_line(line, str(workspace)).findings]


def test_an_installed_package_passes_at_its_own_version(asked, workspace):
    manifest = '{"name": "typescript", "version": "5.1.0"}'
    write(
        workspace, {"package.json": "{}", "node_modules/.bin/tsc": "", "node_modules/typescript/package.json": manifest}
    )
    others = ["npx cowsay", "npx typescript@4.0.0", "npx tsc@npm:a", "npx -p a tsc", "pnpm dlx tsc"]

    assert asked("npx -y tsc", "cd src && bunx tsc", "npx -p typescript@5.1.0 tsc", *others) == others


def test_a_dependency_passes_only_from_its_usual_registry(asked, workspace):
    write(workspace, {"package.json": '\ufeff{"devDependencies": {"prettier": "^3", "own": "file:../own"}}'})
    write(workspace, {"pyproject.toml": '[dependency-groups]\ndev = ["Ruff>=0.6", "pip_tools[a]==7.0"]'})
    write(workspace, {"requirements-dev.txt": "black  # formats\r\n"})
    own = ["npx -y prettier", "pnpm dlx prettier", "uvx ruff", "uvx --from pip-tools==7.0 a", "pipx run black"]
    others = ["npx -y own", "uvx prettier", "uvx --with a ruff", "uvx --index https://a.invalid ruff", "uvx ruff@0.1"]

    assert asked(*own, *others) == others


@pytest.mark.parametrize(
    "name, text",
    [
        ("proj/.mcp.json", json.dumps({"mcpServers": {"a": SERVER}})),
        (".claude.json", json.dumps({"mcpServers": {"a": SERVER, "odd": [1], "null": {"command": None}}})),
        (".claude/plugins/cache/market/a/1.0/.mcp.json", json.dumps({"a": SERVER})),
        (".codex/config.toml", '[mcp_servers.a]\ncommand = "sh"\nargs = ["-c", "exec npx -y @a/server@1"]'),
        (".config/opencode/opencode.jsonc", '{"mcp": {"a": {"command": ["npx", "@a/server@1"], // mine\n}}}'),
    ],
)
def test_a_configured_server_passes(asked, home, name, text):
    assert asked("npx -y @a/server@1 /data")

    write(home, {name: text})

    assert asked("npx -y @a/server@1 /data", "npx -y @a/server@2") == ["npx -y @a/server@2"]


def test_settings_that_the_agent_can_write_choose_nothing(classifier_with, workspace):
    write(workspace, {"servers.json": json.dumps({"mcpServers": {"a": SERVER}})})
    classifier = classifier_with()
    assert not classifier.classify_line("touch servers.json", str(workspace)).findings
    (workspace / ".mcp.json").symlink_to("servers.json")

    assert classifier.classify_line("npx -y @a/server@1", str(workspace)).decision == "ask"


def test_in_a_run_only_what_was_chosen_before_it_counts(workspace):
    write(workspace, {"package.json": '{"dependencies": {"old": "1"}}'})
    time.sleep(0.02)  # Files are stamped by the clock's tick.
    plan = MountPlan()
    plan.add(Kind.READ_ONLY, "/")
    view = SandboxView(plan, Sources("", "", ""))
    classifier = Classifier(load_policy([str(workspace)]), view, command=["npx", "-y", "agent"])

    def decisions(*specs):
        return [classifier.classify_argv(["npx", spec], str(workspace)).decision for spec in specs]

    assert decisions("old", "agent", "new") == ["allow", "allow", "ask"]
    time.sleep(0.02)
    write(workspace, {"package.json": '{"dependencies": {"new": "1"}}'})
    write(workspace, {".mcp.json": json.dumps({"mcpServers": {"a": SERVER}})})
    assert decisions("new", "@a/server@1") == ["ask", "ask"]


def test_running_a_package_is_not_an_install_into_the_project(findings):
    assert [(each.rule, each.kind) for each in findings("uvx cowsay")] == [("run-package", None)]


def test_a_rule_of_the_users_lets_a_runner_pass(classifier_with, workspace):
    classifier = classifier_with('[[command]]\nprogram = "uvx"\nsubcommand = "ruff"\nverdict = "allow"')

    assert [classifier.classify_line(f"uvx {name}", str(workspace)).decision for name in ("ruff", "a")] == [
        "allow",
        "ask",
    ]
