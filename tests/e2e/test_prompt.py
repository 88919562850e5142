"""Questions on a real terminal: the agent's own, and `guardfs prompt`."""

import json
import shlex
import subprocess
import time

import pytest

from guardfs.base import presence
from guardfs.frontends.terminal.keyboard import HOLD_SECONDS
from tests.e2e.harness import GUARDFS, PYTHON, answer, guardfs, pending, wait_for
from tests.e2e.terminals import KEYS, SHELL, guarded, keys_for, settle, terminal  # noqa: F401

# ruff: noqa: F811
AFTER_GO = "until [ -e go ]; do sleep 0.02; done"


def test_each_key_has_its_effect(terminal, home):
    (home / "dir").mkdir()
    pty = terminal(
        guarded("""echo 1 >~/once; echo 1 >~/no; echo 1 >~/interrupted; /bin/echo 1 | tee ~/why
                   touch ~/dir/{a,b,c}; for n in 1 2; do echo $n | tee -a ~/session; done; echo 1 >~/always""")
    )
    for key in "yn\x03r":
        pty.answer(key)
    pty.expect("Reason:")
    pty.send("用 the workspace\r")
    pty.expect(f"{home}/why: 用 the workspace")
    for key in "csa":
        pty.answer(key)
    assert pty.finish() == 0
    written = {str(path.relative_to(home)) for path in (*home.glob("[!.]*"), *home.glob("dir/*"))}
    assert written == {"proj", "dir", "once", "dir/a", "dir/b", "dir/c", "session", "always"}
    assert (home / "session").read_text() == "1\n2\n"
    assert f"{home}/always" in guardfs("grants", cwd=home / "proj").stdout


def test_early_keys_pastes_and_replies_never_answer_and_the_program_gets_its_own(terminal, home, workspace):
    pty = terminal(guarded(f"stty raw -echo; echo ready; {AFTER_GO}; echo x >~/out; head -c 15 >got"))
    pty.expect("ready")
    pty.send("y")
    (workspace / "go").touch()
    pty.expect(KEYS)
    pty.send("ya")
    settle()
    for data in ("\x1b[200~y\x1b[201~", "\x1b[?2026;2$y"):
        pty.send(data)
        settle()
    assert len(pending()) == 1
    pty.send(keys_for("n"))
    assert pty.finish() == 0
    assert not (home / "out").exists()
    assert (workspace / "got").read_bytes() == b"yyay\x1b[?2026;2$y"


def test_a_message_typed_across_a_question_arrives_whole_and_answers_nothing(terminal, home, workspace):
    (home / "old").mkdir()
    pty = terminal(guarded(f"({AFTER_GO}; rm -rf ~/old) & echo ready; cat >got"))
    pty.expect("ready")
    pty.send("when done run tests ")
    (workspace / "go").touch()
    pty.question()
    for piece in ("a", "n", "d lint", "\r", "s", "\r"):
        pty.send(piece)
        time.sleep(HOLD_SECONDS + 0.1)
    pty.expect("unsent text")
    wait_for(lambda: (workspace / "got").read_text() == "when done run tests and lint\ns\n", "the messages")
    assert len(pending()) == 1
    pty.send("n")
    wait_for(lambda: not pending(), "a lone key to answer")
    pty.send("\x04")
    assert pty.finish() == 0
    assert (workspace / "got").read_text() == "when done run tests and lint\ns\n"
    assert (home / "old").exists()
    assert guardfs("grants", "--json").stdout.strip() == "[]"


def test_a_key_shows_the_programs_screen_and_the_bell_rings_once(terminal, home):
    pty = terminal(guarded("echo x >~/out & read line; echo got-$line; wait"))
    pty.question()
    pty.send("\x0f")
    pty.expect("\x1b[?1049l")
    pty.send("y\r")
    pty.expect("got-y")
    assert not (home / "out").exists()
    pty.send("\x0f")
    pty.answer("y")
    assert pty.finish() == 0
    assert (home / "out").exists()
    assert pty.output.count(b"\a") == pty.output.count(b"\a\x1b]9;guardfs: write outside the workspace") == 1


