import json
import os
import shlex
import subprocess
import tomllib

import pytest

from guardfs.hooks.installer import installed_lines
from tests.agents.hooking import AGENTS, heard, shell_call
from tests.agents.real_agents import save
from tests.e2e.harness import GUARDFS, PATIENCE, guardfs

THEIRS = {
    "model": "opus",
    "env": {"NOTE": "café 中文"},
    "hooks": {
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}],
        "Stop": [],
    },
}


def files_in(folder):
    parsed_table = folder / ".cache/guardfs/services"  # any command that masks a diff caches it
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path != parsed_table}


def install(*arguments):
    result = guardfs("install", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("agent", AGENTS)
def test_install_can_be_repeated_and_uninstall_leaves_no_file(agent, home):
    options = [] if agent == "dsh" else ["--mcp"]
    assert GUARDFS in install(agent, *options)
    written = files_in(home)
    assert [line.split(":")[0] for line in installed_lines()] == [agent]
    assert ("MCP server" in installed_lines()[0]) == bool(options)

    assert "Nothing changed" in install(agent)
    assert files_in(home) == written

    assert guardfs("uninstall", agent).returncode == 0
    assert (files_in(home), installed_lines()) == ({}, [])
    assert "Nothing changed" in guardfs("uninstall", agent).stdout


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode() + b"\n",
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("  ", "\t").encode(),
    ],
    ids=["plain", "bom-crlf", "tabs"],
)
def test_the_rest_of_the_settings_comes_through_byte_for_byte(saved, home):
    original = saved(json.dumps(THEIRS, indent=2, ensure_ascii=False))
    real, link = home / "dot files/claude.json", home / ".claude/settings.json"
    save(real, "")
    real.write_bytes(original)
    real.chmod(0o664)
    link.parent.mkdir()
    link.symlink_to(real)

    install("claude")

    settings = json.loads(real.read_bytes())
    (hook,) = settings["hooks"]["PreToolUse"].pop()["hooks"]
    assert hook == {"type": "command", "command": f"{GUARDFS} hook claude", "timeout": 600, "onFailure": "block"}
    assert settings == THEIRS
    assert guardfs("uninstall", "claude").returncode == 0
    assert (real.read_bytes(), real.stat().st_mode & 0o777, link.is_symlink()) == (original, 0o664, True)


def test_codex_keeps_its_comments_and_the_user_is_told_to_trust_the_hook(home):
    original = '# mine\nmodel = "m"  # the best\n\n[mcp_servers.docs]\ncommand = "docs"\n\n[tui]\nx = 1\n'
    save(home / ".codex/config.toml", original)

    assert "/hooks" in install("codex", "--mcp")

    text = (home / ".codex/config.toml").read_text()
    assert tomllib.loads(text)["mcp_servers"]["guardfs"]["args"] == ["mcp"]
    assert set(original.splitlines()) <= set(text.splitlines())
    guardfs("uninstall", "codex")
    assert (home / ".codex/config.toml").read_text() == original


@pytest.mark.parametrize("original", [b'model = "m"\n', b'model = "m"', b"\xef\xbb\xbf[tui]\r\nx = 1\r\n\r\n"])
def test_codexs_first_server_leaves_no_blank_line_behind(original, home):
    path = home / ".codex/config.toml"
    save(path, "")
    path.write_bytes(original)

    install("codex", "--mcp")
    assert b"[mcp_servers.guardfs]" in path.read_bytes()
    guardfs("uninstall", "codex")

    assert path.read_bytes() == original


@pytest.mark.parametrize("servers", ['mcp_servers = { docs = { command = "d" } }', "mcp_servers = {}"])
def test_an_inline_table_of_servers_keeps_its_meaning(servers, home):
    original = f'{servers}\nmodel = "m"\n'
    save(home / ".codex/config.toml", original)

    install("codex", "--mcp")

    settings = tomllib.loads((home / ".codex/config.toml").read_text())
    assert settings["mcp_servers"].pop("guardfs")["command"] == GUARDFS
    assert settings == tomllib.loads(original)


@pytest.mark.parametrize(
    "content",
    [b'{"a": 1,}', b'// note\n{"a": 1}', b"[]", b'{"hooks": []}', b'{"hooks": {"BeforeTool": 1}}', b"\xff\xfe"],
)
def test_settings_that_cannot_be_read_are_left_alone(content, home):
    path = home / ".gemini/settings.json"
    save(path, "")
    path.write_bytes(content)

    result = guardfs("install", "gemini")

    assert (result.returncode, path.read_bytes()) == (1, content)
    assert result.stderr.startswith(f"guardfs: Cannot use {path}")


