"""How soon the page shows a question, a long run, a large draft and its diffs, and what it costs while idle.

With a folder as its argument, it saves pictures of the page there instead. docs/web.png is `draft-light.png`.
"""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing

import psutil
from playwright.sync_api import sync_playwright

from guardfs.base import client
from guardfs.log.store import Log
from tests.bench.stage import GUARDFS, scratch_home

PASSED = {"event": "passed", "operation": "write", "command": "agent", "risk_type": "", "approver": "grant"}
CART = "def total(items):\n    return sum(item.price for item in items)\n"
AGENT = """#!/bin/sh
sed -i 's/item.price/item.price * item.count/' src/cart.py
printf 'def test_counts():\\n    assert total([Item(price=3, count=2)]) == 6\\n' > src/test_cart.py
git add -A; git commit -qm 'Count each item in the total'
mkdir build; for n in $(seq 1200); do : > build/$n.o; done
echo 'export CART_ENV=dev' >> ~/.bashrc
curl -s paste.example.invalid || true
"""


def guarded(script, *options):
    return subprocess.Popen([GUARDFS, "run", *options, "--", "bash", "-c", script], stdin=subprocess.DEVNULL)


def open_run(page, command):
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name=command).first.click()
    page.locator(".sheet").first.wait_for()


def pictures(page, workspace, folder):
    def shoot(name):
        for scheme, width, height in (("light", 1000, 820), ("dark", 360, 1100)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": height})
            page.wait_for_timeout(500)
            page.screenshot(path=f"{folder}/{name}-{scheme}.png")

    home = workspace.parent
    files = {".bashrc": "export EDITOR=vim\n", "proj/src/cart.py": CART, "bin/agent": AGENT, "notes.txt": "old\n"}
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)
    (home / "bin/agent").chmod(0o755)
    subprocess.run("git init -qb main; git add .; git commit -qm start", shell=True, check=True)
    night = [GUARDFS, "run", "--draft", "--unattended", "--", "agent", "-p", "Fix the cart total"]
    subprocess.run(night, env=os.environ | {"PATH": f"{home}/bin:/usr/bin:/bin"}, stdin=subprocess.DEVNULL, check=True)
    open_run(page, "agent")
    shoot("draft")
    page.get_by_role("button", name="Accept what").click()
    page.get_by_role("button", name="Accept these").wait_for()
    shoot("preview")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("link", name="Questions").click()
    task = guarded("echo '# Notes' > NOTES.md; rm src/cart.py; echo new > n; mv n ~/notes.txt; true")
    page.get_by_text("more answers").click()
    shoot("questions")
    page.get_by_role("button", name="中文").click()
    page.get_by_role("link", name="授权").wait_for()
    shoot("questions-zh")
    page.locator(".question .primary").click()
    task.wait()
    page.get_by_role("link", name="运行").click()
    shoot("runs-zh")
    page.get_by_role("link", name="NOTES").click()
    page.get_by_text("时间线").click()
    shoot("run-zh")


def large_draft(page, workspace):
    def lock_file(version):
        packages = {
            f"node_modules/p{number}": {
                "version": f"1.{number % 7}.{version * (number % 3 == 0)}",
                "integrity": "sha512-" + hashlib.sha512(b"%d %d" % (number, version * (number % 3 == 0))).hexdigest(),
                "dev": True,
                "license": "MIT",
                "engines": {"node": ">=18"},
            }
            for number in range(5600)
        }
        return json.dumps(packages, indent=2)

    (workspace / "package-lock.json").write_text(lock_file(0))
    (workspace.parent / "next.json").write_text(lock_file(1))
    (workspace / "table.csv").write_text("".join(f"{number * number % 97}\n" for number in range(50_000)))
    script = (
        "cp ~/next.json package-lock.json; sed -i 7~500s/$/,x/ table.csv; mkdir gen; cd gen; seq 5000 | xargs touch"
    )
    guarded(script, "--draft").wait()

    def timed(what, action, then):
        began = time.time()
        action()
        then.first.wait_for()
        print(f"{what} in {(time.time() - began) * 1e3:.0f} ms")

    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="next.json").wait_for()
    timed("A draft of 5,000 files opens", page.get_by_role("link", name="next.json").click, page.locator(".sheet"))
    for name in ("package-lock.json", "table.csv"):
        row = page.locator(".row", has_text=name)
        timed(f"The diff of {name}, of 50,000 lines, shows", row.locator("summary").click, row.locator(".diff"))


def figures(page, server):
    delays, asking = [], guarded("for n in $(seq 15); do sleep .3; echo > ~/f$n; done")
    for number in range(1, 16):
        page.wait_for_function(f"() => document.body.textContent.includes('/f{number}.')", polling=2)
        shown = time.time()
        (question,) = client.request_all({"type": "pending"})[0]["questions"]
        delays.append(shown - question["asked_at"])
        subprocess.run([GUARDFS, "approve", question["id"]], check=True)
    asking.wait()
    print(f"A question shows after {statistics.median(delays) * 1e3:.0f} ms")
    with closing(Log()) as log:
        log.append("long", "session", {"event": "started", "command": "agent", "workspaces": []})
        for number in range(10_000):
            log.append("long", "file", PASSED, f"/a/{number}", None, "allow")
    began = time.time()
    page.evaluate("location.hash = 'run?session=long'")
    page.get_by_text("Timeline and checkpoints").click()
    page.locator(".timeline").get_by_text("/a/9999").wait_for()
    print(f"A run of 10,000 rows opens in {(time.time() - began) * 1e3:.0f} ms")
    time.sleep(2)
    before = sum(psutil.Process(server.pid).cpu_times()[:2])
    time.sleep(10)
    print(f"The idle server takes {(sum(psutil.Process(server.pid).cpu_times()[:2]) - before) * 10:.2f}% of a core")


if __name__ == "__main__":
    with scratch_home() as workspace, sync_playwright() as playwright:
        server = subprocess.Popen([GUARDFS, "web", "--no-open"], stdout=subprocess.PIPE, text=True)
        try:
            offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline]).new_page()
            page.goto(server.stdout.readline())
            page.get_by_role("heading").wait_for()
            if sys.argv[1:]:
                pictures(page, workspace, sys.argv[1])
            else:
                figures(page, server)
                large_draft(page, workspace)
        finally:
            server.kill()
