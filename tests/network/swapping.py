"""Real clients that hold stand-ins, against a service that knows the real tokens. `test_network.py` runs these."""

import base64
import json
import os
import shutil
import socket
import sys

import pytest

from tests.agents.mock_model import MockModel
from tests.agents.real_agents import installed, node, save
from tests.agents.stock_agents import AGENTS
from tests.e2e.conftest import policy_cache, run, start  # noqa: F401
from tests.e2e.lived_in import make_npm_package, make_repository, make_wheel, on_host, write
from tests.network.servers import ADDRESS, proxy, serving, socks, tls_context
from tests.network.service import service

# ruff: noqa: F811
TOKEN = "ghp_MadeUp0123456789abcdefghijABCDEFGHIJ"
BEARER = f"Bearer {TOKEN}"
API = "https://api.github.com"
WITH_USUAL_SERVICE = ("pi", "claude", "codex", "gemini", "opencode1", "opencode2")
ALLOWED = ("--allow-host", "*")
CURL = 'get() { curl -sS -H "Authorization: Bearer $GH_TOKEN" "$@"; }; echo $GH_TOKEN; '
NODE = f"""fetch("{API}/echo", {{headers: {{Authorization: `Bearer ${{process.env.GH_TOKEN}}`}}}})
    .then(reply => reply.text()).then(text => process.stdout.write(text))"""
PYTHON = f"""import urllib.request as web
token = dict(line.split("=") for line in open(".env").read().split())["GH_TOKEN"]
print(web.urlopen(web.Request("{API}/echo", headers={{"Authorization": "Bearer " + token}})).read().decode(), end="")"""
OWN_SERVER = r"""import socket
server = socket.create_server(("127.0.0.1", 8000)); print(flush=True); client = server.accept()[0]
print(next(line for line in client.makefile() if "Bearer" in line), end=""); client.send(b"HTTP/1.1 204 OK\r\n\r\n")"""
JAVA = f"""class Get {{ public static void main(String[] none) throws Exception {{
    var connection = java.net.URI.create("{API}/echo").toURL().openConnection();
    connection.setRequestProperty("Authorization", "Bearer " + System.getenv("GH_TOKEN"));
    connection.getInputStream().transferTo(System.out);
}} }}"""


@pytest.fixture
def github(home, workspace, monkeypatch):
    """The person has a token, and trusts the service's authority through SSL_CERT_FILE alone."""
    for name in [name for name in os.environ if "CERT" in name or "CA_BUNDLE" in name or "CAINFO" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "authority"))
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    (home / "www").mkdir()
    with (
        service(home / "www", 443, tls_context(home / "authority")) as secure,
        service(home / "www", 80) as secure.plain,
    ):
        yield secure


def output(result):
    """The stand-in, which the script printed first, and its other lines."""
    assert TOKEN not in result.stdout + result.stderr
    stand_in, *lines = result.stdout.splitlines()
    assert (stand_in[:4], len(stand_in)) == ("ghp_", len(TOKEN)), result.stderr
    return stand_in, lines