def test_an_answer_sent_as_soon_as_the_question_shows_is_not_lost(terminal, home):
    pty = terminal(guarded("echo >~/first; echo >~/second; echo >~/third"))
    for name, key in (("first", "y"), ("second", "n"), ("third", "y")):
        pty.expect(f"{home}/{name}")
        pty.expect(KEYS)
        pty.send(key)
    assert pty.finish() == 0
    assert [(home / name).exists() for name in ("first", "second", "third")] == [True, False, True]


def test_vim_gets_its_screen_back(terminal, home, workspace):
    (workspace / "text.py").write_text("".join(f"def f{number}(): return '中文 {number}'\n" for number in range(200)))
    vim = ["vim", "-Nu", "NONE", "-i", "NONE", "-n", "+syntax on", "+set mouse=a number", "text.py"]
    script = f"({AFTER_GO}; echo x >~/other) & exec {shlex.join(vim)}"
    screen = terminal(guarded(script), tmux=True)
    screen.expect("def f9")
    screen.send(":split", "Enter", "C-d", "C-d", "C-e", "Aedited", "Escape", ":echo 'do' . 'ne'", "Enter")
    screen.expect("done")
    settle()
    before = screen.state()
    (workspace / "go").touch()
    screen.expect(KEYS)
    assert "def f" not in screen.text()
    screen.answer("y")
    screen.expect_state(before)
    screen.send(":w ~/saved.py", "Enter")
    screen.answer("y")
    screen.expect("written")
    assert "edited" in (home / "saved.py").read_text()


@pytest.mark.parametrize("opening", ["", r"\e[?1049h\e[2J"], ids=["main", "alternate"])
def test_the_screen_ends_as_it_would_with_no_question(terminal, opening):
    first = opening + r"\e[3;20r\e[?25l\e[?1002;1006;2004;1h\e[>1u\e[4h\e[10;5H\e[1;44m中\e[3"
    script = f"seq 40; printf '{first}'; STEP; printf '2mgreen'; seq 15; printf 'the end'; exec sleep 600"
    bare = terminal(["bash", "-c", script.replace("STEP", ":")], tmux=True)
    screen = terminal(guarded(script.replace("STEP", "sleep 0.2; echo >~/out")), tmux=True)
    screen.answer("y")
    bare.expect("the end")
    screen.expect_state(bare.state())


def test_a_program_that_drew_too_much_to_replay_is_made_to_repaint(terminal):
    draw = r"printf '\e[?1049h'; yes $'\e[Hxxxxxxxxxxxxxxxx' | head -c 1500000"
    pty = terminal(guarded(f"{draw}; trap 'echo size $(stty size)' WINCH; echo >~/out; while :; do sleep 0.02; done"))
    pty.answer("y")
    pty.expect("size 24 80")


def test_ctrl_z_in_vim_shows_the_shell_and_fg_shows_vim(terminal, workspace):
    (workspace / "text").write_text("in the editor\n")
    screen = terminal(SHELL, tmux=True)
    screen.send(shlex.join(guarded(["vim", "-Nu", "NONE", "-i", "NONE", "-n", "text"])), "Enter")
    screen.expect("in the editor")
    screen.send("C-z")
    screen.expect("Stopped")
    assert "alternate_on=0" in screen.state()
    screen.send("fg", "Enter")
    screen.expect("in the editor")
    screen.send(":w ~/copy", "Enter")
    screen.answer("y")
    screen.expect("written")


