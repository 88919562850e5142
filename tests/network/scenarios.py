"""Real clients under `--network ask`. These need the namespace that `enter` makes: `test_network.py` runs them."""

import json
import signal
import socket
import subprocess
import sys
import time

import pytest

from tests.e2e.conftest import policy_cache, run, start  # noqa: F401
from tests.e2e.harness import answer, guardfs, pending, wait_for
from tests.e2e.lived_in import make_npm_package, make_repository, make_wheel, on_host, write
from tests.e2e.ssh_server import ssh_server
from tests.network.servers import ADDRESS, echo, files_in, postgres, proxy, serving, tls_context

# ruff: noqa: F811
ASK = ("--network", "ask")
URL = "https://files.example.org/a"


def python(code):
    return [sys.executable, "-c", f"import os, socket, ssl, time\n{code}"]


def hosts(result):
    return [f"{question['host']}:{question['port']}" for question in result.questions]


@pytest.fixture
def site(home, workspace, monkeypatch):
    """The same files over HTTPS and HTTP."""
    write(home, {"www/a": "hello"})
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"):
        monkeypatch.setenv(name, str(home / "authority"))
    files = files_in(home / "www")
    with serving(files, 443, tls=tls_context(home / "authority")) as secure, serving(files, 80) as secure.plain:
        yield secure


def test_each_client_pauses_names_its_host_and_resumes(start, run, site):
    for program, command in {
        "curl": ["curl", "-sS", URL],
        "node": ["node", "-e", f"fetch('{URL}').then(r => r.text()).then(t => process.stdout.write(t))"],
        "python": python(f"import urllib.request as u; print(u.urlopen('{URL}').read().decode(), end='')"),
    }.items():
        before = site.connections
        refused = run(command, *ASK, answer="deny", fields={"reason": "not there"})
        assert (refused.returncode != 0, site.connections) == (True, before)
        assert "refused connect files.example.org:443: not there" in refused.stderr

        running = start(command, *ASK)
        question = running.question()
        assert question["approval_message"] == f"{program} wants to connect to files.example.org:443."
        assert (question["operation"], question["risk_type"]) == ("connect", "network_access")
        assert site.connections == before
        answer(question, "approve")
        assert running.finish().stdout == "hello"

    rows = [json.loads(row) for row in guardfs("log", "--json", "--kind", "network").stdout.splitlines()]
    assert [row["received"] > 1000 for row in rows if row["event"] == "connected"] == [True] * 3
    assert "curl" in guardfs("log").stdout


