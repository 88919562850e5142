"""Which clients a socket serves."""

import json
import sys
from functools import partial

import pytest
import trio

from guardfs.base.listening import listen
from guardfs.core.approval import server

SANDBOX = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--unshare-pid", "--die-with-parent"]
CLIENT = """
import socket
client = socket.socket(socket.AF_UNIX)
client.connect("test.sock")
client.sendall(b'{"v": 1, "type": "ping"}\\n')
print(client.makefile().readline())
"""


@pytest.mark.parametrize(
    ("wrapper", "options", "is_served"),
    [([], {}, True), (SANDBOX, {}, False), (SANDBOX, {"admit_sandboxed": True}, True)],
)
async def test_a_sandboxed_client_is_served_only_where_the_caller_admits_it(tmp_path, wrapper, options, is_served):
    heard = []

    async def ping(message, connection):
        heard.append(message)
        return {}

    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(server.serve, listen(f"{tmp_path}/test.sock"), {"ping": ping}, **options))
            done = await trio.run_process([*wrapper, sys.executable, "-c", CLIENT], cwd=tmp_path, capture_stdout=True)
            nursery.cancel_scope.cancel()

    reply = json.loads(done.stdout)
    assert reply["ok"] is is_served, reply
    assert len(heard) == is_served
    assert is_served or "outside any sandbox" in reply["error"]
