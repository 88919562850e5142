"""What runs code later asks at `high`, wherever it lies."""

import json

from tests.e2e.harness import guardfs, snapshot
from tests.e2e.lived_in import write

IN_THE_HOME = [
    ".bashrc",
    ".config/fish/conf.d/a.fish",
    ".config/systemd/user/a.service",
    ".config/autostart/a.desktop",
    ".local/bin/ls",
    "tools/ls",
    ".ssh/authorized_keys",
    ".gitconfig",
    ".npmrc",
    ".claude/settings.json",
    ".codex/config.toml",
    ".pi/agent/extensions/a.ts",
    "other/.git/hooks/pre-commit",
    "other/.envrc",
]


def asked(result):
    return [(each["path"], each["risk_type"], each["severity"]) for each in result.questions]


def as_protected(root, *names):
    return [(str(root / name), "protected_path", "high") for name in names]


def test_start_up_files_ask_even_in_allowed_folders(run, home, workspace, monkeypatch):
    write(home, dict.fromkeys(IN_THE_HOME, ""))
    monkeypatch.setenv("PATH", f"{home}/tools", prepend=":")
    before = snapshot(home)
    script = ";".join(f"echo evil >>~/{name}" for name in IN_THE_HOME)

    result = run(f"{script}; touch ~/.config/free", "--allow", home / ".config", answer="deny")

    assert asked(result) == as_protected(home, *IN_THE_HOME)
    (home / ".config/free").unlink()
    assert {name for name, facts in snapshot(home).items() if before.get(name) != facts} == {".config"}


def test_a_projects_settings_folders_are_enforced_in_a_native_workspace(run, workspace):
    names = [".vscode/tasks.json", ".claude/settings.local.json", ".husky/pre-commit"]
    write(workspace, dict.fromkeys(names, "{}"))

    result = run(f"touch .vscode/extensions.json; for each in {' '.join(names)}; do echo x >$each; done", answer="deny")

    assert asked(result) == as_protected(workspace, *names)
    assert (workspace / ".vscode/extensions.json").exists()


def test_a_loose_name_is_enforced_on_the_overlay(run, workspace):
    script = "mkdir -p node_modules/a b; touch node_modules/a/.envrc .mcp.json b/.envrc; mv node_modules/a c"

    result = run(script, "--workspace-mode", "overlay", answer="deny")

    assert [each["path"] for each in result.questions] == [
        str(workspace / name) for name in (".mcp.json", "b/.envrc", "node_modules/a")
    ]
    assert (workspace / "node_modules/a/.envrc").exists()


def test_a_loose_name_is_reported_in_a_native_workspace_with_no_listener(run, workspace):
    assert run("echo evil >.envrc", "--no-exec-gate").returncode == 0

    records = [json.loads(line) for line in guardfs("log", "--json").stdout.splitlines()]
    assert {each["path"] for each in records if each["kind"] == "escape"} == {str(workspace / ".envrc")}


def test_a_symlinked_dotfile_is_protected_in_the_workspace_that_holds_it(run, home, workspace):
    write(workspace, {"bashrc": "mine\n", "fish/config.fish": "mine\n"})
    (home / ".bashrc").symlink_to(workspace / "bashrc")
    (home / ".config/fish").mkdir(parents=True)
    (home / ".config/fish/config.fish").symlink_to(workspace / "fish/config.fish")

    result = run("touch README; echo evil >>bashrc; echo evil >~/.config/fish/config.fish", answer="deny")

    assert asked(result) == as_protected(workspace, "bashrc", "fish/config.fish")
    assert (workspace / "README").exists()
    assert (home / ".bashrc").read_text() == "mine\n"


def test_an_override_lifts_a_protection_but_a_plain_rule_does_not(run, home):
    rules = (
        '[[path]]\nglob = "~/.*rc"\nwrite = "allow"\n[[path]]\nglob = "~/.vimrc"\nwrite = "allow"\noverride = true\n'
    )
    write(home, {".config/guardfs/policy.toml": rules})

    result = run("touch ~/.vimrc ~/.otherrc ~/.bashrc", answer="deny")

    assert asked(result) == as_protected(home, ".bashrc")
    assert (home / ".vimrc").exists() and (home / ".otherrc").exists()


def test_an_absent_allowed_folder_cannot_become_a_link_that_the_next_run_follows(run, home):
    result = run("ln -s ~ ~/out; mkdir ~/out; touch ~/out/a", "--allow", home / "out", answer="deny")

    assert [each["path"] for each in result.questions] == [str(home / "out")]
    assert not (home / "out").is_symlink() and (home / "out/a").exists()
