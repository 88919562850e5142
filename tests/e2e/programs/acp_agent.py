"""An agent for the Agent Client Protocol. Each prompt is Python code, whose value it returns in the reply's `_meta`.

Its argument, if any, is code to run before it opens a session.
"""

import itertools
import json
import os
import subprocess
import sys

serial = itertools.count(1)
heard = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(method, **params):
    send(id=next(serial), method=method, params=params)
    return json.loads(sys.stdin.readline())


def sh(line):
    return subprocess.run(line, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True).stderr


def open_files():
    """What all the sandbox's processes hold, as far as this one can see and so reopen."""
    listing = subprocess.run("readlink /proc/[0-9]*/fd/*", shell=True, capture_output=True, text=True)
    return listing.stdout.split()


print("the agent's log", file=sys.stderr, flush=True)
while line := sys.stdin.readline():
    message = json.loads(line)
    method, params = message.get("method"), message.get("params")
    heard[method] = params
    if method == "initialize":
        logins = [{"id": "key", "name": "Key"}, {"id": "tui", "name": "Log in", "type": "terminal", "args": ["login"]}]
        send(id=message["id"], result={"protocolVersion": 1, "authMethods": logins})
    elif method == "session/new":
        exec("".join(sys.argv[1:]))
        send(id=message["id"], result={"sessionId": f"s{next(serial)}"})
    elif method == "session/prompt":
        session, home = params["sessionId"], os.environ["HOME"]
        value = eval(params["prompt"][0]["text"])
        send(id=message["id"], result={"stopReason": "end_turn", "_meta": {"value": value}})
