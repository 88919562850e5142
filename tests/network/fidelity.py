"""Under `--network ask`, an allowed host behaves as it does with no guard. `test_network.py` runs these."""

import json
import queue
import resource
import socket
import threading
import time

from tests.e2e.conftest import policy_cache, run, start  # noqa: F401
from tests.e2e.harness import wait_for
from tests.e2e.lived_in import write
from tests.network.scenarios import ASK, URL, hosts, python, site  # noqa: F401
from tests.network.servers import echo, proxy, resolver, serving, socks, tls_context

# ruff: noqa: F811
ALLOWED = ("--allow-host", "*.example.org")
LAN_ADDRESS = "203.0.113.5"


def says(word):
    return lambda connection: connection.sendall(word)


def hears(host, port=7):
    return python(f"print(socket.create_connection(({host!r}, {port})).recv(9).decode())")


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def test_all_that_was_sent_arrives_after_the_sender_has_exited(run):
    sizes = queue.Queue()

    def slow(connection):
        size = 0
        while chunk := connection.recv(1 << 17):
            size += len(chunk)
            time.sleep(0.02)
        sizes.put(size)

    with serving(slow, 7):
        result = run(python("socket.create_connection(('files.example.org', 7)).sendall(bytes(20 << 20))"), *ALLOWED)
        assert (sizes.get(timeout=30), result.stderr) == (20 << 20, "")


def test_a_closed_port_refuses_and_a_silent_host_keeps_only_its_own_caller_waiting(run):
    client = """silent = socket.socket(); silent.setblocking(False); silent.connect_ex(("silent.example.org", 7))
for place in (("files.example.org", 9), ("files.example.org", 443), ("six.example.org", 9), ("other.example.net", 9)):
    try:
        socket.create_connection(place, timeout=20)
    except ConnectionRefusedError:
        print("refused")
print(os.strerror(silent.connect_ex(("silent.example.org", 7))))"""

    result = run(python(client), *ALLOWED, answer="approve")

    assert result.stdout.splitlines() == [*["refused"] * 4, "Operation already in progress"], result.stderr


def test_a_connection_is_freed_when_its_client_closes_though_the_server_does_not(run, home):
    client = """for number in range(600):
    with socket.create_connection(("files.example.org", 7)) as connection:
        connection.recv(1)
    time.sleep(0.003)
print(open(os.path.expanduser("~/a")).read())"""
    write(home, {"a": "read"})
    ended = threading.Event()
    with serving(lambda connection: (connection.sendall(b"x"), ended.wait(100)), 7):
        result = run(python(client), *ALLOWED, preexec_fn=few_descriptors)
        ended.set()

    assert result.stdout == "read\n", result.stderr


def test_the_relay_leaves_descriptors_for_the_overlay(run, home):
    client = """held = []
try:
    while True:
        held.append(socket.create_connection(("192.0.2.10", 7)))
except OSError as error:
    print(len(held), error.errno)
files = [open(os.path.expanduser(f"~/many/{number}")) for number in range(100)]
print({file.read() for file in files})
held[0].sendall(data := os.urandom(1 << 20)); held[0].shutdown(socket.SHUT_WR)
print(held[0].makefile("rb").read() == data)"""
    write(home, {f"many/{number}": "read" for number in range(100)})
    with serving(echo, 7):
        result = run(python(client), "--allow-host", "192.0.2.10", preexec_fn=few_descriptors)

    assert result.stdout.splitlines() == ["256 24", "{'read'}", "True"], result.stderr
    assert "too many connections" in result.stderr


def test_a_dead_ipv6_address_is_raced_by_the_next_one(run):
    """The dead address would hold a connection for two minutes, which is past the run's time limit."""
    assert socket.getaddrinfo("both.example.org", 7)[0][4][0] == "2001:db8:dead::2"
    with serving(says(b"four"), 7):
        assert run(hears("both.example.org"), *ALLOWED).stdout == "four\n"


def test_other_records_are_looked_up_for_an_allowed_name_only(run):
    records = {
        ("_mongodb._tcp.db.example.org", "SRV"): "0 0 27017 files.example.org.",
        ("db.example.org", "TXT"): '"replicaSet=a"',
        ("db.example.org", "CNAME"): "files.example.org.",
        ("other.example.net", "TXT"): '"hidden"',
    }
    client = """const dns = require("dns").promises
Promise.all([
    dns.resolveSrv("_mongodb._tcp.db.example.org").then(found => found[0].port),
    dns.resolveTxt("db.example.org"),
    dns.resolveCname("db.example.org"),
    dns.resolveTxt("other.example.net").catch(() => null),
    dns.resolveTxt("secret.db.example.org").catch(() => null),
]).then(all => console.log(JSON.stringify(all)))"""
    with resolver(records) as asked:
        result = run(["node", "-e", client], "--allow-host", "db.example.org")

    assert json.loads(result.stdout) == [27017, [["replicaSet=a"]], ["files.example.org"], None, None]
    assert set(asked) == {"_mongodb._tcp.db.example.org", "db.example.org"}
    assert "`--allow-host other.example.net`" in result.stderr
    assert "`--allow-host db.example.org`" not in result.stderr


