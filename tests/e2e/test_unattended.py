"""`--unattended` and `--timeout never`."""

import re

from tests.e2e.harness import answer, guardfs
from tests.e2e.lived_in import make_repository, write


def test_never_has_no_deadline(start, home):
    running = start("echo a > ~/a", "--timeout", "never")
    question = running.question()

    assert question["expires_at"] is None
    assert "no time limit" in guardfs("pending").stdout
    answer(question, "approve")
    assert running.finish().returncode == 0


def test_what_can_be_brought_back_passes_and_the_digest_says_how(run, home, workspace):
    scripts = '{"scripts": {"postinstall": "git push -f; true"}}'
    write(workspace, {"src/a": "a", "package.json": scripts, "node_modules/x/a": ""})
    write(home, {"photos/a": ""})
    make_repository(home, workspace)
    script = """echo new > src/b; rm -rf src; echo edit >> README; git checkout README; npm install --offline
        rm -rf ~/photos; rm -rf .git; npm install -g --offline .; echo a > ~/photos/b"""

    result = run(script, "--unattended", prompt="socket")

    passed, refused = result.stderr.partition("Let through")[2].split("Refused unattended")
    assert re.findall(r"(?m)^ +(\w+ \S+).*rewind", passed) == ["rm -rf", "git checkout", "npm install"]
    assert ["push -f" in refused, "rm -rf .git" in refused, f"--allow {home}/photos/b\n" in refused] == [True] * 3
    assert [each.name for each in (home / "photos").iterdir()] == ["a"]
    assert guardfs(*re.search(r"rewind .*", passed)[0].split(), "--yes", cwd=workspace).returncode == 0
    assert (workspace / "src/b").read_text() == "new\n"


def test_with_no_copy_nothing_passes(run, home, workspace):
    write(workspace, {"src/a": "a", "data/big": "x" * (2 << 20), "package.json": "{}"})
    write(home, {"small.toml": "[checkpoints]\nmax_megabytes = 1"})

    run("rm -rf src; npm install --offline", "--unattended", "--no-checkpoints", prompt="socket")
    run("rm -rf data", "--unattended", "--policy", home / "small.toml", prompt="socket")

    assert sorted(each.name for each in workspace.iterdir()) == ["data", "package.json", "src"]
