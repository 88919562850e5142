"""The command can copy to the clipboard through the terminal, and cannot read it."""

import shlex

from tests.e2e.terminals import guarded, terminal  # noqa: F401

# ruff: noqa: F811


def test_the_terminal_gets_a_copy_and_no_request(terminal):
    script = r"printf 'a\e]52;c;?\ab\e]52;c;aGk=\a'; printf '\e]5' >&2; sleep 0.1; printf '2;c;?\e\\c' >/dev/tty"
    pty = terminal(guarded(script))
    assert pty.finish() == 0
    assert pty.output == b"ab\x1b]52;c;aGk=\x07c"


def test_a_request_that_another_program_passes_on_gets_no_reply(terminal, workspace):
    script = r"""printf '\e]52;c;?\a'; read -r line; printf %s "$line" >got"""
    pty = terminal(["bash", "-c", shlex.join(guarded(script)) + " | cat"])
    pty.expect("\x1b]52;c;?\x07")
    pty.send("\x1b]52;c;U0VDUkVU\x07typed\r")
    assert pty.finish() == 0
    assert (workspace / "got").read_text() == "typed"
