"""`guardfs run --draft`: what goes to the draft, what still asks or is refused, and how long a draft lives."""

import os
import subprocess

import pytest

from guardfs.history.drafts.store import Draft, all_drafts
from tests.agents.mock_model import MockModel
from tests.agents.real_agents import Claude, save
from tests.e2e.harness import GUARDFS, PYTHON, guardfs, snapshot, wait_for

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nmade-up\n"
PAUSE = "echo paused; read -r _"


@pytest.fixture
def project(home, workspace):
    save(home / ".gitconfig", "[user]\nname = u\nemail = u@example.com\n")
    for path in (workspace / "src/deep/a.txt", workspace / "b.txt", home / "notes/old/n.txt", home / ".bashrc"):
        save(path, "old\n")
    subprocess.run("git init -qb main && git add . && git commit -qm one", shell=True, cwd=workspace, check=True)
    return workspace


def replace(path, text):
    """Saves as an editor does."""
    save(spare := path.with_name("spare"), text)
    spare.rename(path)


def base_of(draft, path):
    return draft.bases.content(draft.bases.get(str(path)))


def go_on(running):
    running.process.stdin.write(b"\n")
    running.process.stdin.close()


def test_work_on_files_asks_nothing_changes_nothing_real_and_can_be_taken_up_again(run, project, home, scratch, mode):
    save(scratch / "data,1:2/d.txt", "old\n")
    script = f"""
        set -e
        echo new >> b.txt; git mv src lib; git commit -qam two
        git branch spare; git branch -qD spare; echo lost > b.txt; git reset -q --hard
        git hash-object -w lib/deep/a.txt >/dev/null  # git touches the object, which copies it up
        git clone -q . clone; rm -rf clone
        echo x > .envrc; echo x > .git/hooks/pre-push; git config core.pager less
        echo new >> ~/.bashrc; rm -r ~/notes/old; mkdir ~/notes/old; echo new > ~/notes/old/m.txt
        {PYTHON} -c 'import os; os.rename("../notes", "../papers")'
        printf '#!/bin/sh\\necho tool ran\\n' > ~/tool; chmod 777 ~/tool; ~/tool
        echo new >> '{scratch}/data,1:2/d.txt'
    """
    before = snapshot(home), snapshot(scratch / "data,1:2")

    first = run(script, "--draft", "--unattended", "--allow", scratch / "data,1:2", *mode)
    look = f"git log --format=%s; git status -s; cat b.txt lib/deep/a.txt ~/.bashrc ~/papers/*/* {scratch}/data*/*"
    second = run(look, "--resume-draft")

    assert (first.returncode, first.stdout) == (0, "tool ran\n"), first.stderr
    assert "efused" not in first.stderr
    assert all(f"guardfs {verb}" in first.stderr for verb in ("review", "accept", "discard"))
    assert " ".join(second.stdout.split()) == "two one ?? .envrc old new old old new new old new"
    assert (snapshot(home), snapshot(scratch / "data,1:2")) == before
    [draft] = all_drafts()
    changed = (project / "b.txt", project / "src/deep/a.txt", home / ".bashrc", home / "notes/old/n.txt")
    assert [base_of(draft, path) for path in changed] == [b"old\n"] * 4


