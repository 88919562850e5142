"""`guardfs accept` and `discard`, after real draft runs."""

import os
import subprocess

from guardfs.history.drafts.store import all_drafts
from tests.e2e.harness import GUARDFS, guardfs, snapshot, wait_for
from tests.e2e.lived_in import write
from tests.e2e.terminals import terminal  # noqa: F401

GIT = "git -c user.name=t -c user.email=t@example.invalid"
LINES = "".join(f"{number}\n" for number in range(1, 10))


def shell(script, folder):
    return subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True, text=True).stdout


def test_a_night_of_work_is_merged_and_then_rewound(run, home, workspace):
    write(workspace, {"both": LINES, "src/a": "a\n"})
    write(home, {"notes": LINES, "old": "old\n"})
    shell(f"git init -qb main; git add -A; {GIT} commit -qm base", workspace)
    assert guardfs("accept", "--yes", cwd=workspace).returncode == 1
    script = f"""sed -i s/1/agent/ both ~/notes; git mv src lib; {GIT} commit -qam night; rm ~/old
        git worktree add -q ../tree; mkdir ~/made; echo x > ~/made/x; {GUARDFS} accept --yes; {GUARDFS} discard --yes"""
    assert run(script, "--draft").stderr.count("not possible from inside a guard") == 2
    shell("sed -i s/9/me/ both ../notes", workspace)
    look = "git log --format=%s; git status --short; ls . ..; cat both ../notes"
    before = shell(look, workspace)

    shown = guardfs("accept", "--dry-run", cwd=workspace)
    assert (shown.returncode, "main moves to" in shown.stdout) == (0, True)
    assert guardfs("accept", cwd=workspace, input="n\n").returncode == 1
    assert shell(look, workspace) == before

    done = guardfs("accept", "--yes", cwd=workspace)
    assert done.returncode == 0, done
    assert shell("git log --format=%s; git status --short; ls . ../made", workspace).split() == (
        ["night", "base", "M", "both", ".:", "both", "lib", "../made:", "x"]
    )
    assert (workspace / "both").read_text() == (home / "notes").read_text() == f"agent{LINES[1:-2]}me\n"
    assert not (home / "old").exists()
    assert "has no draft" in guardfs("accept", "--yes", cwd=workspace).stderr

    back = guardfs("rewind", "--yes", cwd=workspace)
    assert back.returncode == 0, back
    assert shell(look, workspace) == before


def test_no_draft_is_taken_for_another_and_accepts_around_a_resumed_run_are_rewound(run, workspace):
    run("touch other", "--draft")
    run("touch a b", "--draft")
    other, draft = (each.id for each in all_drafts())

    assert guardfs("review", cwd=workspace).stdout.endswith(f"waiting:\n  guardfs review {other}\n")
    for verb in ("accept", "discard"):
        refused = guardfs(verb, "--yes", cwd=workspace)
        assert (refused.returncode, f"{other}, {draft}" in refused.stderr) == (1, True), refused
    assert (len(all_drafts()), os.listdir(workspace)) == (2, [])

    guardfs("accept", draft, "--yes", "--path", "a", cwd=workspace)
    run("touch c", "--resume-draft", draft)
    guardfs("accept", draft, "--yes", cwd=workspace)
    assert sorted(os.listdir(workspace)) == ["a", "b", "c"]
    back = guardfs("rewind", "--yes", cwd=workspace)
    assert (back.returncode, os.listdir(workspace)) == (0, []), back


def test_protected_files_are_confirmed_one_by_one_and_the_rest_is_discarded(run, terminal, home, workspace):  # noqa: F811
    rule = 'version = 1\n[[path]]\nglob = ["~/zone"]\nwrite = "ask"\n'
    write(home, {".bashrc": "mine\n", "rules.toml": rule})
    assert (
        run(
            "echo agent >> ~/.bashrc; echo x | tee .envrc plain ~/zone", "--draft", "--policy", home / "rules.toml"
        ).returncode
        == 0
    )
    done = guardfs("accept", "--yes", cwd=workspace)
    assert (done.returncode, "3 protected file(s)" in done.stderr) == (1, True)
    assert [path.name for path in workspace.iterdir()] == ["plain"]

    asked = terminal([GUARDFS, "accept"])
    for line, key in (("+agent", "n"), ("+x", "y"), ("+x", "n")):
        asked.expect(line)
        asked.expect("[y/N]")
        asked.send(f"{key}\n")
    asked.expect("keeps the rest")
    asked.finish()
    assert (workspace / ".envrc").exists()

    before = snapshot(home)
    assert guardfs("discard", cwd=workspace, input="n\n").returncode == 1
    assert guardfs("discard", "--yes", cwd=workspace).returncode == 0
    assert (snapshot(home), (home / ".bashrc").read_text()) == (before, "mine\n")
    assert [*(home / ".local/state/guardfs/drafts").iterdir()] == []


def test_real_tokens_outlast_an_edit_and_a_move_and_one_saved_meanwhile_stays_hidden(start, home, workspace):
    token = "GH_TOKEN=ghp_madeUp0123456789abcdefghijKLMNOPqrst\n"
    write(workspace, {".env": f"{token}A=1\n\nB=1\n", "app/.env": token, "web/page": ""})
    write(workspace, {"old/.env": token.replace("qrst", "uvwx")})
    write(home, {".npmrc": (npm := "//npm.example.invalid/:_authToken=npm_madeUp0123456789abcdefghijKLMNOPqrst\n")})
    script = """sed -i s/A=1/A=2/ .env; mv app lib; mv old/.env old/notes; echo fund=false >> ~/.npmrc
        ls web; read -r _; cat .env lib/.env web/.env ~/.npmrc"""
    running = start(script, "--draft", stdin=subprocess.PIPE)
    wait_for(lambda: "page" in running.stdout)
    shell(f"sed -i s/B=1/B=2/ .env; echo {token.strip()} > web/.env", workspace)
    running.process.stdin.close()
    seen = running.finish().stdout

    done = guardfs("accept", "--yes", "--path", ".", "--path", home / ".npmrc", cwd=workspace)

    assert (home / ".npmrc").read_text() == f"{npm}fund=false\n"
    assert (seen.count("GH_TOKEN=ghp_"), "madeUp" in seen, done.returncode) == (3, False, 0)
    assert shell("cat .env lib/.env web/.env", workspace) == f"{token}A=2\n\nB=2\n{token}{token}"
    assert "madeUp" not in (workspace / "old/notes").read_text()
    assert "old/notes gets a stand-in" in done.stdout
