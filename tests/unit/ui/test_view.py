import shlex

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardfs.base.language import language
from guardfs.frontends.terminal.alert import alert
from guardfs.frontends.terminal.dialog import Dialog
from guardfs.frontends.terminal.keys import Keys
from tests.unit.commands.test_agent_line import claude
from tests.unit.ui.asked import question


def cells(dialog, rows=24, columns=80):
    screen = pyte.Screen(columns, rows)
    dialog.drawn = None
    pyte.ByteStream(screen).feed(dialog.drawing(rows, columns))
    return screen


def column_of(screen, text):
    row = next(number for number, line in enumerate(screen.display) if text in line)
    line = screen.buffer[row]
    return next(x for x in range(80) if line[x].data and "".join(line[n].data for n in range(x, 80)).startswith(text))


def test_it_shows_all_that_a_person_needs():
    asked = question(operation="rename", target="/home/you/new", diff="--- a\n+++ a\n@@ -1 +1 @@\n-old\n+fresh")
    shown = "\n".join(cells(Dialog(asked)).display)
    for part in ("medium risk", "write outside the workspace", "300 s left", "rename", "/home/you/new", "-old"):
        assert part in shown
    for part in (asked["path"], asked["raw_command"], "bash", "agent", asked["explanation"], "+fresh", "[a]"):
        assert part in shown


def test_changed_lines_that_look_like_a_diffs_header_are_shown():
    shown = cells(Dialog(question(diff="--- a\n+++ a\n@@ -1 +1 @@\n--- old\n+++ new"))).display
    assert [line.strip() for line in shown if line.startswith((" --- ", " +++ "))] == ["--- old", "+++ new"]


def test_a_long_path_and_command_stay_whole_in_the_raw_bytes():
    path, command = "/home/you/" + "很长 long/" * 20, "git push " + "--flag " * 30
    drawing = Dialog(question(path=path, raw_command=command)).drawing(40, 80)
    assert path.encode() in drawing
    assert command.encode() in drawing


@pytest.mark.parametrize(
    "field", ["path", "target", "raw_command", "approval_message", "explanation", "diff", "model_explanation"]
)
def test_control_and_bidirectional_characters_are_spelled_out(field):
    drawing = Dialog(question(**{field: "a\x1b[2K\r\u202e\x9b\udcffz"})).drawing(24, 80).decode()
    assert r"a\x1b[2K\r\u202e\x9b\xffz" in drawing


def test_chinese_lines_up(monkeypatch):
    monkeypatch.setenv("GUARDFS_LANG", "zh")
    language.cache_clear()
    screen = cells(Dialog(question(approval_message="很长的句子，" * 12, explanation="", raw_command="sed -i")))
    assert len({column_of(screen, value) for value in ("/home/you/.config/tool/rc", "sed -i", "bash", "agent")}) == 1
    assert column_of(screen, "此路径") == column_of(screen, "/home/you/.config/tool 下")
    assert column_of(screen, "秒") == 77
    assert screen.display[1].strip() == ""
    assert not any(line.strip().startswith("，") for line in screen.display)


def test_a_long_diff_scrolls_to_its_end():
    dialog = Dialog(question(diff="\n".join(f"+line {number}" for number in range(60))))
    assert "more lines" in "".join(cells(dialog).display)
    assert "+line 59" not in "".join(cells(dialog).display)
    dialog.take(Keys().feed(b"\x1b[6~" * 9, 1))
    assert "+line 59" in "".join(cells(dialog).display)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.text("ab /中é\n", max_size=200), st.integers(6, 40), st.integers(30, 120), st.booleans())
def test_the_heading_and_the_keys_always_show(text, rows, columns, armed):
    asked = question(path=f"/{text}", approval_message=text, raw_command=text * 3, diff=text, folder=f"/{text}")
    dialog = Dialog(asked)
    dialog.has_keyboard = armed
    display = cells(dialog, rows, columns).display
    assert display[0].startswith(" guardfs")
    assert any("[y]" in line for line in display)


def test_a_commands_effect_is_said_once():
    asked = question(approval_message="`rm -r a`: Deletes a tree.", explanation="Deletes a tree. At stake: /w/a.")
    shown = "\n".join(cells(Dialog(asked)).display)
    assert shown.count("Deletes a tree.") == 1 and "At stake: /w/a." in shown


def test_an_agents_prelude_is_left_out_except_from_a_command_in_question():
    shell = shlex.join(claude("make && echo 'x' >~/out"))
    fields = {"raw_command": shell, "parents": [{"command": shell}, {"command": shell}, {"command": "claude"}]}
    shown = "\n".join(cells(Dialog(question(**fields))).display)
    assert shown.count("make && echo 'x' >~/out") == 2 and "snapshot" not in shown
    assert "snapshot" in "".join(cells(Dialog(question(operation="exec", **fields)), rows=40).display)


@pytest.mark.parametrize(("operation", "heading"), [("read", "read of a secret"), ("write", "change to a secret")])
def test_only_a_read_is_headed_as_one(operation, heading):
    assert heading in cells(Dialog(question(risk_type="secret_read", operation=operation))).display[0]


def test_a_question_may_wait_for_ever():
    dialog = Dialog(question(expires_at=None))
    assert "no time limit" in cells(dialog).display[0]
    assert 0 <= dialog.seconds_to_next_drawing() <= 1


def test_a_held_key_changes_only_the_last_row():
    dialog = Dialog(question())
    dialog.has_keyboard = False
    screen = cells(dialog)
    dialog.held_key = "y"
    pyte.ByteStream(screen).feed(drawing := dialog.drawing(24, 80))
    assert b"Allowing" in drawing and b"[y]" not in drawing
    assert screen.display[1:] == cells(dialog).display[1:]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "\a\x1b]9;guardfs: TEXT\x1b\\"),
        ({"VTE_VERSION": "7800"}, "\a\x1b]777;notify;guardfs;TEXT\x1b\\"),
        ({"TMUX": "/tmp/t"}, "\a\x1bPtmux;\x1b\x1b]9;guardfs: TEXT\x1b\x1b\\\x1b\\"),
    ],
)
def test_the_notification_suits_the_terminal_and_a_name_stays_text(environment, expected):
    text = r"write outside the workspace (a,\x07\x1b\x9c)"
    assert alert(question(workspace="/w/a;\a\x1b\x9c"), environment, False).decode() == expected.replace("TEXT", text)