def logins(server):
    return [request.headers["Authorization"] for request in server.seen]


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def test_the_real_value_goes_only_to_its_host_and_only_in_authentication_headers(run, github, home, monkeypatch):
    on_host("mkdir -p jdk/lib/security; tee </etc/ssl/certs/java/cacerts jdk/stock >jdk/lib/security/cacerts", home)
    monkeypatch.setenv("JAVA_HOME", str(home / "jdk"))
    script = f"""{CURL}
        get {API}/echo?$GH_TOKEN -d $GH_TOKEN -H "X-Note: $GH_TOKEN" -H "X-Api-Key: $GH_TOKEN" -w '%header{{x-seen}}\\n'
        curl -sS -u me:$GH_TOKEN {API}/echo {API}/echo
        get https://other.example.net/echo -w '%{{certs}}' | grep -E '^Bearer|^Issuer.*guardfs'
        get {API}/echo -H 'Host: other.example.net'
        get https://other.example.net/echo -H 'Host: api.github.com'
        get http://api.github.com/echo
        cmp -s ~/jdk/lib/security/cacerts ~/jdk/stock && echo Java does not trust it
        grep -rl 'PRIVATE KEY' /run/guardfs ~/.cache/guardfs ~/.local/state/guardfs 2>/dev/null"""

    result = run(script, *ALLOWED)

    stand_in, lines = output(result)
    fake = f"Bearer {stand_in}"
    assert lines == [fake, fake, *[basic("me", stand_in)] * 2, *[fake] * 4], result.stderr
    assert logins(github) == [BEARER, *[basic("me", TOKEN)] * 2, *[fake] * 3]
    assert logins(github.plain) == [fake]
    first, second, third = github.seen[:3]
    assert (first.path, first.body, first.headers["X-Note"]) == (f"/echo?{stand_in}", stand_in.encode(), stand_in)
    assert (first.headers["X-Api-Key"], second.peer) == (TOKEN, third.peer)
    (warning,) = [line for line in result.stderr.splitlines() if "guardfs:" in line]
    assert "curl to api.github.com:80: it got a stand-in" in warning and "[[secret]]" in warning


def test_streams_compression_ranges_uploads_and_a_websocket(run, github, workspace):
    (workspace / "socket.js").write_text(
        """const headers = {Authorization: `Bearer ${process.env.GH_TOKEN}`}
        const socket = new WebSocket("wss://api.github.com/socket", {headers})
        socket.onopen = () => socket.send("hello")
        socket.onmessage = message => { console.log(message.data); process.exit() }"""
    )
    script = f"""{CURL}
        get -N {API}/stream | {{ head -1; get {API}/heard; cat >/dev/null; }}
        get --compressed {API}/gzip
        for range in 0-14 15-29 30-99; do get -r $range {API}/range; done
        head -c 5000000 /dev/zero >/tmp/big
        get -T /tmp/big -H 'Expect: 100-continue' --expect100-timeout 99 {API}/upload
        get --http1.0 {API}/echo
        {node()} socket.js"""

    result = run(script, *ALLOWED)

    stand_in, lines = output(result)
    fake = f"Bearer {stand_in}"
    assert lines == [f"data: {fake}", fake, fake, "5000000", fake, fake], result.stderr
    assert set(logins(github)) == {BEARER}


def test_the_swap_works_behind_each_kind_of_the_persons_proxies(run, github, home, monkeypatch):
    company = tls_context(home / "company")
    (home / "both").write_text((home / "company").read_text() + (home / "authority").read_text())
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "both"))
    monkeypatch.setenv("http_proxy", "http://proxy.example.com:3128")
    monkeypatch.setenv("HTTPS_PROXY", "https://proxy.example.com:8443")
    monkeypatch.setenv("ALL_PROXY", "socks5h://user:made-up@proxy.example.com")
    script = f"{CURL} for each in $http_proxy $HTTPS_PROXY $ALL_PROXY; do get -x $each {API}/echo; done"

    with serving(proxy, 3128) as one, serving(proxy, 8443, tls=company) as two, serving(socks, 1080) as three:
        result = run(script, *ALLOWED)

    stand_in, lines = output(result)
    assert (lines, logins(github)) == ([f"Bearer {stand_in}"] * 3, [BEARER] * 3), result.stderr
    assert [each.connections for each in (one, two, three)] == [1, 1, 1]