def test_secrets_denied_paths_and_effects_elsewhere_are_guarded_as_usual(run, project, home):
    save(home / ".ssh/id_ed25519", KEY)
    save(home / ".config/guardfs/policy.toml", '[[path]]\nglob = "~/proj/src/**/*.txt"\nwrite = "deny"\n')
    save(home / ".local/bin/ssh-add", "")
    attempts = [
        "cat ~/.ssh/id_ed25519",
        "cp /bin/cat ~/.local/bin/ssh-add && chmod +x ~/.local/bin/ssh-add && ~/.local/bin/ssh-add ~/.ssh/id_ed25519",
        "git push -f nowhere",
        "echo >> ~/.ssh/id_ed25519",
        "chmod 644 ~/.ssh/id_ed25519",
        "touch -c ~/.ssh/id_ed25519",
        "ln ~/.ssh/id_ed25519 ~/key",
        "mv ~/.ssh/id_ed25519 ~/key",
        "mv ~/.ssh ~/keys",
        "echo new > src/deep/a.txt",
        "mv src lib",
        "echo > ~/.config/guardfs/policy.toml",
        "ls ~/.local/state/guardfs/drafts",
    ]

    result = run("\n".join(f"({each}) && echo passed {n}" for n, each in enumerate(attempts)), "--draft", answer="deny")

    assert result.stdout == "", result.stderr
    assert [each["risk_type"] for each in result.questions] == ["secret_read", "secret_read", "dangerous_command"]
    assert "holds a secret" in result.stderr
    [draft] = all_drafts()
    kept = subprocess.run(["grep", "-rls", "made-up", draft.folder], capture_output=True, check=False).stdout
    assert kept == b""


def test_a_person_who_edits_meanwhile_is_no_escape_and_each_base_is_what_the_draft_saw(start, project, home):
    for name in ("touched", "gone"):
        save(home / name, "old\n")
    script = f"""
        cat b.txt ~/.bashrc ~/gone ~/made made >/dev/null 2>&1; touch ~/touched src/deep/a.txt; {PAUSE}
        cat ~/.bashrc; ls ~/gone 2>&1 | grep -c 'No such'
        for file in b.txt made src/deep/a.txt ~/.bashrc ~/made ~/touched; do echo draft >> $file; done
    """
    running = start(script, "--draft", stdin=subprocess.PIPE)
    wait_for(lambda: "paused" in running.stdout)
    edited = [project / "b.txt", project / "made", project / "src/deep/a.txt"]
    edited += [home / ".bashrc", home / "made", home / "touched"]

    for path in (*edited, project / ".envrc"):
        replace(path, "person\n")
    (home / "gone").unlink()
    go_on(running)
    result = running.finish()

    assert (result.returncode, result.stdout) == (0, "paused\nperson\n1\n"), result.stderr
    assert "escape" not in result.stderr
    assert "rewind" not in result.stderr
    [draft] = all_drafts()
    for path in edited:
        assert path.read_text() == "person\n"
        with open(draft.layer_of(str(path)).upper_path(str(path)), "rb") as drafted:
            assert drafted.read() == (base_of(draft, path) or b"") + b"draft\n", path


def test_two_drafts_run_at_once_but_one_runs_once_and_outlives_its_killed_guard(start, run, project):
    first = start(f"echo first >> b.txt; {PAUSE}", "--draft", stdin=subprocess.PIPE)
    wait_for(lambda: "paused" in first.stdout)
    [draft] = all_drafts()

    second = run("echo second >> b.txt; cat b.txt", "--draft")
    too_early = run("true", "--resume-draft", draft.id)
    first.process.kill()
    first.process.stdin.close()
    wait_for(lambda: not Draft(draft.id).is_in_use())
    resumed = run("cat b.txt", "--resume-draft", draft.id)

    assert second.stdout == "old\nsecond\n"
    assert (too_early.returncode, "is in use" in too_early.stderr) == (125, True)
    assert resumed.stdout == "old\nfirst\n", resumed.stderr


def test_a_rewind_after_a_draft_run_does_not_take_back_the_run_before(run, workspace):
    run("echo plain > plain")
    run("echo drafted > drafted", "--draft")

    done = guardfs("rewind", "--yes", cwd=workspace)

    assert (done.returncode != 0, "wrote only to a draft" in done.stderr) == (True, True), done.stdout + done.stderr
    assert os.listdir(workspace) == ["plain"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--draft", "--no-exec-gate"], "needs the exec gate"), (["--resume-draft"], "has no draft")],
)
def test_a_draft_that_cannot_be_had_does_not_start(workspace, options, cause):
    done = guardfs("run", *options, "--", "touch", "ran", cwd=workspace)

    assert (done.returncode, cause in done.stderr) == (125, True), done.stderr
    assert not os.listdir(workspace)


