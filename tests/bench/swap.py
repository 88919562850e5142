"""What swapping tokens adds to a reply, to a stream and to the guard's memory. Run it through tests/network/enter."""

import os
import shutil
import subprocess
import sys
import time

import psutil

from tests.bench.stage import GUARDFS, scratch_home
from tests.network.servers import tls_context
from tests.network.service import service

CLIENT = """
import http.client, os, ssl, statistics, time
context, headers = ssl.create_default_context(), {"Authorization": "Bearer " + os.environ["GH_TOKEN"]}

def connect():
    return http.client.HTTPSConnection("api.github.com", context=context, blocksize=1 << 20)

def seconds(connection, path, body=None, size=0):
    began = time.perf_counter()
    connection.request("PUT" if body else "GET", path, body, headers | {"Content-Length": size})
    reply, buffer = connection.getresponse(), bytearray(1 << 20)
    while reply.readinto(buffer):
        pass
    return time.perf_counter() - began

first = seconds(kept := connect(), "/echo")
times = [first, *(statistics.median(seconds(kept or connect(), "/echo") for _ in range(200)) for kept in (None, kept))]
rates = [seconds(kept, "/download?1024"), seconds(kept, "/upload", [bytes(1 << 20)] * 1024, 1 << 30)]
print(*(f"{each * 1e3:.1f} ms" for each in times), *(f"{(1 << 30) / each / 1e6:.0f} MB/s" for each in rates), sep=" | ")
"""


def measure(prefix):
    """The client's figures, the CPU seconds of the first process, and its peak of memory in MB."""
    with subprocess.Popen([*prefix, sys.executable, "-c", CLIENT], stdout=subprocess.PIPE, text=True) as child:
        process, deadline = psutil.Process(child.pid), time.monotonic() + 300
        cpu = peak = 0
        while child.poll() is None:
            cpu, peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
            if time.monotonic() > deadline:
                child.terminate()
            time.sleep(0.05)
        return child.stdout.read().strip(), cpu, peak >> 20


if __name__ == "__main__":
    wrapper = shutil.which("bwrap").rpartition("/")[0]
    with scratch_home() as workspace, service(workspace, 443, tls_context(authority := workspace.parent / "authority")):
        os.environ.update(GH_TOKEN="ghp_MadeUp0123456789abcdefghijABCDEFGHIJ", SSL_CERT_FILE=str(authority))
        guard = ["env", f"PATH={wrapper}:/usr/bin:/bin", GUARDFS, "run", "--prompt", "none", "--allow-host", "*"]
        subprocess.run([*guard, "--", "curl", "-so", "/dev/null", "https://api.github.com/echo"], check=True)
        print("| | First reply | New connection | Kept connection | 1 GB down | 1 GB up | Guard's CPU | Its memory |")
        print("|---" * 8 + "|")
        print(f"| bare | {measure([])[0]} | | |")
        for way, options in {"plain relay": ["--pass-secret", "GH_TOKEN"], "swapped": []}.items():
            figures, cpu, peak = measure([*guard, *options, "--"])
            print(f"| {way} | {figures} | {cpu:.1f} s | {peak} MB |")