def test_a_program_that_refuses_private_addresses_gets_to_its_question(run):
    client = """import ipaddress
found = [each[4][0] for each in socket.getaddrinfo("files.example.org", 7, type=socket.SOCK_STREAM)]
assert len(found) == 2 and all(ipaddress.ip_address(each).is_global for each in found), found
print(socket.create_connection((found[0], 7)).recv(9).decode())"""
    with serving(says(b"hello"), 7):
        result = run(python(client), *ASK, answer="approve")

    assert (result.stdout, hosts(result)) == ("hello\n", ["files.example.org:7"]), result.stderr


def test_an_address_from_clashs_range_leads_to_its_own_server(run):
    client = """addresses = [socket.gethostbyname(name) for name in ("other.example.net", "clash.example.org")]
for address in addresses:
    print(socket.create_connection((address, 7)).recv(9).decode())"""
    with serving(says(b"other"), 7), serving(says(b"clash"), 7, "198.18.0.1"):
        result = run(python(client), *ALLOWED, answer="approve")

    assert (result.stdout.split(), hosts(result)) == (["other", "clash"], ["other.example.net:7"]), result.stderr


def test_behind_a_socks_proxy_the_real_destination_is_judged(run, site, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://user:made-up@proxy.example.com")
    each_kind = "for kind in socks5 socks5h socks4 socks4a; do ALL_PROXY=${ALL_PROXY/socks5/$kind} curl -sS %s; done"
    with serving(socks, 1080):
        refused = run(each_kind % URL, *ASK, answer="deny")
        assert (set(hosts(refused)), site.connections) == ({"files.example.org:443"}, 0)
        result = run(each_kind % URL, *ASK, answer="approve")

    assert (result.stdout, set(hosts(result))) == ("hello" * 4, {"files.example.org:443"}), result.stderr


def test_behind_an_https_proxy_the_real_destination_is_judged(run, site, home, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "https://proxy.example.com:8443")
    with serving(proxy, 8443, tls=tls_context(home / "company")) as server:
        assert hosts(run(["curl", "-s", URL], *ASK, answer="deny")) == ["files.example.org:443"]
        assert server.connections == 0
        assert "TLS to the proxy failed" in run(["curl", "-s", URL], *ALLOWED).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(home / "company"))
        result = run(["curl", "-sS", URL], *ASK, answer="approve")

    assert (result.stdout, hosts(result)) == ("hello", ["files.example.org:443"]), result.stderr


def test_any_other_proxy_hides_no_destination_and_is_not_reached_unasked(run, site):
    curl = ["curl", "-s", "--proxy", "proxy.example.com:3128", URL]
    with serving(proxy, 3128) as server:
        assert hosts(run(curl, *ASK, answer="deny")) == ["files.example.org:443"]
        assert hosts(run(curl, *ALLOWED, answer="deny")) == ["proxy.example.com:3128"]
        assert server.connections == 0
        result = run(curl, "--allow-host", "proxy.example.com", answer="approve")

    assert (result.stdout, hosts(result)) == ("hello", ["files.example.org:443"]), result.stderr


def test_a_connection_that_is_given_up_before_its_first_byte_asks_nothing(run):
    # A client that races IPv4 against IPv6 does that with the loser.
    client = """loser = socket.create_connection(("proxy.example.com", 3128)); loser.shutdown(socket.SHUT_WR)
try: loser.recv(1)
except ConnectionError: pass"""
    with serving(proxy, 3128) as server:
        result = run(python(client), *ASK, answer="deny")

    assert (result.returncode, hosts(result), server.connections) == (0, [], 0), result.stderr


def test_this_machines_lan_address_counts_as_localhost(run):
    with serving(says(b"own"), 7, LAN_ADDRESS) as server:
        assert f"leads to {LAN_ADDRESS}" in run(hears("laptop.example.org"), *ALLOWED).stderr
        assert hosts(run(hears(LAN_ADDRESS), *ASK, answer="deny")) == ["localhost:7"]
        assert server.connections == 0
        for rule in ("localhost:7", LAN_ADDRESS):
            assert run(hears("laptop.example.org"), *ALLOWED, "--allow-host", rule).stdout == "own\n"


def test_the_second_of_two_dev_servers_sees_the_port_taken(start, workspace):
    server = """def step(name):
    open(name, "w").close()
    while not os.path.exists(f"{name}.go"):
        time.sleep(0.05)
early = socket.socket(); early.bind(("127.0.0.1", 8000))
step("bound")
for attempt in (early.listen, lambda: (early.close(), socket.socket().bind(("", 8000)))):
    try:
        attempt()
    except OSError as error:
        print(error.strerror)
socket.create_server(("", 8001))"""
    second = start(python(server), *ASK)
    wait_for((workspace / "bound").exists)
    start(python("server = socket.create_server(('', 8000)); open('up', 'w'); time.sleep(100)"), *ASK)
    wait_for((workspace / "up").exists)
    (workspace / "bound.go").touch()

    result = second.finish()

    assert (result.returncode, result.stdout) == (0, "Address already in use\n" * 2), result.stderr
