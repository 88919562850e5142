import json
import os
import random
import resource
import select
import subprocess
import time

import pytest

from tests.e2e.harness import GUARDFS, PATIENCE, answer, guardfs, wait_for


def rows(*filters):
    shown = guardfs("log", "--json", *filters)
    assert (shown.returncode, shown.stderr) == (0, "")
    return [json.loads(line) for line in shown.stdout.splitlines()]


def test_a_run_is_recorded_from_start_to_end(start, home, workspace):
    (workspace / "old").mkdir()
    script = "API_TOKEN=hunter2; echo a > ~/yes; echo a > ~/no; echo a > ~/.config/guardfs; rm -r old; exit 3"
    (home / ".config").mkdir()
    running = start(script)
    answer(running.question(), "approve", approver="me")
    running.finish("deny")

    assert [(row["kind"], row["path"], row["decision"]) for row in rows()] == [
        ("session", None, None),
        ("file", f"{home}/yes", "allow"),
        ("file", f"{home}/no", "deny"),
        ("file", f"{home}/.config/guardfs", "deny"),
        ("command", None, "deny"),
        ("session", None, None),
    ]
    [allowed] = rows("--decision", "allow")
    assert (allowed["approver"], allowed["scope"], rows("-n", "1")[0]["status"]) == ("me", "once", 3)
    assert "hunter2" not in json.dumps(rows())


def test_the_record_is_out_of_the_agents_reach(run, home):
    result = run("cat ~/.local/state/guardfs/log.sqlite || rm ~/.local/state/guardfs/log.sqlite || echo neither")

    assert result.stdout == "neither\n"
    assert rows()


def test_follow_prints_a_question_and_then_its_answer(start, home):
    with subprocess.Popen([GUARDFS, "log", "--json", "-f", "--kind", "file"], stdout=subprocess.PIPE, bufsize=0) as log:

        def decision():
            assert select.select([log.stdout], [], [], PATIENCE)[0]
            return json.loads(log.stdout.readline())["decision"]

        try:
            question = start("echo a > ~/file").question()
            assert decision() is None
            answer(question, "deny")
            assert decision() == "deny"
        finally:
            log.kill()


@pytest.mark.parametrize("seed", range(3))
def test_no_landed_change_lacks_its_record_after_a_kill(start, home, seed):
    (home / "out").mkdir()
    running = start("for n in $(seq 100000); do echo $n > ~/out/$n; done")
    answer(running.question(), "approve", scope="session", path=str(home / "out"))
    wait_for((home / "out/3").exists)
    time.sleep(random.Random(seed).uniform(0, 0.3))
    running.close()

    recorded = {row["path"] for row in rows("--decision", "allow")}
    assert {str(path) for path in (home / "out").iterdir()} <= recorded


def test_a_damaged_log_is_named_and_lets_nothing_land(run, home):
    log = home / ".local/state/guardfs/log.sqlite"
    log.parent.mkdir(parents=True)
    log.write_text("rubbish" * 1000)

    result = run("echo a > ~/file; echo a > inside", env=os.environ | {"GUARDFS": "off"})

    assert not (home / "file").exists()
    for said in (result.stderr, guardfs("log").stderr):
        assert f"{log} is damaged" in said
        assert "Traceback" not in said


def test_a_full_disk_is_named_and_lets_nothing_land_unrecorded(start, home):
    (home / "out").mkdir()
    running = start("for n in $(seq 2000); do echo $n > ~/out/$n || exit 9; done")
    question = running.question()
    # To SQLite, a file that may not grow is as a disk with no room.
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (300_000, 300_000))
    answer(question, "approve", scope="session", path=str(home / "out"))
    result = running.finish()

    assert result.returncode == 9
    assert "Free some disk space" in result.stderr
    assert "Traceback" not in result.stderr
    assert {str(path) for path in (home / "out").iterdir()} <= {row["path"] for row in rows("--decision", "allow")}


def test_doctor_finds_a_damaged_log(home):
    (home / ".local/state/guardfs").mkdir(parents=True)
    (home / ".local/state/guardfs/log.sqlite").write_text("junk" * 100)
    result = guardfs("doctor")
    assert (result.returncode, "log.sqlite is damaged" in result.stdout) == (1, True)
