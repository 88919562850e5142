"""What `--network ask` adds to a stream, to a connection and to the start. Run it through tests/network/enter."""

import resource
import shutil
import statistics
import subprocess
import sys
import time

from tests.bench.stage import GUARDFS, scratch_home
from tests.network.servers import serving

HOST = "files.example.org"
CLIENT = f"""
import os, socket, statistics, time, base64, urllib.parse
proxy = urllib.parse.urlsplit(os.environ.get("HTTPS_PROXY", ""))
address = (proxy.hostname, proxy.port) if proxy.port else (socket.gethostbyname("{HOST}"), 7)
login = base64.b64encode(urllib.parse.unquote(f"{{proxy.username}}:{{proxy.password}}").encode())

def connected(word):
    connection = socket.create_connection(address)
    if proxy.port:
        connection.sendall(b"CONNECT {HOST}:7 HTTP/1.1\\r\\nProxy-Authorization: Basic %s\\r\\n\\r\\n" % login)
        assert b" 200" in connection.recv(4096)
    connection.sendall(word)
    return connection

times, buffer, size = [], bytearray(1 << 20), 0
for _ in range(500):
    began = time.perf_counter()
    with connected(b"1\\n") as connection:
        assert connection.recv(1)
    times.append(time.perf_counter() - began)
began, connection = time.perf_counter(), connected(b"2\\n")
while count := connection.recv_into(buffer):
    size += count
print(f"{{size / (time.perf_counter() - began) / 1e9:.2f}} GB/s | {{statistics.median(times) * 1e3:.2f}} ms")
"""


def source(connection):
    for block in [b"x"] if connection.recv(2) == b"1\n" else [bytes(1 << 20)] * 2048:
        connection.sendall(block)


def timed(command):
    """Returns its output, the seconds that it took, and the CPU seconds of all its processes."""
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, check=True)
    return (
        done.stdout.strip(),
        time.perf_counter() - began,
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used,
    )


if __name__ == "__main__":
    wrapper = shutil.which("bwrap").rpartition("/")[0]
    with scratch_home() as workspace, serving(source, 7):
        guard = ["env", f"PATH={wrapper}:/usr/bin:/bin", GUARDFS, "run", "--prompt", "none"]
        ways = {"bare": [], "open": [*guard, "--network", "open", "--"], "ask": [*guard, "--allow-host", HOST, "--"]}
        if srt := shutil.which("srt"):
            files = '"filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}'
            network = f'"network": {{"allowedDomains": ["{HOST}", "192.0.2.10:7"], "deniedDomains": []}}'
            (workspace.parent / ".srt-settings.json").write_text(f"{{{files}, {network}}}")
            ways["sandbox-runtime"] = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all", srt, "--"]
        (workspace / "client.py").write_text(CLIENT)
        starts = [{way: timed([*prefix, "true"])[1:] for way, prefix in ways.items()} for _ in range(9)]
        print("| | A stream | A connection | CPU for both | The start | Its CPU |\n|---|---|---|---|---|---|")
        for way, prefix in ways.items():
            figures, _, cpu = timed([*prefix, sys.executable, "client.py"])
            start, start_cpu = (statistics.median(each[way][index] for each in starts) for index in (0, 1))
            print(f"| {way} | {figures} | {cpu - start_cpu:.2f} s | {start * 1e3:.0f} ms | {start_cpu * 1e3:.0f} ms |")