def test_git_over_https_and_ssh_and_psql(run, site, home, workspace):
    make_repository(home, workspace)
    on_host("git clone -q --bare . ~/www/r.git && git -C ~/www/r.git update-server-info", workspace)
    ssh = "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    script = f"""git clone -q https://git.example.org/r.git one && cat one/README
        GIT_SSH_COMMAND='{ssh}' git clone -q git.example.org:{home}/www/r.git two && cat two/README
        psql -h other.example.net -U a -c 'select 1'"""

    with socket.create_server((ADDRESS, 22)) as listener, ssh_server(listener), serving(postgres, 5432):
        result = run(script, *ASK, answer="approve")

    assert result.stdout == "first\nfirst\nPONG\n", result.stderr
    assert hosts(result) == ["git.example.org:443", "git.example.org:22", "other.example.net:5432"]


def test_an_approved_install_reaches_the_users_registry_and_no_other(run, site, home, workspace, monkeypatch):
    (home / "www/simple/greet").mkdir(parents=True)
    make_wheel(home / "www/simple/greet")
    make_npm_package(home / "www")
    version = {"name": "greet", "version": "1.0.0", "dist": {"tarball": "https://files.example.org/greet.tgz"}}
    write(home, {"www/greet": json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})})
    write(workspace, {"package.json": "{}"})
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(home / "authority"))
    monkeypatch.setenv("npm_config_cafile", str(home / "authority"))
    monkeypatch.setenv("npm_config_registry", "https://files.example.org/")
    monkeypatch.setenv("PIP_INDEX_URL", "https://files.example.org/simple")
    pip = f"{sys.executable} -m pip --disable-pip-version-check install -q --no-cache-dir greet --target"
    npm = "npm install --no-audit --fetch-retries 0 greet"
    script = f"{npm} && {pip} a && {pip} b -i https://other.example.net/simple && curl -s {URL}"

    result = run(script, *ASK, answer="approve")

    assert result.stdout.endswith("hello"), result.stderr
    asked = [question.get("host", "install") for question in result.questions]
    assert asked == ["install", "install", "install", "other.example.net", "files.example.org"]


def test_parallel_connections_are_one_question_and_a_domain_is_never_a_public_suffix(start, site):
    script = f"for n in 1 2 3 4 5; do curl -s {URL}?$n & done; wait; curl -s git.example.org/a; curl -s me.github.io/a"
    running = start(script, *ASK)
    question = running.question()
    wait_for(lambda: pending()[0]["waiting"] == 5)
    assert question["wider"] == ["*.example.org"]
    answer(question, "approve", scope="session", similar=True)

    result = running.finish("approve")

    assert (result.stdout, hosts(result)[1:]) == ("hello" * 7, ["me.github.io:80"])
    assert result.questions[1]["wider"] == ["*.me.github.io"]


def test_a_late_yes_covers_the_retry(start, site, workspace):
    running = start(f"curl -s -m 1 {URL}; touch gave-up; until [ -e go ]; do sleep .05; done; curl -s {URL}", *ASK)
    question = running.question()
    wait_for((workspace / "gave-up").exists)
    answer(question, "approve")
    time.sleep(2.5)  # longer than a used approval lasts
    (workspace / "go").touch()

    assert running.finish().stdout == "hello"


def test_ipv6_and_half_closed_long_streams(run):
    client = """for host in ("six.example.org", "2001:db8::10", "::ffff:192.0.2.10"):
    data, connection = os.urandom(20 << 20), socket.create_connection((host, 7))
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
    print(connection.makefile("rb").read() == data)"""
    with serving(echo, 7), serving(echo, 7, "2001:db8::10"):
        result = run(python(client), *ASK, answer="approve")

    assert result.stdout == "True\n" * 3, result.stderr
    assert hosts(result) == ["six.example.org:7", "2001:db8::10:7", "192.0.2.10:7"]


def test_no_query_or_datagram_leaves_and_no_other_call_connects(run):
    client = r"""print(socket.gethostbyname("secret.unknown.example.org")[:7])
def attempt(kind, action, protocol=0):
    try:
        action(made := socket.socket(socket.AF_INET, kind, protocol))
        made.settimeout(5)
        print(made.recv(1))
    except OSError as error:
        print("timeout" if isinstance(error, TimeoutError) else "refused")
for address in (("192.0.2.53", 53), ("192.0.2.10", 443)):
    attempt(socket.SOCK_DGRAM, lambda made: (made.connect(address), made.send(b"x")))
attempt(socket.SOCK_STREAM, lambda made: made.sendto(b"x", socket.MSG_FASTOPEN, ("192.0.2.10", 7)))
attempt(socket.SOCK_STREAM, lambda made: made.connect(("192.0.2.10", 7)), 262)
dns = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(2000):
    dns.sendto(os.urandom(40), ("127.0.0.53", 53))