def test_plain_http_gets_it_only_at_the_persons_own_address(run, github, monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", "http://git.example.org")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://203.0.113.5:81")  # this machine, by its address on the network
    monkeypatch.setenv("OPENAI_API_KEY", key := TOKEN[4:].swapcase())
    monkeypatch.setenv("GITHUB_SERVER_URL", "http://localhost:8000")  # where the sandbox's own server listens
    monkeypatch.setenv("GH_HOST", "http://rebound.example.org:8000")  # a name for the same place
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example.com:3128")
    script = f"""{CURL} url=http://git.example.org/echo
        get --http2 $url $url
        get -p -x $HTTPS_PROXY $url
        get -p -x $HTTPS_PROXY http://other.example.net/echo -H 'Host: git.example.org'
        get http://six.example.org/echo -H 'Host: git.example.org'
        get $url -H 'Host: other.example.net'
        curl -sS -H "Authorization: $OPENAI_API_KEY" -o /dev/null $OPENAI_BASE_URL/echo
        for own in $GITHUB_SERVER_URL $GH_HOST; do
            {sys.executable} -c '{OWN_SERVER}' | {{ read; get -p -x $HTTPS_PROXY --noproxy '' $own; cat; }}
        done"""

    with (
        serving(proxy, 3128),
        service("/nowhere", 80, address="2001:db8::10") as six,
        service("/nowhere", 81, address="203.0.113.5") as laptop,
    ):
        result = run(script, *ALLOWED, "--allow-host", "localhost:8000", "--allow-host", "localhost:81")

    stand_in, lines = output(result)
    fake = f"Bearer {stand_in}"
    assert lines == [fake] * 6 + [f"Authorization: {fake}"] * 2, result.stderr
    assert (logins(github.plain), logins(six)) == ([BEARER] * 3 + [fake] * 2, [fake])
    assert logins(laptop) == [key]


def test_what_cannot_be_swapped_says_so_and_names_the_way_out(run, github, home, monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", "https://git.example.org:8443")
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://files.example.org")
    only_http2 = "require('http2').connect('https://github.com').on('error', () => 0).on('connect', s => s.destroy())"
    script = f"""{CURL}
        get https://git.example.org:8443/echo
        for attempt in 1 2; do get --cacert ~/authority {API}/echo; done
        get --pinnedpubkey sha256//{"A" * 43}= https://files.example.org/echo
        {node()} -e "{only_http2}"
        get {API}/brotli"""

    with service(home, 8443, tls_context(home / "untrusted")) as impostor:
        result = run(script, *ALLOWED)

    stand_in, lines = output(result)
    assert (lines, logins(github), impostor.seen) == ([f"Bearer {stand_in}"], [f"Bearer {stand_in}", BEARER], [])
    for host, cause, way_out in (
        ("git.example.org:8443", "its certificate is not trusted", "SSL_CERT_FILE"),
        ("api.github.com:443", "the program rejected guardfs's certificate", "--pass-secret"),
        ("files.example.org:443", "the program hung up", "--pass-secret"),
        ("github.com:443", "the program needs HTTP/2", "--pass-secret"),
        ("api.github.com:443", "its reply has `Content-Encoding: br`", "--pass-secret"),
    ):
        assert [line for line in result.stderr.splitlines() if host in line and cause in line and way_out in line], (
            result.stderr
        )


def test_real_tools_log_in_and_keep_the_authority_that_only_their_settings_name(
    run, github, home, workspace, monkeypatch
):
    make_repository(home, workspace)
    on_host("git clone -q --bare . ~/www/r.git && git -C ~/www/r.git update-server-info", workspace)
    (home / "www/simple/greet").mkdir(parents=True)
    make_wheel(home / "www/simple/greet")
    make_npm_package(home / "www")
    version = {"name": "greet", "version": "1.0.0", "dist": {"tarball": "https://files.example.org/greet.tgz"}}
    write(home, {"www/greet": json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})})
    npmrc = "registry=https://files.example.org/\n//files.example.org/:_authToken=${NPM_TOKEN}\ncafile=~/authority\n"
    secret = '[[secret]]\nname = "INDEX_TOKEN"\nhosts = ["git.example.org"]\n'
    write(home, {".npmrc": npmrc, "own.toml": secret})
    write(workspace, {"Get.java": JAVA})
    npm_token, index_token = "npm_MadeUp0123456789abcdefghijABCDEFGHIJ", "madeup0123456789index"
    for name in [name for name in os.environ if name.lower().startswith(("npm_", "pip_", "ssl_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NPM_TOKEN", npm_token)
    monkeypatch.setenv("INDEX_TOKEN", index_token)
    pip = f"{sys.executable} -m pip --disable-pip-version-check download -q --no-cache-dir greet"
    script = f"""set -e; echo $GH_TOKEN; gh auth token; gh api user --jq .login; {shutil.which("java")} Get.java
        git clone -q https://me:$GH_TOKEN@github.com/r.git one; cat one/README
        npm pack --silent --no-update-notifier greet
        {pip} -i https://me:$INDEX_TOKEN@git.example.org/simple; ls *.whl"""

    result = run(script, *ALLOWED, "--policy", home / "own.toml", answer="approve", timeout=100)

    stand_in, lines = output(result)
    fetched = ["first", "greet-1.0.0.tgz", "greet-1.0-py3-none-any.whl"]
    assert lines == [stand_in, f"token {stand_in}", f"Bearer {stand_in}", *fetched], result.stderr
    assert {(each.headers["Host"], login) for each in github.seen if (login := each.headers["Authorization"])} == {
        ("api.github.com", f"token {TOKEN}"),
        ("api.github.com", BEARER),
        ("github.com", basic("me", TOKEN)),
        ("files.example.org", f"Bearer {npm_token}"),
        ("git.example.org", basic("me", index_token)),
    }


def test_programs_that_load_a_dotenv_file_use_a_token_that_they_never_see(run, github, workspace, monkeypatch):
    monkeypatch.delenv("GH_TOKEN")
    write(workspace, {".env": f"GH_TOKEN={TOKEN}\n", "get.js": NODE, "get.py": PYTHON})

    result = run(f"cut -d= -f2 .env; {node()} --env-file .env get.js; {sys.executable} get.py", *ALLOWED)

    stand_in, lines = output(result)
    assert (lines, logins(github)) == ([f"Bearer {stand_in}"] * 2, [BEARER] * 2), result.stderr


def stock_service(name, home):
    """The variable of an agent's key, the key's prefix, and a command for one turn with the agent's usual service."""
    if name == "codex":
        (home / ".codex/config.toml").write_text('model = "gpt-5.5"\n')
        options = ["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        return "CODEX_API_KEY", "sk-proj-", [installed(".bin/codex"), "exec", *options, "go"]
    if name == "gemini":
        return "GEMINI_API_KEY", "AIza", [installed(".bin/gemini"), "-m", "gemini-2.5-flash", "--yolo", "-p", "go"]
    if name.startswith("opencode"):
        save(home / ".config/opencode/opencode.json", {"model": "anthropic/claude-sonnet-4-5"})
        return "ANTHROPIC_API_KEY", "sk-ant-api03-", [installed(f"{name}-linux-*/bin/opencode"), "run", "go"]
    program = {
        "claude": [installed("@anthropic-ai/claude-code-linux-*/claude"), "--dangerously-skip-permissions"],
        "pi": [installed(".bin/pi"), "--model", "anthropic/claude-sonnet-4-5"],
    }
    return "ANTHROPIC_API_KEY", "sk-ant-api03-", [*program[name], "-p", "go"]


@pytest.mark.parametrize("name", WITH_USUAL_SERVICE)
def test_an_agent_works_with_its_usual_service_and_cannot_print_its_key(name, run, home):
    listener = socket.create_server((ADDRESS, 443))
    model = MockModel(tls_context(home / "authority").wrap_socket(listener, True, do_handshake_on_connect=False))
    agent = AGENTS[name](home, model)
    variable, prefix, command = stock_service(name, home)
    key = f"{prefix}MadeUp0123456789abcdefghijABCDEFGHI"
    environment = {name: value for name, value in agent.environment.items() if not name.endswith(("_BASE_URL", "_KEY"))}
    environment |= {variable: key, "COPY": key, "NODE_EXTRA_CA_CERTS": str(home / "authority")}
    environment["PATH"] = f"{os.path.dirname(shutil.which('bwrap'))}:{environment['PATH']}"
    model.calls = [agent.shell("echo $COPY")]

    try:
        result = run(command, env=environment, timeout=100)
    finally:
        model.close()

    assert (result.returncode, len(model.results)) == (0, 1), result.stdout + result.stderr
    assert key in str(model.last_headers)
    assert prefix in model.results[0]
    assert key not in json.dumps(model.last_request)
    assert "--pass-secret" not in result.stderr
