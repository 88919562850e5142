"""Questions on a phone, against a real ntfy server on the loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path

import httpx2
import pytest
import trio

from guardfs.frontends.phone import settings
from guardfs.frontends.phone.ntfy import Client
from guardfs.frontends.phone.settings import Phone
from tests.e2e.harness import GUARDFS, PATIENCE, guardfs, pending, wait_for
from tests.e2e.lived_in import write

NTFY = shutil.which("ntfy") or Path(__file__).parents[1] / "tools/conda/bin/ntfy"


class Ntfy:
    def __init__(self, folder, **settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url, self._folder = f"http://{self.address}", folder
        settings = {"visitor_request_limit_burst": 10000} | settings
        self.environment = os.environ | {f"NTFY_{name.upper()}": str(value) for name, value in settings.items()}
        self.headers = {}
        self.start()

    def start(self):
        settings = ["--listen-http", self.address, "--cache-file", self._folder / "ntfy.db", "--log-level", "error"]
        self.process = subprocess.Popen([NTFY, "serve", *settings], env=self.environment)

        def is_up():
            with suppress(httpx2.HTTPError):
                return httpx2.get(f"{self.url}/v1/health").is_success

        wait_for(is_up)

    def stop(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def messages(self):
        events = map(json.loads, httpx2.get(f"{self.topic}/json?poll=1", headers=self.headers).text.splitlines())
        return [event for event in events if event["event"] == "message"]

    def question(self, number):
        return wait_for(lambda: self.messages()[number:], "a push")[0]


def press(message, label):
    button = next(action for action in message["actions"] if action["label"] == label)
    assert "headers" not in button
    httpx2.request(button["method"], button["url"], content=button["body"]).raise_for_status()


@pytest.fixture
def ntfy(scratch):
    server = Ntfy(scratch)
    with subprocess.Popen([GUARDFS, "daemon"], stderr=subprocess.DEVNULL) as daemon:
        try:
            server.installed = guardfs("install", "phone", "--server", server.url, "--delay", "0", input="").stdout
            server.topic = next(line for line in server.installed.splitlines() if line.startswith(f"{server.url}/"))
            yield server
        finally:
            daemon.terminate()
            server.stop()


def test_a_buttons_own_request_answers_and_no_other_does(ntfy, start, home):
    assert "will see" in ntfy.installed and "█" in ntfy.installed
    assert "test" in ntfy.messages()[0]["message"]
    (home / "a").write_text("private line\n")
    script = "cat ~/.local/state/guardfs/phone/*; sed -i 's/private/API_KEY=hunter2hunter2/' ~/a; echo b > ~/b"
    running = start(script)
    running.question()

    first = ntfy.question(1)
    assert f"{home}/a" in first["message"]
    assert first["priority"] == 4
    assert "hunter2" not in json.dumps(first) and "private line" not in json.dumps(first)
    press(first, "Allow")
    second = ntfy.question(2)

    press(first, "Allow")
    press(first, "Deny")
    press({"actions": [second["actions"][1] | {"body": running.question()["id"]}]}, "Allow")
    time.sleep(1)
    assert len(pending()) == 1

    press(second, "Deny")
    assert running.finish().stdout == ""
    assert ("hunter2" in (home / "a").read_text(), (home / "b").exists()) == (True, False)
    assert guardfs("log").stdout.count(" phone") == 2


def test_a_question_that_is_cut_can_only_be_denied(ntfy, start, home):
    running = start(f"echo a > ~/a; : {'word ' * 250}")

    message = ntfy.question(1)

    assert [button["label"] for button in message["actions"]] == ["Deny"]
    assert message["message"].startswith("This is too long")
    press(message, "Deny")
    running.process.wait(PATIENCE)
    assert not (home / "a").exists()


def test_on_a_server_with_logins_no_message_holds_the_token(scratch, start):
    server = Ntfy(scratch, auth_file=scratch / "users.db", auth_default_access="deny-all")

    def manage(*arguments):
        environment = server.environment | {"NTFY_PASSWORD": "made-up"}
        done = subprocess.run([NTFY, *arguments], env=environment, capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    with subprocess.Popen([GUARDFS, "daemon"], stderr=subprocess.DEVNULL) as daemon:
        try:
            manage("user", "add", "--role=admin", "me")
            token = re.search(r"tk_\w+", manage("token", "add", "me"))[0]
            install = ("install", "phone", "--server", server.url, "--delay", "0")
            refused = guardfs(*install, input="", env=os.environ | {"NTFY_TOKEN": token})
            assert refused.returncode == 1
            manage(*re.search(r"`ntfy (access .*?)`", refused.stderr)[1].split())
            server.topic = re.search(rf"(?m)^{server.url}/.*", guardfs(*install, input="").stdout)[0]
            server.headers = {"Authorization": f"Bearer {token}"}

            running = start("echo a > ~/a")
            message = server.question(2)

            assert token not in json.dumps(message)
            press(message, "Allow")
            assert running.process.wait(PATIENCE) == 0
        finally:
            daemon.terminate()
            server.stop()


async def test_after_a_real_refusal_nothing_is_sent_for_a_while(scratch):
    server = Ntfy(scratch, visitor_request_limit_burst=1, visitor_request_limit_replenish="1h")
    warnings = []
    client = Client(Phone(server.url, "questions", "answers"), warnings.append)
    try:
        await client.publish({"topic": "questions"})
        with trio.move_on_after(2):
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(client.publish, {"topic": "questions"})
    finally:
        server.stop()

    assert len(warnings) == 1 and "limits requests" in warnings[0]


@pytest.mark.parametrize(("header", "seconds"), [("120", 120), ("date", 120), ("soon", 30), ("9" * 30, 86_400)])
async def test_sending_and_listening_wait_as_long_as_the_server_asks(autojump_clock, monkeypatch, header, seconds):
    times = {"POST": [], "GET": []}

    async def refuse_at_first(client, request, **_):
        times[request.method].append(trio.current_time())
        if len(times[request.method]) > 1:
            await trio.sleep_forever()
        value = formatdate(time.time() + 120, usegmt=True) if header == "date" else header
        return httpx2.Response(429, headers={"Retry-After": value}, request=request)

    monkeypatch.setattr(httpx2.AsyncClient, "send", refuse_at_first)
    client = Client(Phone("http://127.0.0.1", "questions", "answers"), print)
    with trio.move_on_after(100_000):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.listen, print)
            nursery.start_soon(client.publish, {})
            nursery.start_soon(client.publish, {})

    assert times == {method: [0, pytest.approx(seconds, abs=2)] for method in times}


def test_settings_of_version_1_open_and_a_password_in_their_address_stays_out_of_buttons():
    stored = {"server": "https://me:made-up@ntfy.example", "questions": "q", "answers": "a", "token": "t", "delay": 3}
    write(Path(settings.folder()), {"settings.json": json.dumps({"version": 1, **stored})})

    assert settings.load()._asdict() == stored
    assert settings.load().answer_url == "https://ntfy.example/a"


def test_an_outage_loses_no_question_and_approves_none(ntfy, start, home):
    ntfy.stop()
    running = start("echo a > ~/a")
    running.question()
    time.sleep(1.5)
    assert len(pending()) == 1

    ntfy.start()
    message = ntfy.question(1)
    ntfy.stop()
    ntfy.start()
    press(message, "Allow")

    assert running.finish().returncode == 0


def test_a_server_that_cannot_be_reached_is_named_and_nothing_is_saved(home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = guardfs("install", "phone", "--server", f"http://127.0.0.1:{closed.getsockname()[1]}", input="")

    assert (result.returncode, "Cannot send the test" in result.stderr) == (1, True)
    assert not list(home.rglob("settings.json"))