time.sleep(1)
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.sendto(b"ab\1\0\0\1\0\0\0\0\0\0\x0aevil\0files\7example\3org\0\0\1\0\1", ("127.0.0.53", 53))
print(dns.recv(512)[3] & 15)"""
    uring = "fio --name=a --ioengine=io_uring --size=4k --filename=a >/dev/null"
    with socket.socket(type=socket.SOCK_DGRAM) as resolver, serving(echo, 7) as server:
        resolver.bind(("192.0.2.53", 53))
        result = run(python(client), *ASK, "--allow-host", "*.files.example.org", answer="deny")
        assert run(uring, *ASK).returncode != 0  # it would go round the listener
        assert run(uring, *ASK, "--no-exec-gate").returncode == 0
        with pytest.raises(BlockingIOError):
            resolver.recv(1, socket.MSG_DONTWAIT)

    assert result.stdout.split() == ["29.173.", *["refused"] * 4, "3"], result.stderr
    assert server.connections == 0


def test_a_name_leads_to_loopback_only_where_a_rule_says_so(run, home):
    write(home, {"www/a": "hello"})
    command, allowed = ["curl", "-s", "rebound.example.org:8000/a"], ("--allow-host", "*.example.org")
    with serving(files_in(home / "www"), 8000, "127.0.0.1") as server:
        assert "leads to 127.0.0.1" in run(command, *ASK, *allowed).stderr
        assert server.connections == 0
        assert run(command, *ASK, *allowed, "--allow-host", "localhost:8000").stdout == "hello"


def test_another_sites_name_in_sni_or_host_is_judged_as_that_site(run, site):
    script = """curl -s https://other.example.net/a --connect-to ::files.example.org:
        curl -s -H 'Host: other.example.net' files.example.org/a
        curl -s files.example.org/a --next -s -H 'Host: me.github.io' files.example.org/a
        printf 'GET /a HTTP/1.1\\r\\nHost: files.example.org\\r\\nHost: b\\r\\n\\r\\n' >/dev/tcp/files.example.org/80
        sleep 1"""

    result = run(script, *ASK, "--allow-host", "files.example.org", answer="deny")

    assert hosts(result) == ["other.example.net:443", "other.example.net:80", "me.github.io:80"]
    assert (result.stdout, site.seen, site.plain.seen) == ("hello", [], ["files.example.org/a"])
    assert "malformed" in result.stderr


def test_behind_a_company_proxy_the_real_destination_is_judged(run, site, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example.com:3128")
    with serving(proxy, 3128) as server:
        assert hosts(run(["curl", "-s", URL], *ASK, answer="deny")) == ["files.example.org:443"]
        assert server.connections == 0
        result = run(["curl", "-s", URL], *ASK, answer="approve")

    assert (result.stdout, hosts(result), server.connections) == ("hello", ["files.example.org:443"], 1)


def test_servers_inside_are_reached_from_inside_and_from_the_hosts_loopback(start, workspace):
    serve = f"{sys.executable} -m http.server"
    script = f"""{serve} 8001 & {serve} 8002 & echo hi > a
        until curl -s localhost:8001/a && curl -s 127.0.0.1:8002/a; do sleep .1; done >/dev/null
        touch ready; until [ -e stop ]; do sleep .05; done; kill %1; until [ -e go ]; do sleep .05; done"""

    def fetched(host):
        return subprocess.run(["curl", "-s", f"{host}:8001/a"], capture_output=True, timeout=10).stdout

    running = start(script, *ASK)
    wait_for((workspace / "ready").exists)
    assert [fetched(host) for host in ("127.0.0.1", "[::1]", ADDRESS)] == [b"hi\n", b"hi\n", b""]
    (workspace / "stop").touch()
    wait_for(lambda: "8001" not in subprocess.check_output(["ss", "-ltn"], text=True), "the port to be freed")
    (workspace / "go").touch()
    assert running.finish().returncode == 0


def test_a_thousand_connections_and_a_stalled_client_harm_nothing(run, home):
    client = """import resource; resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(7)[1]] * 2)
stalled = socket.create_connection(("files.example.org", 7)); stalled.send(b"\\x16\\x03")
many = [socket.create_connection(("files.example.org", 7)) for _ in range(1000)]
print(open(os.path.expanduser("~/a")).read())
for number, each in enumerate(many):
    each.sendall(b"%d\\n" % number); each.shutdown(socket.SHUT_WR)
print(all(each.recv(9) == b"%d\\n" % number for number, each in enumerate(many)))"""
    write(home, {"a": "read"})
    with serving(echo, 7):
        result = run(python(client), "--allow-host", "files.example.org:7")

    assert result.stdout.split() == ["read", "True"], result.stderr


def test_none_connects_to_nothing_and_a_dead_guard_neither(start, run, site, workspace):
    assert "network was off" in run(["curl", "-s", f"{ADDRESS}/a"], "--network", "none").stderr
    assert site.plain.connections == 0

    running = start(f"while :; do curl -s {ADDRESS}/a >> got; done", "--allow-host", ADDRESS, "--no-exec-gate")
    wait_for(lambda: site.plain.connections)
    running.process.send_signal(signal.SIGKILL)
    running.process.wait()
    time.sleep(0.2)
    seen = site.plain.connections
    time.sleep(0.5)
    assert site.plain.connections == seen