@pytest.mark.parametrize("config", ["model = ", 'mcp_servers.docs.command = "d"\nmodel = "m"\n'])
def test_one_file_that_cannot_be_edited_safely_stops_the_whole_change(config, home):
    save(home / ".codex/config.toml", config)
    assert guardfs("install", "codex", "--mcp").returncode == 1
    assert not (home / ".codex/hooks.json").exists()


def test_a_moved_guardfs_is_reported_then_replaced_and_its_neighbour_stays(home):
    hooks = [{"type": "command", "command": "'/gone away/guardfs' hook claude"}, {"type": "command", "command": "lint"}]
    save(home / ".claude/settings.json", {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": hooks}]}})
    assert "/gone away/guardfs is gone" in installed_lines()[0]

    install("claude")

    groups = json.loads((home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    assert [[hook["command"] for hook in group["hooks"]] for group in groups] == [["lint"], [f"{GUARDFS} hook claude"]]


def test_the_installed_command_works_from_a_path_with_spaces(home, workspace):
    link = home / "my tools/guardfs"
    link.parent.mkdir()
    link.symlink_to(GUARDFS)
    subprocess.run([link, "install", "cursor"], check=True, capture_output=True, timeout=PATIENCE)

    (hook,) = json.loads((home / ".cursor/hooks.json").read_text())["hooks"]["beforeShellExecution"]
    call = json.dumps(shell_call("cursor", "git push -f", workspace))
    output = subprocess.check_output(hook["command"], shell=True, input=call, text=True, timeout=PATIENCE)

    assert (shlex.split(hook["command"])[0], hook["failClosed"]) == (str(link), True)
    assert heard("cursor", output)[0] == "ask"


def test_the_shown_change_hides_a_credential_beside_it(home):
    save(home / ".claude/settings.json", '{\n  "API_KEY": "hunter2hunter2"\n}\n')
    shown = install("claude")
    assert '+  "API_KEY"' in shown
    assert "hunter2" not in shown


def test_a_file_that_guardfs_did_not_write_is_neither_replaced_nor_removed(home):
    save(home / ".pi/agent/extensions/guardfs.ts", "// mine\n")
    assert guardfs("install", "pi").returncode == 1
    guardfs("uninstall", "pi")
    assert (home / ".pi/agent/extensions/guardfs.ts").read_text() == "// mine\n"


@pytest.mark.parametrize("original", ["# rows\n[]\n", "- id: a\n  config: !!js 1 + 1\n"])
def test_dsh_gains_a_row_that_names_the_hook_file(original, home):
    patch = home / ".dsh/cordis.patch.yml"
    save(patch, original)

    install("dsh")

    assert f'configPath: "{home}/.dsh/guardfs-hooks.json"' in patch.read_text()
    assert "[]" not in patch.read_text()
    guardfs("uninstall", "dsh")
    assert patch.read_text() == original


def test_an_agents_own_variable_moves_its_settings(home):
    guardfs("install", "claude", "--mcp", env=os.environ | {"CLAUDE_CONFIG_DIR": str(home / "elsewhere")})
    assert sorted(files_in(home)) == [home / "elsewhere/.claude.json", home / "elsewhere/settings.json"]


def test_a_sandbox_cannot_take_the_hook_out(home, run):
    install("claude")
    assert run([GUARDFS, "uninstall", "claude"]).returncode == 1
    assert installed_lines()


@pytest.mark.parametrize("command", ["audit.sh && guardfs hook claude", "XDG_STATE_HOME=/x guardfs hook claude"])
def test_a_command_that_the_user_built_around_the_hook_stays(home, command):
    settings = json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}})
    save(home / ".claude/settings.json", settings)
    install("claude")
    guardfs("uninstall", "claude")
    assert (home / ".claude/settings.json").read_text() == settings


@pytest.mark.parametrize("added", ["# keep me\n", '# keep me\n[profiles.w]\nmodel = "x"\n'])
def test_uninstall_keeps_the_comments_below_its_table(home, added):
    install("codex", "--mcp")
    config = home / ".codex/config.toml"
    config.write_text(f"{config.read_text()}\n{added}")
    guardfs("uninstall", "codex")
    assert config.read_text().strip() == added.strip()


def test_install_says_when_claude_runs_no_hooks(home):
    save(home / ".claude/settings.json", '{"disableAllHooks": true}')
    assert "runs no hook" in install("claude")
