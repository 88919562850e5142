"""What swapping tokens adds to a reply, to a stream and to the guard's memory. Run it through tests/network/enter."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.bench.stage import GUARDFS, scratch_home
from tests.network.servers import tls_context
from tests.network.service import service

TOKEN = "ghp_MadeUp0123456789abcdefghijABCDEFGHIJ"
# After each step it prints its time in seconds and how often it ran, and waits for the guard to be measured.
CLIENT = """
import http.client, os, ssl, statistics, time
context, headers = ssl.create_default_context(), {"Authorization": "Bearer " + os.environ["GH_TOKEN"]}

def connect():
    return http.client.HTTPSConnection("api.github.com", context=context, timeout=120)

def seconds(connection, path="/echo", body=None, size=0):
    began = time.perf_counter()
    connection.request("PUT" if body else "GET", path, body, headers | {"Content-Length": size})
    reply = connection.getresponse()
    while reply.readinto(buffer):
        pass
    return time.perf_counter() - began

kept, buffer = connect(), bytearray(1 << 20)
for count, step in (
    (1, lambda: time.sleep(3) or 0),  # the guard finishes its start
    (1, lambda: seconds(kept)),
    (100, lambda: seconds(connect())),
    (200, lambda: seconds(kept)),
    (1, lambda: seconds(kept, "/download?1024")),
    (1, lambda: seconds(kept, "/upload", [bytes(1 << 20)] * 1024, 1 << 30)),
):
    print(statistics.median(step() for _ in range(count)), count, flush=True)
    input()
"""


def measure(prefix):
    """A cell for each step: its time, and the guard's CPU time and peak of memory."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*prefix, sys.executable, "-c", CLIENT], **pipes) as child:
        cells, before = [], 0
        for seconds, count in (map(float, line.split()) for line in child.stdout):
            used = sum(psutil.Process(child.pid).cpu_times()[:2])
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())[1]) >> 10
            guard = f" (CPU {(used - before) / count * 1e3:.1f} ms, {peak} MB)" if prefix else ""
            cells.append(f"{seconds * 1e3:.1f} ms{guard}")
            before = used
            child.stdin.write("\n")
    return " | ".join(cells[1:])


if __name__ == "__main__":
    wrapper = shutil.which("bwrap").rpartition("/")[0]
    with scratch_home() as workspace, service(workspace, 443, tls_context(authority := workspace / "ca")) as server:
        os.environ.update(GH_TOKEN=TOKEN, SSL_CERT_FILE=str(authority))
        guard = ["env", f"PATH={wrapper}:/usr/bin:/bin", GUARDFS, "run", "--prompt", "none", "--allow-host", "*"]
        warm_up = "printenv GH_TOKEN; curl -s https://api.github.com/echo"  # which makes the certificates
        assert TOKEN not in subprocess.check_output([*guard, "--", "sh", "-c", warm_up], text=True)
        server.seen.clear()
        print("| | A run's first reply | A new connection | A kept connection | 1 GiB down | 1 GiB up |")
        print("|---" * 6 + "|")
        ways = {"bare": [], "plain relay": [*guard, "--pass-secret", "GH_TOKEN", "--"], "swapped": [*guard, "--"]}
        for way in sys.argv[1:] or ways:
            print(f"| {way} | {measure(ways[way])} |")
        assert {each.headers["Authorization"] for each in server.seen} == {f"Bearer {TOKEN}"}
