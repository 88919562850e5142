"""`guardfs review`, after real runs."""

import json
import re
import shlex
import socket
import tomllib

from tests.e2e.harness import PYTHON, answer, guardfs, wait_for
from tests.e2e.lived_in import make_repository, write


def review(folder, *words):
    done = guardfs("review", "--json", *words, cwd=folder)
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def changes(reviewed, top):
    fields = ("change", "by", "recoverable")
    return {each["path"].removeprefix(f"{top}/"): tuple(map(each.get, fields)) for each in reviewed["changes"]}


def test_it_tells_who_changed_what_and_its_promises_hold(start, home, workspace):
    write(workspace, {"src/a": "a", "both": "1\n", "mine": "1", "node_modules/x/a": ""})
    write(home, {"kept": "1", "edited": "1"})
    script = """echo 2 > both; mv src/a src/b; mv node_modules /tmp; echo 2 > ~/kept; echo 2 > ~/edited
        echo > ready; until [ -e go ]; do sleep .02; done"""
    running = start(script)
    while not (workspace / "ready").exists():
        if question := wait_for(lambda: running.fresh_question() or (workspace / "ready").exists()):
            question is True or answer(question, "approve")
    write(workspace, {"mine": "2"})
    during = review(workspace / "src")
    write(workspace, {"go": ""})
    running.finish()
    write(home, {"edited": "3", "proj/both": "3\n", "proj/later": ""})

    after, text = review(workspace), guardfs("review", cwd=workspace).stdout

    assert (during["state"], changes(during, home)["proj/mine"]) == ("running", ("changed", "other", False))
    assert (after["state"], after["status"], after["draft"], after["refused"]) == ("ended", 0, False, [])
    assert changes(after, home) == {
        "proj/both": ("changed", "run", False),
        "proj/src/a": ("deleted", "run", True),
        "proj/src/b": ("added", "run", True),
        "proj/node_modules": ("deleted", "run", False),
        "proj/ready": ("added", "run", True),
        "proj/mine": ("changed", "other", False),
        "proj/go": ("added", "other", False),
        "kept": ("changed", "run", True),
        "edited": ("changed", "run", False),
    }
    assert re.search(r"by command \d+: mv src/a src/b\n +deleted  src/a\n +added    src/b\n", text), text
    assert f"{home}/edited: it has changed since" in text.partition("Cannot be taken back:")[2]

    plain, whole = guardfs("diff", cwd=workspace), guardfs("diff", "--all", cwd=workspace).stdout
    assert f"`guardfs diff --all --session {after['session']}`" in plain.stderr
    assert ["src/b" in plain.stdout, "+++ b/src/b" in whole, f"+++ {home}/kept" in whole, "mine" in whole] == [
        0,
        1,
        1,
        0,
    ]

    left = ""
    for line in re.findall(r"(?m)^  guardfs ((?:rewind|undo) .*?) +#", text.partition("Next:")[2]):
        left += guardfs(*shlex.split(line), "--yes", cwd=workspace).stderr
    assert re.findall(r"Left alone: (\S+):", left) == ["both", f"{home}/edited"]
    undone = {each["path"] for each in review(workspace, after["session"])["changes"] if each["undone"]}
    assert undone == {each["path"] for each in after["changes"] if each["recoverable"]}


def test_a_killed_run_is_reviewed_and_another_projects_is_not_taken_for_it(start, run, home, workspace):
    running = start("echo a > made; echo b > ~/asked")
    session = running.question()["session"]
    running.close()
    (home / "other").mkdir()
    run("true", cwd=home / "other")

    killed, nowhere = review(workspace), guardfs("review", cwd=home)

    assert (killed["session"], killed["state"]) == (session, "killed")
    assert changes(killed, workspace) == {"made": ("added", "run", True)}
    assert [each["path"] for each in killed["unanswered"]] == [f"{home}/asked"]
    assert "no changes" not in guardfs("diff", cwd=workspace).stderr
    assert (nowhere.returncode, "no run in a workspace" in nowhere.stderr) == (1, True)
    assert "There is no run" in guardfs("review", "absent", cwd=workspace).stderr


def test_under_hooks_alone_the_author_is_unknown_and_refusals_belong_to_the_run(home, workspace):
    write(home, {".config/guardfs/policy.toml": '[[command]]\nprogram = "deploy"\nverdict = "deny"\nreason = "No."'})
    for command in ("touch a", "deploy"):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "cwd": str(workspace), "session_id": "one"}
        guardfs("hook", "claude", input=json.dumps(call | {"hook_event_name": "PreToolUse"}), cwd=workspace)
    write(workspace, {"a": ""})

    reviewed = review(workspace)

    assert (reviewed["state"], changes(reviewed, workspace)) == ("unguarded", {"a": ("added", "unknown", True)})
    assert [each["subject"] for each in reviewed["refused"]] == ["deploy"]
    assert "# added a" in guardfs("diff", "--all", "--session", reviewed["session"], cwd=workspace).stdout


