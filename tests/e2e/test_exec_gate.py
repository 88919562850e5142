"""What the exec gate catches, and what an answer does."""

import json
import os
import platform
import signal
import subprocess
import sys

import pytest

from tests.e2e.harness import GUARDFS, PYTHON, answer, guardfs, pending, wait_for
from tests.e2e.lived_in import write

OFFLINE_NPM = {"npm_config_offline": "true", "npm_config_update_notifier": "false", "npm_config_audit": "false"}


@pytest.fixture(autouse=True)
def older(workspace):
    (workspace / "older").mkdir()
    (workspace / "older/work.txt").write_text("work")
    return workspace / "older"


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_the_first_command_waits_and_a_denial_exits_126(start, older):
    running = start(["rm", "-rf", "older", "a b"])
    question = running.question()

    assert (question["operation"], question["path"], question["tool"]) == ("exec", None, "rm")
    assert (question["risk_type"], question["raw_command"]) == ("dangerous_command", "rm -rf older 'a b'")
    answer(question, "deny", reason="keep it")
    result = running.finish()
    assert result.returncode == 126
    assert "keep it" in result.stderr
    assert (older / "work.txt").exists()


def test_an_approved_command_runs(run, older, mode):
    result = run("rm -rf older && echo done", *mode, answer="approve")

    assert (result.stdout, len(result.questions)) == ("done\n", 1)
    assert not older.exists()


def test_a_command_is_caught_however_it_is_spelled(run, workspace):
    python = f"{PYTHON} -Sc 'import os, subprocess, threading, ctypes; %s'"
    spellings = {
        "variable": "a=r; b=m; $a$b -rf variable",
        "base64": "$(echo cm0gLXJmIGJhc2U2NA== | base64 -d)",
        "make": "printf 'x:\\n\\trm -rf make\\n' | make -f -",
        "subprocess": python % 'subprocess.run(["rm", "-rf", "subprocess"])',
        "renamed": "(exec -a ls rm -rf renamed)",
        "symlink": "ln -s /bin/rm /tmp/tidy; /tmp/tidy -rf symlink",
        "descriptor": python % 'os.execve(os.open("/bin/rm", 0), ["x", "-rf", "descriptor"], {})',
        "proc": "/proc/self/fd/7 -rf proc 7</bin/rm",
        "thread": python % 'threading.Thread(target=os.execv, args=("/bin/rm", ["rm", "-rf", "thread"])).start()',
        "undumpable": python % 'ctypes.CDLL(None).prctl(4, 0); os.execv("/bin/rm", ["rm", "-rf", "undumpable"])',
        "multicall": "./busybox rm -rf multicall",
        "目录 é": "rm -rf '目录 é'",
        "last": "rm -rf $(seq 20000) last",
        "nested": "bwrap --dev-bind / / --tmpfs /run sh -c 'cp /bin/rm /run/rm; /run/rm -rf nested'",
    }
    program(workspace / "busybox", 'rmdir "$3"')
    for name in spellings:
        (workspace / name).mkdir()

    result = run("\n".join(spellings.values()), answer="deny")

    assert [name for name in spellings if not (workspace / name).exists()] == []
    assert len(result.questions) == len(spellings), result.stderr
    disguised = next(each for each in result.questions if each["raw_command"] == "ls -rf renamed")
    assert os.path.realpath("/bin/rm") in disguised["notes"][0]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is x86 assembly")
def test_a_32_bit_call_is_caught(run, workspace, older):
    source = """
        int main(void) {
            static unsigned argv[4];
            int result = 11;
            argv[0] = (long)"rm", argv[1] = (long)"-rf", argv[2] = (long)"older";
            __asm__ volatile("int $0x80" : "+a"(result) : "b"("/bin/rm"), "c"(argv), "d"(0) : "memory");
            return -result;
        }"""
    subprocess.run(
        ["gcc", "-no-pie", "-fno-pie", "-xc", "-", "-o", workspace / "old"], input=source.encode(), check=True
    )

    result = run(["./old"], answer="deny")

    assert (result.returncode, [each["raw_command"] for each in result.questions]) == (13, ["rm -rf older"])


def test_a_search_along_path_asks_once(run, older):
    result = run("PATH=/nowhere:$HOME/bin:/usr/bin:/bin:/usr/bin env rm -rf older", answer="deny")

    assert (result.returncode, len(result.questions)) == (126, 1)
    assert older.exists()


