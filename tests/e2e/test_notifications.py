"""The daemon as an approver, on a private bus."""

import os
import signal
from contextlib import ExitStack, closing
from xml.etree import ElementTree

import pytest
from jeepney import HeaderFields, message_bus, new_signal
from jeepney.io.blocking import open_dbus_connection

from guardfs.base.presence import someone_attends
from guardfs.frontends.desktop.notifications import MAX_SHOWN
from tests.e2e.harness import PATIENCE, answer, pending, wait_for
from tests.e2e.service_helpers import EMITTER, Bus, NotificationServer, Service, log_rows


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def bus(keep, scratch, monkeypatch):
    bus = keep(Bus(scratch / "run" / "bus"))
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", bus.address)
    return bus


@pytest.fixture
def server(keep, bus):
    return keep(NotificationServer(bus.address))


@pytest.fixture
def daemon(keep, server):
    return keep(Service("daemon"))


def press_next(server, key, about):
    shown = wait_for(lambda: [each for each in list(server.shown.values()) if about in each.body], about)
    server.press(shown[0], key)
    wait_for(lambda: shown[0].number not in server.shown, "it to close")


def test_buttons_answer_a_headless_run(start, home, server, daemon):
    script = "bash -c 'echo 1 >~/once'; for n in 1 2; do bash -c 'echo 1 >>~/lasting'; done; echo 1 >~/never"
    run = start(script, prompt="auto")

    first = server.only()
    assert list(first.buttons) == ["deny", "once", "session"]
    assert first.timeout == 0
    assert not (home / "once").exists()
    for key, name in (("once", "once"), ("session", "lasting"), ("deny", "never")):
        press_next(server, key, f"create {home / name}")

    assert run.process.wait(PATIENCE) == 1
    assert ((home / "once").read_text(), (home / "lasting").read_text()) == ("1\n", "1\n1\n")
    assert not (home / "never").exists()
    answers = [(row["decision"], row["scope"]) for row in log_rows(approver="notification")]
    assert answers == [("allow", "once"), ("allow", "session"), ("deny", None)]


def test_nothing_but_the_servers_own_button_approves(start, home, bus, server, daemon):
    run = start("echo 1 >~/a & echo 1 >~/b & wait", prompt="auto")
    wait_for(lambda: len(server.shown) == 2, "two notifications")
    target, other = sorted(server.shown.values(), key=lambda each: f"create {home / 'b'}" in each.body)

    with open_dbus_connection(bus.address) as stranger:
        for destination in (None, target.sender):
            forged = new_signal(EMITTER, "ActionInvoked", "us", (target.number, "once"))
            if destination:
                forged.header.fields[HeaderFields.destination] = destination
            stranger.send(forged)
        stranger.send_and_get_reply(message_bus.GetId())
    server.press(target, "default")
    server.press(target, "always")
    server.dismiss(target)
    server.press(target, "once")
    # Signals are taken in order, so this answer comes after whatever those brought about.
    server.press(other, "once")
    wait_for((home / "b").exists)

    (left,) = pending()
    assert left["path"] == str(home / "a")
    answer(left, "deny")
    run.process.wait(PATIENCE)
    assert not (home / "a").exists()
    assert len(server.history) == 2, "a dismissed notification came back"


def test_a_notification_closes_when_its_question_is_answered_elsewhere_or_its_guard_dies(start, server, daemon):
    run = start("echo 1 >~/a; echo 1 >~/b")
    first = server.only()
    answer(run.question(), "approve")
    wait_for(lambda: first.number not in server.shown, "it to close")

    assert server.only().number != first.number
    run.process.kill()
    wait_for(lambda: not server.shown, "it to close")


def test_names_stay_text(start, home, server, daemon):
    name = '<a href="x">报告 &amp;\n\x1b[2J\u202e' + os.fsdecode(b"\xff")
    start(["touch", home / name])

    shown = server.only()
    body = ElementTree.fromstring(f"<body>{shown.body}</body>")
    assert len(body) == 0
    assert r'<a href="x">报告 &amp;\n\x1b[2J\u202e\xff' in body.text
    assert shown.summary == "guardfs: write outside the workspace"


def test_a_question_that_was_cut_can_only_be_denied(start, home, server, daemon):
    run = start(["sh", "-c", f": {'x' * 500}; echo 1 >~/a"])

    shown = server.only()
    assert list(shown.buttons) == ["deny"]
    assert "too long to show" in shown.body
    server.press(shown, "once")
    server.press(shown, "deny")

    run.process.wait(PATIENCE)
    assert not (home / "a").exists()


def test_a_flood_of_questions_is_shown_a_few_at_a_time(start, server, daemon):
    start(f"for n in $(seq {MAX_SHOWN + 2}); do mkdir ~/d$n & done; wait")
    wait_for(lambda: len(pending()) == MAX_SHOWN + 2 and len(server.shown) >= MAX_SHOWN)
    assert len(server.history) == MAX_SHOWN

    server.press(server.history[0], "once")

    wait_for(lambda: len(server.history) > MAX_SHOWN)
    assert len(server.shown) <= MAX_SHOWN


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_loses_no_question(keep, start, home, server, daemon, number):
    run = start("echo 1 >~/a", prompt="auto")
    before = server.only()

    status = daemon.stop(number)
    if number == signal.SIGTERM:
        assert status == 0
        wait_for(lambda: not server.shown, "its dead buttons to go")
    keep(Service("daemon"))
    wait_for(lambda: set(server.shown) - {before.number}, "the question to show again")
    server.press(server.history[-1], "once")

    run.process.wait(PATIENCE)
    assert (home / "a").read_text() == "1\n"


def test_it_is_an_approver_only_while_a_server_with_buttons_is_there(keep, start, run, home, scratch):
    daemon = keep(Service("daemon"))
    assert "nobody is there" in run("echo 1 >~/a", prompt="auto").stderr

    bus = keep(Bus(scratch / "run" / "bus"))
    plain = keep(NotificationServer(bus.address, ["body"]))
    waiting = start("echo 1 >~/'<b>'")
    shown = plain.only()
    assert (shown.buttons, someone_attends()) == ({}, False)
    assert "/<b>" in shown.body
    assert "guardfs prompt" in shown.body
    plain.close()

    server = keep(NotificationServer(bus.address))
    assert server.only().buttons
    assert someone_attends()
    server.close()
    wait_for(lambda: not someone_attends())

    keep(NotificationServer(bus.address))
    wait_for(someone_attends)
    bus.close()
    wait_for(lambda: not someone_attends())

    assert waiting.finish("deny").returncode == 1
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.stderr
