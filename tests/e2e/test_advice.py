"""What guardfs says after a refusal: the narrowest remedy, and no credential."""

import json
import os
import re
import shlex
import subprocess

import pytest

from tests.e2e.harness import answer, guardfs, wait_for
from tests.e2e.lived_in import make_repository, on_host, write

TOKEN = "made-up-credential"
PUSH = "git push -f https://u:{}@127.0.0.1:0/x"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("mkdir -p ~/.config/tool/a && echo > ~/.config/tool/a/b", [".config/tool"]),
        ("mkdir -p ~/.local/share/tool/a", [".local/share/tool"]),
        ("echo > ~/.config/a.conf; echo > ~/.config/b.conf", [".config/a.conf", ".config/b.conf"]),
        ("sed -i s/a/b/ ~/.config/old/a", [".config/old/a"]),
        ("echo > ~/.config/old/a; echo > ~/.config/old/b", [".config/old"]),
    ],
)
def test_the_digests_advice_is_narrow_and_works(run, home, script, expected):
    write(home, {".config/old/a": "a"})

    digest = run(script, "--unattended", prompt="socket").stderr
    paths = sorted(set(re.findall(r"--allow (\S+)", digest)))

    assert paths == [str(home / each) for each in expected]
    again = run(script, *(f"--allow={path}" for path in paths))
    assert (again.returncode, again.stderr) == (0, "")


def test_the_logs_advice_opens_no_shared_folder(run, home):
    write(home, {".config/other": ""})
    run('for name in a a a b c; do sh -c "echo >> ~/.config/$name"; done', answer="approve")

    assert re.findall(r"--allow (\S+)", guardfs("log").stderr) == [str(home / ".config/a")]


@pytest.mark.parametrize("options", [["--unattended"], []])
def test_refusals_and_the_summary_hold_no_credential(run, home, workspace, options):
    write(workspace, {f"token={TOKEN}/a": ""})
    make_repository(home, workspace)
    job = f"sh -c 'touch ready; sleep 30; true' --password={TOKEN} & until [ -e ready ]; do sleep .02; done"

    result = run(f"{PUSH.format(TOKEN)}; git clean -f -e token={TOKEN}; {job}", *options)

    assert "https://u:***@" in result.stderr
    assert "--password=***" in result.stderr
    assert TOKEN not in result.stderr + guardfs("log", "--json").stdout


def test_status_and_grants_hold_no_credential_and_a_saved_grant_still_matches(start, run, home, workspace):
    make_repository(home, workspace)
    push = PUSH.format(TOKEN)
    running = start(f"{push} 2>&-; {push} main 2>&-; touch ready; until [ -e go ]; do sleep .02; done")
    answer(running.question(), "approve", scope="always")
    answer(running.question(), "approve", scope="session")
    wait_for((workspace / "ready").exists)

    shown = [guardfs(name, *flag).stdout for name in ("status", "grants") for flag in ([], ["--json"])]
    (workspace / "go").touch()
    assert TOKEN not in running.finish().stderr
    shown += [(home / ".local/state/guardfs/grants.json").read_text()]

    assert [text for text in shown if TOKEN in text or "u:***@" not in text] == []
    result = run(f"{push}; {PUSH.format('another')}", answer="deny")
    assert [each["raw_command"] for each in result.questions] == [PUSH.format("another")]


def test_a_grant_that_was_saved_whole_still_matches_and_is_listed_masked(run, home, workspace):
    make_repository(home, workspace)
    push = PUSH.format(TOKEN)
    key = json.loads(guardfs("check", "--json", push, cwd=workspace).stdout)["findings"][0]["key"]
    grant = {"id": "saved-1", "scope": "always", "workspace": str(workspace), "kind": "command", "folder": False}
    store = {"version": 1, "grants": [grant | {"name": key, "label": push}]}
    write(home, {".local/state/guardfs/grants.json": json.dumps(store)})

    assert run(push, answer="deny").questions == []
    assert TOKEN not in guardfs("grants", "--json").stdout


def test_signing_with_an_ssh_agents_key_names_the_flag(run, home, workspace, scratch, monkeypatch):
    make_repository(home, workspace)
    monkeypatch.setenv("SSH_AUTH_SOCK", address := str(scratch / "run/agent"))
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for(lambda: os.path.exists(address))
            on_host("ssh-keygen -q -t ed25519 -N '' -f key; ssh-add -q key; rm key; echo >> proj/README", home)
            commit = shlex.split(f"git -c gpg.format=ssh -c user.signingKey={home}/key.pub commit -S -am a")
            hidden, exposed = run(commit), run(commit, "--expose", address)
        finally:
            agent.terminate()

    assert (hidden.returncode, exposed.returncode) == (128, 0), exposed.stderr
    assert '--expose "$SSH_AUTH_SOCK"' in hidden.stderr
    assert "--expose" not in exposed.stderr
