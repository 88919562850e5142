"""What secrets add to the start, a reply, a stream and the guard's memory. Run it through tests/network/enter."""

import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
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
START = "import sys; from guardfs.cli.main import main; sys.exit(main())"
# No option starts a relay without secrets, so this leaves out the trust, the screening and the hiding in files.
WITHOUT_SECRETS = """
import sys
for name, functions in (
    ("trust", {"mount_trust": lambda *_: None}),
    ("secret_variables", {"hide_secrets": lambda job, vault, *_: setattr(vault, "is_active", False)}),
):
    module = sys.modules[f"guardfs.runtime.run.{name}"] = type(sys)(name)
    vars(module).update(functions)
"""


def start_cost(environment, rounds=15):
    """The median of what secrets add to `guardfs run -- true`, in time and in CPU time."""

    def cost(script):
        def clocks():
            return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        before = clocks()
        subprocess.run([sys.executable, "-c", script, "run", "--prompt", "none", "true"], env=environment, check=True)
        return [after - began for began, after in zip(before, clocks(), strict=True)]

    turns = [zip(cost(START), cost(WITHOUT_SECRETS + START), strict=True) for _ in range(rounds)]
    added = zip(*([own - base for own, base in turn] for turn in turns), strict=True)
    return "{:.1f} ms (CPU {:.1f} ms)".format(*(statistics.median(each) * 1e3 for each in added))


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
        if sys.argv[1:] in ([], ["start"]):
            environment = os.environ | {"PATH": f"{wrapper}:/usr/bin:/bin"}
            print(f"A token in the environment adds {start_cost(environment)} to the start.")
            (workspace / ".env").write_text(f"GH_TOKEN={TOKEN}\n")
            print(f"With one in .env too, secrets add {start_cost(environment)}.\n")
            (workspace / ".env").unlink()
        if sys.argv[1:] == ["start"]:
            sys.exit()
        print("| | A run's first reply | A new connection | A kept connection | 1 GiB down | 1 GiB up |")
        print("|---" * 6 + "|")
        ways = {"bare": [], "plain relay": [*guard, "--pass-secret", "GH_TOKEN", "--"], "swapped": [*guard, "--"]}
        for way in sys.argv[1:] or ways:
            print(f"| {way} | {measure(ways[way])} |")
        assert {each.headers["Authorization"] for each in server.seen} == {f"Bearer {TOKEN}"}