def test_all_refusals_are_listed_and_the_policy_lines_spare_the_questions(run, home, workspace):
    odd = 'a "*" [x] {1,2}\n\x1b中'
    write(home, {".config/other": "", "many/old": "", "code/a": "", ".netrc": "made up"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        send = f"import socket; socket.create_connection(('127.0.0.1', {port})).sendall(b'12345')"
        script = f"""mkdir -p ~/.local/share/tool/a; echo > ~/.config/{shlex.quote(odd)}; {PYTHON} -c "{send}"
            for n in {{1..250}}; do echo > ~/many/$n; done; chmod 700 ~/code; echo > ~/.bashrc; cat ~/.netrc; true"""

        run(script, "--unattended", prompt="socket")
        first, text = review(workspace), guardfs("review", cwd=workspace).stdout
        pasted = text.partition("before you add them:\n")[2].partition("Next:")[0]
        write(home, {".config/guardfs/policy.toml": pasted})
        run(script, "--unattended", prompt="socket")
        second = review(workspace)

    assert {f"{home}/many/{n}" for n in range(1, 251)} <= {each["path"] for each in first["refused"]}
    assert (text.count(f"create {home}/many/"), "\x1b" in text) == (250, False)
    assert tomllib.loads(pasted) == tomllib.loads(first["policy"])
    assert len(tomllib.loads(pasted)["path"][0]["glob"]) == 3
    assert [each["path"] for each in second["refused"]] == [f"{home}/{name}" for name in ("code", ".bashrc", ".netrc")]
    assert [(each["host"], each["port"], each["sent"]) for each in second["hosts"]] == [("localhost", port, 5)]
    assert ((home / ".config" / odd).exists(), second["policy"]) == (True, "")


def test_the_policy_lines_spare_what_was_approved_and_no_wider_command(run, home, workspace):
    write(workspace, {"package.json": "{}"})
    write(home, {"notes/a": "a", "bin/npm": "#!/bin/sh\n"})
    (home / "bin/npm").chmod(0o755)
    script = "sed -i s/a/b/ ~/notes/a; ~/bin/npm install; ~/bin/npm install -g x"

    first = run(script, answer="approve")
    write(home, {".config/guardfs/policy.toml": review(workspace)["policy"]})
    second = run(f"{script}; echo > ~/notes/b", answer="deny")

    assert len(first.questions) == 3
    assert [each["path"] or each["raw_command"].split()[-2] for each in second.questions] == ["-g", f"{home}/notes/b"]


def test_a_draft_shows_its_changes_conflicts_commits_and_protected_files(run, home, workspace):
    write(workspace, {"both": "1\n"})
    make_repository(home, workspace)
    script = """echo more >> README; git commit -qam work; echo 2 > both; echo x > .envrc; echo n > ~/note
        mkdir -p node_modules/x; touch node_modules/x/{a,b}"""
    assert run(script, "--draft").returncode == 0
    write(workspace, {"both": "3\n"})

    waiting, text, diff = review(workspace), guardfs("review", cwd=workspace).stdout, guardfs("diff", cwd=workspace)

    verbs = {
        "README": "changed",
        "both": "changed",
        ".envrc": "added",
        "node_modules": "added",
        f"{home}/note": "added",
    }
    assert changes(waiting, workspace) == {path: (verb, "run", True) for path, verb in verbs.items()}
    assert (waiting["draft"], waiting["draft_waits"], waiting["warnings"]) == (True, True, [])
    assert re.search(r"each:\n  added    .envrc\n\n.*\n  both: conflict.*\n\nCommits.*\n.* moves to ", text), text
    assert waiting["commits"][1].endswith(" work")
    assert f"guardfs accept {waiting['session']}" in text.partition("Next:")[2]
    assert [line in diff.stdout for line in ("+more\n", "+++ b/.envrc\n", "+n\n")] == [True] * 3

    guardfs("accept", "--yes", cwd=workspace)
    assert (discarded := guardfs("discard", "--yes", cwd=workspace)).returncode == 0, discarded
    after = review(workspace)

    ways = {each["path"]: each["way_back"] for each in after["changes"] if each["recoverable"]}
    assert (after["session"], after["draft"], after["draft_waits"]) == (waiting["session"], True, False)
    assert ways == {f"{workspace}/README": "rewind", f"{home}/note": "undo"}
    assert {"+more", "+n"} <= set(guardfs("diff", "--all", cwd=workspace).stdout.splitlines())


def test_a_quiet_runs_end_says_nothing_and_loads_no_review(run, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    quiet, refused = run("echo > a").stderr, run("echo > ~/a").stderr

    assert ["guardfs.review" in quiet, "guardfs: " in quiet] == [False, False]
    assert ["guardfs.review" in refused, "guardfs: `guardfs review " in refused] == [True, True]