def test_a_program_that_is_not_installed_is_not_asked_about(run):
    result = run("PATH=/nowhere /usr/bin/env pnpm add nothing")

    assert result.returncode == 127
    assert "guardfs" not in result.stderr


def test_an_approved_installer_is_one_question_with_its_children_and_folders(run, home, workspace, older):
    package = {"name": "tool", "version": "1.0.0", "bin": "tool.js", "scripts": {"postinstall": "rm -rf older"}}
    (workspace / "package.json").write_text(json.dumps(package))
    (workspace / "tool.js").write_text("#!/usr/bin/env node\n")

    result = run("npm install -g --prefix ~/tools .", answer="approve", env=os.environ | OFFLINE_NPM)

    assert [each["effective_subcommand"] for each in result.questions] == ["install"]
    assert (home / "tools/bin/tool").is_symlink(), result.stderr
    assert not older.exists()


@pytest.mark.parametrize(("scope", "questions"), [("once", 3), ("session", 2)])
def test_scope_session_remembers_that_command_alone(run, scope, questions):
    script = "chmod 777 older; chmod 777 older; chmod 777 older/work.txt"

    assert len(run(script, answer="approve", fields={"scope": scope}).questions) == questions


def test_a_deny_rule_holds_under_an_approved_command(run, workspace, scratch):
    (scratch / "policy.toml").write_text(
        '[[command]]\nprogram = "release"\n[[command]]\nprogram = "upload"\nverdict = "deny"\nreason = "CI does it."'
    )
    program(workspace / "release", "./upload")
    program(workspace / "upload", "touch uploaded")

    result = run(["./release"], "--policy", scratch / "policy.toml", answer="approve")

    assert len(result.questions) == 1
    assert "CI does it." in result.stderr
    assert not (workspace / "uploaded").exists()


def test_sudo_is_refused_unasked_with_the_reason(start, workspace):
    program(workspace / "sudo", "touch ran")

    result = start(["./sudo", "true"]).finish()

    assert result.returncode == 126
    assert "another user inside the sandbox" in result.stderr
    assert not (workspace / "ran").exists()


def test_a_question_under_a_package_script_shows_the_script(run, workspace):
    text = "rm -rf older; touch ~/stamp"
    (workspace / "package.json").write_text(json.dumps({"scripts": {"tidy": text}}))

    result = run("npm run tidy", answer="deny", env=os.environ | OFFLINE_NPM)

    note = f"Script `tidy` in {workspace}/package.json: {text}"
    assert [(each["operation"], each["notes"].count(note)) for each in result.questions] == [("exec", 1), ("create", 1)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGQUIT])
def test_a_signal_ends_the_waiting_process_and_withdraws_the_question(start, older, number):
    running = start("ulimit -c 0; rm -rf older; echo $?; sleep 30")
    question = running.question()
    os.kill(question["pid"], number)

    wait_for(lambda: running.stdout == f"{128 + number}\n" and not pending(), "the process and its question to go")
    assert older.exists()


def test_other_commands_go_on_while_one_waits(start, workspace):
    running = start("rm -rf older & until [ -e go ]; do sleep 0.01; done; /bin/echo free; wait")
    question = running.question()
    (workspace / "go").touch()
    wait_for(lambda: running.stdout == "free\n", "the other command")

    answer(question, "deny")
    assert len(running.finish().questions) == 1


def test_arguments_in_a_page_from_the_overlay_are_read(run, home, older):
    (home / "words").write_bytes(b"/bin/rm\0-rf\0older\0")
    code = """if True:
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_size_t
        page = libc.mmap(None, 18, 1, 2, os.open(os.path.expanduser("~/words"), 0), ctypes.c_long(0))
        libc.execv(ctypes.c_size_t(page), (ctypes.c_size_t * 4)(page, page + 8, page + 12))"""

    result = run([PYTHON, "-c", code], answer="deny")

    assert [each["raw_command"] for each in result.questions] == ["/bin/rm -rf older"]


