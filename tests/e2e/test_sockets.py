"""No client of the control socket can harm the guard or another client."""

import json
import socket
import subprocess
from contextlib import suppress

import pytest

from guardfs.base import client
from tests.e2e.harness import GUARDFS, answer, pending, wait_for


@pytest.fixture
def waiting(start):
    running = start("touch ~/x")
    running.question()
    return running


def connect(running):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(20)
    connection.connect(client.control_socket(running.questions[0]["session"]))
    return connection


def test_garbage_gets_an_error_and_the_connection_lives(waiting):
    lines = [b"\xff\x00", b"", b"[]", b"[" * 100_000, b'{"type": "status"}', b'{"v": 2, "type": "status"}', b'{"v": 1}']
    lines += [b'{"v": 1, "type": %s}' % rest for rest in (b"[]", b'"approve"', b'"approve", "id": {}', b'"switch"')]
    with connect(waiting) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"\n".join([*lines, b'{"v": 1, "type": "status"}\n']))
        answers = [json.loads(replies.readline()) for _ in range(len(lines) + 1)]
    assert [each["ok"] for each in answers] == [False] * len(lines) + [True]
    assert answers[-1]["pending"] == 1


def test_oversized_stalled_and_countless_clients_hold_up_nobody(waiting):
    with connect(waiting) as oversized, suppress(ConnectionError):
        oversized.sendall(b"x" * (8 << 20))
        pytest.fail("the guard took a line of 8 MiB")
    deaf = connect(waiting)
    with suppress(ConnectionError):
        deaf.sendall(b'{"v": 1, "type": "watch"}\n' * 6000)
    stalled = [connect(waiting) for _ in range(200)]
    for connection in stalled:
        with suppress(ConnectionError):
            connection.sendall(b'{"v": 1, "ty')

    answer(waiting.questions[0], "approve")

    assert waiting.finish().returncode == 0
    for connection in (deaf, *stalled):
        connection.close()


def test_a_watcher_hears_the_first_answer(waiting):
    with connect(waiting) as connection, connection.makefile("rb") as lines:
        connection.sendall(b'{"v": 1, "type": "watch"}\n')
        (question,) = json.loads(lines.readline())["questions"]
        answer(question, "deny", reason="no", approver="tester")
        closed = next(event for event in map(json.loads, lines) if event["event"] == "closed")
    assert (closed["id"], closed["decision"], closed["approver"]) == (question["id"], "deny", "tester")


def test_a_peer_in_another_pid_namespace_is_turned_away(waiting):
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--unshare-pid"]
    done = subprocess.run(
        [*sandbox, GUARDFS, "approve", waiting.questions[0]["id"]], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1 and "outside any sandbox" in done.stderr
    assert wait_for(pending)