def test_output_is_held_while_a_question_shows(terminal, workspace):
    pty = terminal(guarded(f"echo x >~/out & {AFTER_GO}; echo held$((1+1)); touch said; wait"))
    pty.question()
    (workspace / "go").touch()
    wait_for((workspace / "said").exists)
    settle()
    assert b"held2" not in pty.read()
    answer(pending()[0], "deny")
    pty.expect("\x1b[?1049l")
    pty.expect("held2")


def test_a_plain_terminal_gets_plain_chinese_text(terminal, home):
    pty = terminal(guarded("echo x >~/文件"), env={"TERM": "dumb", "GUARDFS_LANG": "zh"})
    pty.answer("y")
    assert pty.finish() == 0
    assert "允许一次" in pty.output.decode()
    assert f"{home}/文件" in pty.output.decode()
    assert b"\x1b" not in pty.output


def test_prompt_socket_draws_nothing(terminal):
    pty = terminal(guarded("echo x >~/out", "--prompt", "socket"))
    asked = wait_for(pending)[0]
    settle()
    answer(asked, "approve")
    assert pty.finish() == 0
    assert pty.output.startswith(b"guardfs: Approved 1 operation")
    assert b"\x1b" not in pty.output


def test_a_temp_file_left_behind_is_asked_about_after_the_command(terminal, home):
    pty = terminal(guarded([PYTHON, "-c", f"import tempfile; tempfile.mkstemp(dir='{home}'); print('over')"]))
    pty.expect("over")
    pty.answer("y")
    assert pty.finish() == 0
    assert len(list(home.glob("tmp*"))) == 1


def test_guardfs_prompt_serves_waiting_and_later_guards(terminal, start, home):
    early = start("echo x >~/early")
    early.question()
    prompt = terminal([GUARDFS, "prompt"])
    prompt.answer("y")
    assert early.finish().returncode == 0
    later = start("echo x >~/later", prompt="auto")
    prompt.answer("\x03")
    prompt.expect(f"denied: {home}/later")
    assert later.process.wait(20) == 1
    killed = start("echo x >~/killed")
    prompt.question()
    killed.process.kill()
    prompt.expect(f"its guard ended: {home}/killed")
    wait_for(lambda: prompt.modes() == prompt.first_modes)
    prompt.send("\x03")
    assert prompt.finish() == 130
    assert [path.name for path in home.glob("[ekl]*")] == ["early"]


def test_the_first_answer_closes_the_question_everywhere(terminal, home):
    prompt = terminal([GUARDFS, "prompt"])
    own = terminal(guarded("echo x >~/one; echo x >~/two"))
    own.question()
    prompt.answer("n")
    own.expect(f"{home}/two")
    own.answer("y")
    prompt.expect(f"allowed (once): {home}/two")
    assert own.finish() == 0
    assert not (home / "one").exists()
    assert json.loads(guardfs("pending", "--json").stdout) == []


def test_a_stopped_prompt_is_no_approver(terminal):
    pty = terminal(SHELL)
    pty.send(f"{GUARDFS} prompt\r")
    pty.expect("Waiting")
    wait_for(presence.someone_attends)
    pty.send("\x1a")
    pty.expect("Stopped")
    assert not presence.someone_attends()
    pty.send("fg\r")
    wait_for(presence.someone_attends)


def test_guardfs_prompt_needs_a_terminal():
    result = guardfs("prompt", start_new_session=True)
    assert result.returncode == 1
    assert "needs a terminal" in result.stderr


def test_mount_asks_on_its_terminal(terminal, home, scratch):
    source, view = home / "source", scratch / "view"
    for folder in (source, view):
        folder.mkdir()
    pty = terminal([GUARDFS, "mount", source, view])
    wait_for(view.is_mount, "the mount")
    with subprocess.Popen(["timeout", "-s", "KILL", "40", "touch", view / "new"]) as writer:
        pty.answer("y")
    assert writer.returncode == 0
    assert (source / "new").exists()
    wait_for(lambda: pty.modes() == pty.first_modes)
    pty.send("\x03")
    pty.finish()
    assert not view.is_mount()