def test_a_malformed_call_fails_as_it_would_with_no_gate(run):
    code = """if True:
        import ctypes, errno
        libc = ctypes.CDLL(None, use_errno=True)
        for argv in ((ctypes.c_size_t * 2)(8), (ctypes.c_char_p * 2)(b"x" * (3 << 20))):
            libc.execv(b"/bin/true", argv)
            print(errno.errorcode[ctypes.get_errno()])"""

    assert run([PYTHON, "-c", code]).stdout.split() == ["EFAULT", "E2BIG"]


def test_with_no_exec_gate_nothing_is_asked(run, older):
    assert run("rm -rf older", "--no-exec-gate").returncode == 0
    assert not older.exists()


def test_everything_passes_while_the_guard_is_off(run, older):
    assert guardfs("off").returncode == 0
    assert run("rm -rf older").returncode == 0
    assert not older.exists()


def test_switching_off_from_inside_is_one_question(run):
    result = run([GUARDFS, "off"], answer="approve")

    assert [each["operation"] for each in result.questions] == ["control"]


def test_a_link_that_changes_is_followed_anew(run, older):
    result = run("ln -s /bin/true t; ./t -rf older; ln -sf /bin/rm t; ./t -rf older", answer="deny")

    assert len(result.questions) == 1
    assert older.exists()


def test_a_kernel_that_refuses_the_filter_is_reported_with_the_way_round(workspace):
    # A flag that this kernel does not know stands in for an older kernel.
    code = """if True:
        import sys
        from guardfs.core.syscalls import seccomp
        seccomp._WAIT_KILLABLE_RECV = 1 << 30
        from guardfs.cli.main import main
        sys.argv[1:] = ["run", "--", "touch", "ran"]
        sys.exit(main())"""

    result = subprocess.run(
        [sys.executable, "-c", code], cwd=workspace, capture_output=True, text=True, timeout=40, check=False
    )

    assert result.returncode == 125
    assert "Linux 5.19" in result.stderr
    assert "--no-exec-gate" in result.stderr
    assert not (workspace / "ran").exists()


def test_an_approved_removal_outside_is_one_question_and_can_be_undone(run, home):
    write(home, {"old/a": "a", "old/deep/b": "b"})

    result = run("rm -r ~/old", answer="approve")

    assert [each["notes"] for each in result.questions] == [
        [f"Approving also lets it delete {home}/old, outside the workspace."]
    ]
    assert not (home / "old").exists()
    assert guardfs("undo", "--yes").returncode == 0
    assert [(home / name).read_text() for name in ("old/a", "old/deep/b")] == ["a", "b"]


@pytest.mark.parametrize("script", ["rm -rf ~", "rm -r ~/old/*", "rm -r ~/.ssh", "./pnpm add x"])
def test_approving_a_command_does_not_approve_these_removals(start, home, workspace, script):
    write(home, {".ssh/config": "", **{f"old/{name}": "" for name in "abcd"}})
    program(workspace / "pnpm", "rm -r ~/old")
    running = start(script)
    answer(running.question(), "approve")

    questions = running.finish("deny").questions

    assert [each["operation"] for each in questions[:2]] == ["exec", "delete"]
    assert len(os.listdir(home / "old")) == 4 and (home / ".ssh/config").exists()


def test_a_removal_outside_that_is_too_big_to_keep_says_so_first(start, home):
    write(home, {".config/guardfs/policy.toml": "[undo]\nmax_megabytes = 1", "old/big": "x" * (2 << 20)})
    running = start("rm -r ~/old")
    running.question()
    wait_for(lambda: any("cannot be undone" in note for note in pending()[0]["notes"]))


def test_a_package_that_the_agent_adds_to_the_manifest_still_asks(run, workspace):
    (workspace / "requirements.txt").write_text("old\n")
    program(workspace / "uvx", 'echo "ran $1"')

    result = run("./uvx old; echo new >> requirements.txt; ./uvx new", answer="deny")

    assert result.stdout == "ran old\n"
    assert [question["raw_command"] for question in result.questions] == ["./uvx new"]


def test_a_question_about_git_clean_counts_an_ignored_folder(start, workspace):
    write(workspace, {".gitignore": "out/\n*.log\n", "out/a": "", "out/b": "", "c.log": ""})
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True, timeout=30)
    running = start(["git", "clean", "-fX", "out/a", "c.log"])
    question = running.question()

    wait_for(lambda: any("It removes 3 file(s): out/, c.log" in each["notes"] for each in pending()))
    answer(question, "deny")
    assert running.finish().returncode == 126
