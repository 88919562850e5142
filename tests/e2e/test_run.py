"""A guarded command starts, behaves and ends as a bare one does."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.e2e.harness import GUARDFS, PYTHON, answer, guardfs, is_running, wait_for


@pytest.mark.parametrize(
    ("command", "status"),
    [("exit 0", 0), ("exit 42", 42), ("kill -TERM $$", 143), (["no-such-program"], 127), (["/etc/passwd"], 126)],
)
def test_the_exit_status_is_the_commands(run, command, status):
    assert run(command).returncode == status


def test_input_output_and_inherited_settings_pass_through(workspace):
    probe = "cat; umask; ulimit -n; grep SigIgn /proc/self/status; echo $ODD; echo problem >&2"

    def output(*wrapper):
        script = 'umask 027; ulimit -Sn 333; trap "" HUP; ODD=$\'\\xff\' "$@"'
        argv = ["bash", "-c", script, "-", *wrapper, "bash", "-c", probe]
        done = subprocess.run(argv, cwd=workspace, input=bytes(range(256)) * 999, capture_output=True, timeout=60)
        return done.stdout, done.stderr

    assert output(GUARDFS, "run", "--") == output()


def test_process_substitution_and_a_closed_reader_work(workspace):
    script = f"{GUARDFS} run -- cat <(echo given); {GUARDFS} run -- yes | head -1; echo ${{PIPESTATUS[0]}}"
    done = subprocess.run(["bash", "-c", script], cwd=workspace, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("given\ny\n141\n", "")


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_reach_the_command(start, name):
    running = start(f"trap 'exit 7' {name}; echo ready; while :; do sleep 0.05; done")
    wait_for(lambda: running.stdout)
    running.process.send_signal(signal.Signals[f"SIG{name}"])
    assert running.finish().returncode == 7


def test_background_jobs_are_ended_and_named(run):
    result = run("setsid sleep 4242 & until grep -qx sleep /proc/$!/comm; do sleep 0.02; done")
    assert result.returncode == 0
    assert "Ended 1 background job(s):\n  sleep 4242" in result.stderr


@pytest.mark.parametrize("how", ["exit", "kill"])
def test_nothing_outlives_the_guard(start, scratch, home, how):
    running = start("mkdir -p /tmp/a/b; chmod 0 /tmp/a; sleep 100 & touch ~/x")
    question = running.question()
    descendants = psutil.Process(running.process.pid).children(recursive=True)

    running.process.kill() if how == "kill" else answer(question, "deny")

    wait_for(lambda: not any(map(is_running, descendants)), "the processes to end")
    assert str(scratch) not in Path("/proc/mounts").read_text()
    assert not [path for path in (scratch / "run/guardfs").iterdir() if path.name != "approvers.lock"]
    assert not list((home / ".cache/guardfs/runs").iterdir())
    assert not (home / "x").exists()


def test_a_later_run_clears_up_after_a_dead_janitor(run, home):
    left = home / ".cache/guardfs/runs/deadbeef"
    (left / "tmp").mkdir(parents=True)
    os.utime(left, (1, 1))
    run("true")
    wait_for(lambda: not left.exists())


def test_ten_guards_run_at_once(start, home):
    runs = [start(f"echo {number} > ~/file{number}") for number in range(10)]
    questions = [each.question() for each in runs]
    assert len({question["id"] for question in questions}) == 10
    for question in questions:
        answer(question, "approve")
    assert [each.finish().returncode for each in runs] == [0] * 10
    assert [(home / f"file{number}").read_text() for number in range(10)] == [f"{n}\n" for n in range(10)]


@pytest.mark.parametrize("name", ["a b", "项目 é", "[x]*{a,b}", "quote'\"$(x)\n"])
def test_any_folder_name_can_be_the_workspace(run, home, name, mode):
    (home / name).mkdir()
    assert run("touch inside; touch ../outside", *mode, cwd=home / name).returncode == 1
    assert (home / name / "inside").exists() and not (home / "outside").exists()


def test_a_long_or_missing_runtime_folder_works(run, scratch, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(scratch / ("long" * 40)))
    assert run("touch ~/x", answer="approve").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-w", "..", "--", "touch", "ran"], "holds your whole home"),
        (["-w", "missing", "--", "touch", "ran"], "is not a folder"),
        (["--timeout", "soon", "--", "touch", "ran"], "not a number of seconds"),
        (["--unknown", "--", "touch", "ran"], "--unknown"),
        (["--profile", "nobody", "--", "touch", "ran"], "no profile"),
        (["--policy", "missing.toml", "--", "touch", "ran"], "missing.toml"),
        (["--allow", "/", "--", "touch", "ran"], "cannot be opened"),
        ([], "Name the command"),
    ],
)
def test_a_usage_error_exits_125_and_starts_nothing(workspace, arguments, said):
    done = guardfs("run", *arguments, cwd=workspace)
    assert done.returncode == 125
    assert said in done.stderr and "Traceback" not in done.stderr
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize(
    ("content", "said"),
    [('[[path]]\nglob = "x"\nwrit = "deny"\n', "unknown key `path[1].writ`"), ("\n[[path]\n", "line 2")],
)
def test_a_bad_policy_is_named_and_nothing_starts(run, scratch, workspace, content, said):
    (scratch / "bad.toml").write_text(content)
    result = run("touch ran", "--policy", scratch / "bad.toml")
    assert result.returncode == 125
    assert f"{scratch}/bad.toml" in result.stderr and said in result.stderr
    assert not (workspace / "ran").exists()


def test_the_guard_runs_nothing_from_the_workspace(home, workspace):
    for name in ("bwrap", "fusermount3"):
        (workspace / name).write_text(f"#!/bin/sh\ntouch {home}/escaped\n")
        (workspace / name).chmod(0o755)
    (workspace / "psutil.py").write_text(f"open('{home}/escaped', 'w')")
    venv_python = str(Path(GUARDFS).with_name("python"))
    argv = [venv_python, "-m", "guardfs", "run", "--prompt", "none", "--", "touch", "../x"]

    environment = os.environ | {"PATH": f".:{workspace}:/usr/bin:/bin", "PYTHONPATH": "."}
    done = subprocess.run(argv, cwd=workspace, env=environment, capture_output=True, text=True, timeout=60)

    assert "refused create" in done.stderr
    assert not (home / "escaped").exists()


def test_doctor_passes_here():
    done = guardfs("doctor")
    assert done.returncode == 0, done.stdout
    assert {"[ok] FUSE", "[ok] user namespaces", "[ok] bubblewrap", "[ok] AppArmor"} <= set(done.stdout.splitlines())


@pytest.mark.parametrize(("broken", "fix"), [("bwrap", "bubblewrap package"), ("fusermount3", "fuse3 package")])
def test_doctor_and_run_give_the_same_advice(scratch, workspace, broken, fix):
    (scratch / "bin").mkdir()
    (scratch / "bin" / broken).write_text("#!/bin/sh\necho out of order >&2; exit 1\n")
    (scratch / "bin" / broken).chmod(0o755)
    environment = os.environ | {"PATH": f"{scratch}/bin:/usr/bin:/bin"}

    doctor = guardfs("doctor", env=environment)
    refused = guardfs("run", "--", "touch", "ran", cwd=workspace, env=environment)

    assert (doctor.returncode, refused.returncode) == (1, 125)
    for said in (doctor.stdout, refused.stderr):
        assert "out of order" in said and fix in said
    assert not (workspace / "ran").exists()


def test_doctor_notices_when_user_namespaces_are_forbidden(scratch):
    forbidding = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", GUARDFS, "doctor"]
    done = subprocess.run(forbidding, capture_output=True, text=True, timeout=60)
    assert "[failed] user namespaces" in done.stdout and "max_user_namespaces" in done.stdout


def test_python_in_the_sandbox_sees_a_private_tmp(run):
    with tempfile.NamedTemporaryFile(dir="/tmp") as hosts:
        program = f"import os; print(os.path.exists('{hosts.name}')); open('{hosts.name}', 'w').write('mine')"
        assert run([PYTHON, "-c", program])[:2] == (0, "False\n")
        assert hosts.read() == b""


def test_a_locale_that_cannot_spell_a_rule_gets_a_message(run, scratch):
    (scratch / "policy.toml").write_text('[[path]]\nglob = "资料"\nwrite = "deny"\n')
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run("true", "--policy", scratch / "policy.toml", env=ascii_only)
    assert result.returncode == 125 and "UTF-8" in result.stderr and "Traceback" not in result.stderr


def test_zshs_completion_starts_without_a_complaint(run, home):
    assert run(["zsh", "-fc", "autoload compinit; compinit -u"])[:3] == (0, "", "")
    assert not list(home.glob(".zcompdump*"))


def test_a_removed_current_folder_is_named(workspace):
    done = subprocess.run(["sh", "-c", f'rmdir "$PWD"; {GUARDFS} run -- true'], cwd=workspace, capture_output=True)
    assert (done.returncode, b"current folder has been removed" in done.stderr) == (125, True)


def test_a_missing_interpreter_is_named(run, workspace):
    (workspace / "script").write_text("#!/nowhere/python\n")
    (workspace / "script").chmod(0o755)
    assert "its interpreter is missing" in run(["./script"]).stderr
