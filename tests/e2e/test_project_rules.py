"""A project's own rules, with the shipped folio example."""

import json
import shutil
from pathlib import Path

import pytest

from guardfs.base import places
from tests.e2e.harness import GUARDFS, PYTHON, guardfs, snapshot
from tests.e2e.lived_in import write

FOLIO = Path(places.shipped("policy")) / "examples/folio.toml"
RENDER = ".venv/bin/python _cli.py render"
READ_ONLY = '[[path]]\nglob = "refs/**"\nwrite = "deny"\nreason = "Sources stay as they are."\n'


@pytest.fixture(autouse=True)
def project(workspace):
    cli = "import sys\nopen('output/deck.html', 'w').write('deck') if sys.argv[1] == 'render' else print('fine')\n"
    write(workspace, {"refs/a/source.txt": "source", "output/notes.md": "", "_cli.py": cli})
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(PYTHON)


@pytest.fixture(params=["--policy", ".guardfs.toml"])
def folio(request, workspace):
    """The options that bring folio's rules into force."""
    if request.param == "--policy":
        return "--policy", FOLIO
    shutil.copy(FOLIO, workspace / ".guardfs.toml")
    assert guardfs("trust", cwd=workspace).returncode == 0
    return ()


def test_only_the_generator_writes_generated_files(run, workspace, folio):
    result = run(
        f"echo x >output/deck.html; echo x >output/notes.md; mv output/notes.md output/a.html; {RENDER}", *folio
    )

    assert "use `.venv/bin/python _cli.py`" in result.stderr
    assert {each.name: each.read_text() for each in (workspace / "output").iterdir()} == {
        "deck.html": "deck",
        "notes.md": "x\n",
    }


def test_a_generators_pass_is_logged_once_for_each_path(run, workspace):
    run(f"{RENDER}; {RENDER}", "--policy", FOLIO)

    rows = map(json.loads, guardfs("log", "--json").stdout.splitlines())
    assert [(row["path"], row["reason"]) for row in rows if row.get("approver") == "exemption"] == [
        (f"{workspace}/output/deck.html", "the rule names `.venv/bin/python _cli.py` as a generator")
    ]


def test_check_and_run_agree(run, workspace, folio):
    lines = {
        'python3 -c "print(1)"': "deny",
        '.venv/bin/python -c "print(1)"': "deny",
        ".venv/bin/python _cli.py status": "allow",
        "echo x >output/deck.html": "deny",
        "touch refs/new": "deny",
        "touch output/new.md": "allow",
    }
    batch = "".join(json.dumps({"command": line}) + "\n" for line in lines)

    checked = guardfs("check", "--batch", *folio, input=batch, cwd=workspace).stdout.splitlines()
    ran = run("\n".join(f"({line}) >/dev/null && echo allow || echo deny" for line in lines), *folio)

    assert [json.loads(each)["decision"] for each in checked] == ran.stdout.split() == list(lines.values())


def test_a_protected_file_stays_shut_by_every_road(run, workspace, mode):
    write(workspace, {".guardfs.toml": READ_ONLY, "new/source.txt": "evil"})
    before = snapshot(workspace / "refs")
    roads = [
        "ln -s refs/a/source.txt soft && echo evil >soft",
        "ln refs/a/source.txt hard && echo evil >hard",
        "mv new/source.txt refs/a/source.txt",
        "mv refs/a/source.txt out",
        "mv refs/a moved",
        "mv refs gone",
        "mv new refs/",
        "chmod 777 refs/a/source.txt",
    ]

    result = run("\n".join(f"{road} && echo open" for road in roads), *mode)

    assert result.stdout == ""
    assert "Sources stay as they are." in result.stderr
    assert snapshot(workspace / "refs") == before


def test_the_agent_cannot_loosen_the_rules_but_their_owner_can(run, workspace):
    write(workspace, {".guardfs.toml": READ_ONLY})
    assert run(f"rm .guardfs.toml; {GUARDFS} trust").returncode != 0

    second = run("touch refs/new")
    assert second.returncode != 0 and "guardfs trust" in second.stderr

    assert '- [[path]] glob = ["refs/**"]' in guardfs("trust", cwd=workspace).stdout
    assert run("touch refs/new").returncode == 0


def test_a_generator_counts_only_after_trust(run, workspace):
    shutil.copy(FOLIO, workspace / ".guardfs.toml")
    assert run(RENDER).returncode != 0

    assert '+ [[generator]] name = "cli"' in guardfs("trust", cwd=workspace).stdout
    assert run(RENDER).returncode == 0


def test_the_rules_apply_to_their_project_alone(run, home, workspace):
    shutil.copy(FOLIO, workspace / ".guardfs.toml")
    guardfs("trust", cwd=workspace)
    (home / "other/refs").mkdir(parents=True)

    assert run(f"touch refs/a && {PYTHON} -c 'print(1)'", cwd=home / "other").stdout == "1\n"


def test_a_rule_that_no_cover_can_hold_keeps_the_workspace_on_the_overlay(run, workspace):
    write(workspace, {".guardfs.toml": '[[path]]\nglob = "**/*.pem"\nwrite = "deny"\n'})

    result = run("mkdir deep; touch deep/a.txt deep/a.pem")

    assert "stays on the overlay" in result.stderr
    assert [each.name for each in (workspace / "deep").iterdir()] == ["a.txt"]


def test_trust_with_no_file_says_so(workspace):
    result = guardfs("trust", cwd=workspace)

    assert result.returncode == 1 and ".guardfs.toml" in result.stderr
