"""`guardfs check`, as a process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from guardfs.base import places

FIELDS = {"rule", "raw_command", "tool", "effective_subcommand", "scope_hint", "risk_type", "severity"}
FIELDS |= {"approval_message", "false_positive_guard"}


@pytest.fixture
def check(workspace):
    def run(*arguments, stdin=b"", python=()):
        command = [sys.executable, *python, "-m", "guardfs", "check", *map(str, arguments)]
        return subprocess.run(command, cwd=workspace, input=stdin, capture_output=True, timeout=60)

    return run


def test_json_has_the_promised_fields(check):
    result = check("--json", "pnpm --filter web update")

    report = json.loads(result.stdout)
    (finding,) = report["findings"]
    assert (result.returncode, report["decision"]) == (3, "ask")
    assert finding.keys() >= FIELDS
    assert (finding["tool"], finding["effective_subcommand"], finding["scope_hint"]) == (
        "pnpm",
        "update",
        "--filter web",
    )


def test_the_exit_status_is_the_verdict(check, scratch):
    policy = scratch / "policy.toml"
    policy.write_text('[[command]]\nprogram = "make"\nverdict = "deny"')

    assert [check("--policy", policy, line).returncode for line in ("ls", "", "npm ci", "npm ci; make")] == [0, 0, 3, 4]


def test_the_line_is_never_run(check, workspace):
    assert check("touch $(touch a) b").returncode == 0
    assert list(workspace.iterdir()) == []


def test_the_folder_and_the_workspace_can_be_named(check, workspace, home):
    assert check("--cwd", home / "other", "touch a").returncode == 0
    assert check("--cwd", home / "other", "-w", workspace, "touch a").returncode == 3


@pytest.mark.parametrize("arguments", [[], ["--batch", "ls"], ["--policy", "missing.toml", "ls"], ["-w", "..", "ls"]])
def test_a_mistake_exits_2_with_a_message(check, arguments):
    result = check(*arguments)

    assert (result.returncode, result.stdout) == (2, b"")
    assert result.stderr and b"Traceback" not in result.stderr


def test_a_batch_gets_one_result_a_line_and_denies_a_bad_one(check):
    good = [b'\xef\xbb\xbf{"command": "ls"}\r', b'{"command": "npm ci", "other": 1}']
    bad = [b"ls", b"", b"[]", b'{"command": 1}', b"{}", b"\xff", b"[" * 100_000]

    result = check("--batch", stdin=b"\n".join(good + bad))

    assert result.returncode == 0
    assert [json.loads(row)["decision"] for row in result.stdout.splitlines()] == ["allow", "ask"] + ["deny"] * len(bad)


def test_text_output_shows_the_script_and_no_control_character(check, workspace):
    (workspace / "package.json").write_text('{"scripts": {"build": "tsc \\u001b[2J"}}')

    output = check("npm run build; rm -r '\x1b[2J'").stdout.decode()

    assert output.startswith("ask\n")
    assert "runs: tsc \\x1b[2J" in output
    assert "\x1b" not in output


def test_a_warm_check_imports_nothing_heavy(check):
    check("ls")

    imports = check("(cd a && npm ci) | tail > log", python=["-X", "importtime"]).stderr.decode()

    modules = {row.rpartition("|")[2].strip() for row in imports.splitlines()}
    assert "bashlex.parser" in modules
    assert not modules & {"pydantic", "tomllib", "bracex", "importlib.resources", "dataclasses"}


def test_the_shell_grammar_is_computed_once_and_again_after_damage(check):
    cached = Path(places.cache_dir(), "shell-grammar")
    assert check("(npm ci)").returncode == 3
    whole, first = cached.read_bytes(), cached.stat()

    assert (check("(ls)").returncode, cached.stat().st_mtime_ns) == (0, first.st_mtime_ns)
    cached.write_bytes(whole[:1000])
    assert check("(ls)").returncode == 0
    assert cached.stat().st_size > 1000


def test_a_plain_line_loads_only_what_it_needs(check):
    check("ls")

    imports = check("git status && ls -la | head", python=["-X", "importtime"]).stderr.decode()

    modules = {row.rpartition("|")[2].strip() for row in imports.splitlines()}
    assert "guardfs.commands.walker" in modules
    assert not modules & {"bashlex.parser", "guardfs.commands.path_findings", "guardfs.commands.guesses"}


@pytest.mark.parametrize("above", [False, True])
def test_from_the_home_or_above_it_there_is_no_workspace(check, home, above):
    cwd = "/" if above else home
    lines = ["ls", "npm ci", "touch a", "touch ~/proj/a", "echo >> ~/.bashrc"]
    batch = "".join(json.dumps({"command": line}) + "\n" for line in lines)

    result = check("--cwd", cwd, "--batch", stdin=batch.encode())

    found = [[each["risk_type"] for each in json.loads(row)["findings"]] for row in result.stdout.splitlines()]
    outside = "write_outside_workspace"
    assert found == [[], ["dependency_or_environment_change"], [outside], [outside], ["protected_path", outside]]