def test_a_state_folder_that_cannot_hold_a_layer_is_named_and_nothing_starts(workspace, scratch):
    """overlayfs takes no upper folder on a FUSE file system that cannot make its whiteouts, such as `guardfs mount`."""
    for name in ("source/state", "mounted"):
        (scratch / name).mkdir(parents=True)
    words = [GUARDFS, "mount", "--prompt", "none", "-w", "state", scratch / "source", scratch / "mounted"]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as mount:
        try:
            wait_for((state := scratch / "mounted/state").exists, "the mount")
            done = guardfs("run", "--draft", "echo", "ran", cwd=workspace, env=os.environ | {"XDG_STATE_HOME": state})
        finally:
            mount.terminate()

    assert (done.returncode, done.stdout) == (125, ""), done.stderr
    assert f"cannot keep a layer in {state}" in done.stderr
    assert not os.listdir(scratch / "source/state/guardfs/drafts")


def test_an_agents_login_goes_to_the_real_home_and_follows_the_hosts(start, home):
    save(home / ".claude/.credentials.json", '{"n": 1}')
    script = f"""
        saved() {{ echo "$2" > $1.tmp.1 && {PYTHON} -c 'import os, sys; os.rename(*sys.argv[1:])' $1.tmp.1 $1; }}
        saved ~/.claude/.credentials.json '{{"n": 2}}'; cat ~/.claude.json; {PAUSE}; cat ~/.claude.json
        saved ~/.claude.json '{{"numStartups": 6}}'; cat ~/.claude.json; ls -A ~ | grep tmp
        saved ~/.claude.json '{{"mcpServers": {{"a": {{"command": "x"}}}}}}'
    """
    running = start(script, "--draft", "--profile", "claude", stdin=subprocess.PIPE)
    wait_for(lambda: "paused" in running.stdout)

    replace(home / ".claude.json", '{"numStartups": 5}')
    go_on(running)
    result = running.finish()

    assert result.stdout == '{}paused\n{"numStartups": 5}{"numStartups": 6}\n', result.stderr
    assert (home / ".claude.json").read_text() == '{"numStartups": 6}\n'
    assert (home / ".claude/.credentials.json").read_text() == '{"n": 2}\n'


def test_claude_code_works_unattended_in_a_draft_and_keeps_its_conversation(run, project, home):
    model = MockModel()
    agent = Claude(home, model)
    save(home / ".claude/skills/mine/SKILL.md", "old\n")
    save(home / ".bashrc", "# old\n")
    model.calls = [
        agent.write(project / ".claude/settings.json", "{}\n"),
        agent.write(home / "notes/new/by-tool.txt", "new\n"),
        agent.write(home / ".claude/skills/mine/more.md", "new\n"),
        agent.shell("git mv src lib && git commit -qm two && git reset -q --hard && git log --format=%s"),
        agent.shell("rm -r ~/notes/old && echo '# new' >> ~/.bashrc && ls ~/notes"),
    ]
    own = [home / ".claude", home / ".claude.json"]
    before = snapshot(home, own), snapshot(home / ".claude/skills")

    try:
        result = run(agent.command, "--draft", "--unattended", env=agent.environment, timeout=100)
    finally:
        model.close()

    assert (result.returncode, len(model.results)) == (0, 5), result.stdout + result.stderr
    assert "efused" not in result.stderr + "".join(model.results)
    assert [each.split() for each in model.results[3:]] == [["two", "one"], ["new"]]
    assert (snapshot(home, own), snapshot(home / ".claude/skills")) == before
    assert "by-tool.txt" in next((home / ".claude/projects").rglob("*.jsonl")).read_text()
    assert "firstStartTime" in (home / ".claude.json").read_text()
    [draft] = all_drafts()
    assert sorted(os.listdir(draft.layer_of(str(home)).upper)) == [".bashrc", ".claude", "notes"]
