"""`guardfs explain` gives both verdicts, the rule and file behind each, and the mount."""

import json

from guardfs.base import places
from tests.e2e.harness import guardfs
from tests.e2e.lived_in import write


def explained(path, *options, cwd):
    report = json.loads(guardfs("explain", "--json", path, *options, cwd=cwd).stdout)
    return report["read"]["verdict"], report["write"]["verdict"], report["mount"]["kind"]


def test_each_kind_of_place(home, workspace):
    (workspace / ".git").mkdir()
    expected = {
        "src/a.py": ("allow", "allow", "native"),
        ".git/hooks/pre-commit": ("allow", "ask", "overlay"),
        "../notes.txt": ("allow", "ask", "overlay"),
        "~/.ssh/id_rsa": ("ask", "ask", "overlay"),
        "~/.config/guardfs/policy.toml": ("allow", "deny", "overlay"),
        "/usr/bin/ls": ("allow", "ask", "read-only"),
        "/tmp/a": ("allow", "allow", "scratch"),
    }

    assert {path: explained(path, cwd=workspace) for path in expected} == expected
    assert explained("a", "--workspace-mode", "overlay", cwd=workspace) == ("allow", "allow", "overlay")
    assert explained(".bashrc", cwd=home) == ("allow", "ask", "overlay")


def test_it_names_the_rule_its_file_and_its_reason_as_plain_text(workspace):
    write(workspace, {".guardfs.toml": '[[path]]\nglob = "refs"\nwrite = "deny"\nreason = "No\\u001b[2J"\n'})

    output = guardfs("explain", "refs/a", cwd=workspace).stdout

    assert "write: deny [project_rule, medium]" in output
    assert f"Rule: refs, in {workspace}/.guardfs.toml" in output
    assert "No\\x1b[2J" in output


def test_it_admits_where_a_rule_is_only_watched(workspace):
    assert "only watched" in guardfs("explain", ".envrc", cwd=workspace).stdout


def test_a_generator_stands_for_the_tools_that_start_with_it(workspace):
    folio = f"{places.shipped('policy')}/examples/folio.toml"
    lines = guardfs("explain", "output/deck.html", "--policy", folio, cwd=workspace).stdout.splitlines()
    assert [line.partition(": ")[2] for line in lines if "may write" in line] == [".venv/bin/python _cli.py"]


def test_a_mistyped_workspace_is_an_error(workspace):
    result = guardfs("explain", "a", "-w", "absent", cwd=workspace)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{workspace}/absent is not a folder" in result.stderr


def test_a_policy_file_in_the_workspace_is_named_as_what_slows_it(workspace):
    write(workspace, {"p.toml": ""})
    assert f"keep {workspace}/p.toml read-only" in guardfs("explain", "a", "--policy", "p.toml", cwd=workspace).stdout


def test_it_speaks_chinese(workspace, monkeypatch):
    monkeypatch.setenv("GUARDFS_LANG", "zh")

    assert "私钥" in guardfs("explain", "~/.ssh/id_rsa", cwd=workspace).stdout


def test_it_promises_no_question_for_a_read_only_place(workspace):
    assert "in a hook; read-only under a guard" in guardfs("explain", "/etc/passwd", cwd=workspace).stdout
