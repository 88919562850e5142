"""The hosts that need no question, with real tools against stand-ins. `test_network.py` runs these in a namespace."""

import json
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.e2e.conftest import policy_cache, run, start  # noqa: F401
from tests.e2e.harness import PATIENCE, answer, guardfs, pending, wait_for
from tests.e2e.lived_in import TOOLS, make_npm_package, make_repository, make_wheel, on_host, write
from tests.e2e.ssh_server import ssh_server
from tests.network.scenarios import site  # noqa: F401
from tests.network.servers import ADDRESS, postgres, proxy, serving, tls_context

# ruff: noqa: F811
REGISTRY, FILES = "https://other.example.net", "https://files.example.org"
SSH = "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"


def hosts(result):
    return [f"{each['host']}:{each['port']}" for each in result.questions if each["operation"] == "connect"]


@pytest.fixture
def registries(site, home, scratch, monkeypatch):
    """The person's settings name one registry for each tool. Python's and npm's files lie on a second host."""
    (scratch / "empty").touch()
    machines_own = list(filter(os.path.isfile, ("/etc/pip.conf", "/etc/npmrc", "/usr/etc/npmrc")))
    for path in machines_own:
        subprocess.run(["mount", "--bind", scratch / "empty", path], check=True)
    for name in [name for name in os.environ if name.upper().startswith(("NPM_", "COREPACK_", "UV_", "PIP_I", "GO"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(home / "authority"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{TOOLS}:{Path(sys.executable).parent}")
    www = home / "www"
    make_wheel(www)
    make_npm_package(www)
    version = {"name": "greet", "version": "1.0.0", "dist": {"tarball": f"{FILES}/greet.tgz"}}
    package = json.dumps({"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
    page = f'<a href="{FILES}/greet-1.0-py3-none-any.whl">greet-1.0-py3-none-any.whl</a>'
    module = "example.org/greet"
    write(www, {"npm/greet": package, "npm/ms": package, "py/greet/index.html": page, "py/pip/index.html": page})
    write(www / f"go/{module}/@v", {"list": "v1.0.0\n", "v1.0.0.info": '{"Version": "v1.0.0"}'})
    write(www / f"go/{module}/@v", {"v1.0.0.mod": f"module {module}\n"})
    with zipfile.ZipFile(www / f"go/{module}/@v/v1.0.0.zip", "w") as archive:
        archive.writestr(f"{module}@v1.0.0/go.mod", f"module {module}\n")
    settings = {
        ".npmrc": f"registry={REGISTRY}/npm/\nfetch-retries=0\naudit=false\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = {REGISTRY}/py\nretries = 0\n",
        ".config/uv/uv.toml": f'index-url = "{REGISTRY}/py"\n',
        ".config/go/env": f"GOPROXY={REGISTRY}/go\nGONOSUMDB=example.org\n",
    }
    write(home, settings)
    yield site
    for path in machines_own:
        subprocess.run(["umount", path], check=True)


@pytest.fixture
def origin(home, scratch):
    """origin(files) publishes a repository over ssh, and returns its URL."""

    def publish(files):
        write(scratch / "source", files)
        make_repository(home, scratch / "source")
        on_host(f"git config --global core.sshCommand '{SSH}' && git clone -q --bare source r.git", scratch)
        return f"git.example.org:{scratch}/r.git"

    with socket.create_server((ADDRESS, 22)) as listener, ssh_server(listener):
        yield publish


def two_days(start, home, workspace, install):
    """The network questions of each day, for a person who answers each with `always, for this project`."""
    script = f"""set -e; git pull -q; {install}; psql -h localhost -U a -c 'select 1'
        date +%N >> README; git commit -qam work; git push -q; echo pushed"""
    days = []
    with serving(postgres, 5432, "127.0.0.1"):
        for _ in range(2):
            running = start(script)

            def has_ended(running=running):
                if question := running.fresh_question():
                    answer(question, "approve", scope="always" if question["operation"] == "connect" else "once")
                return running.process.poll() is not None

            wait_for(has_ended, "the day to end", 2 * PATIENCE)
            result = running.finish()
            assert result.stdout.endswith("pushed\n"), result.stdout + result.stderr
            days.append(hosts(result))
            shutil.rmtree(home / ".cache/guardfs/private")  # so that the second day downloads again
            on_host("git clean -qfdx", workspace)
    return days


def test_two_days_on_a_flask_project(start, registries, origin, home, workspace):
    on_host(f"git clone -q {origin({'requirements.txt': 'greet'})} .", workspace)
    install = "uv venv -q; uv pip install -q -r requirements.txt; pip install -q --target lib greet"
    assert two_days(start, home, workspace, install) == [["localhost:5432", "git.example.org:22"], []]


def test_two_days_on_a_pnpm_project(start, registries, origin, home, workspace):
    files = {"package.json": '{"dependencies": {"greet": "1.0.0"}}'}
    on_host(f"git clone -q {origin(files)} .", workspace)
    assert two_days(start, home, workspace, "pnpm install") == [["localhost:5432", "git.example.org:22"], []]


def test_two_days_on_a_go_project_that_the_agent_clones(start, registries, origin, home, workspace):
    url = origin({"go.mod": "module a\nrequire example.org/greet v1.0.0\n"})
    running = start(f"git clone -q {url} .")
    answer(running.question(), "approve", scope="always")
    assert hosts(running.finish("approve")) == ["git.example.org:22"]
    assert two_days(start, home, workspace, "go mod download -modcacherw all") == [["localhost:5432"], []]


def test_a_first_unattended_run_installs_and_fetches_but_does_not_push(run, registries, origin, workspace):
    on_host(f"git clone -q {origin({'requirements.txt': 'greet'})} .", workspace)
    script = f"""uv venv -q && uv pip install -q -r requirements.txt && .venv/bin/greet; git fetch -q && echo fetched
        git push -q origin HEAD:other || echo no push; curl -s {FILES}/a || echo no curl
        cp /usr/bin/curl uv; ./uv -s {REGISTRY}/a || echo no namesake"""

    result = run(script, "--unattended")

    assert result.stdout.splitlines() == ["hello", "fetched", "no push", "no curl", "no namesake"], result.stderr
    assert "--allow-host git.example.org:22" in result.stderr
    assert "git.example.org:22" in guardfs("log", "--kind", "network").stdout


def test_a_remote_counts_only_if_the_person_added_it(run, site, home, workspace):
    make_repository(home, workspace)
    on_host("git clone -q --bare . ~/www/r.git && git -C ~/www/r.git update-server-info", workspace)
    fetch = "git fetch -q --all"
    assert hosts(run(f"git remote add a {REGISTRY}/r.git; {fetch}", answer="deny")) == ["other.example.net:443"]

    on_host(f"git remote add b {FILES}/r.git", workspace)

    assert hosts(run(fetch, answer="deny")) == ["other.example.net:443"]
    assert on_host("git branch -r", workspace).split() == ["b/main"]


def test_settings_that_a_sandbox_wrote_make_no_host_known(run, registries, home, workspace):
    write(workspace, {".npmrc": "registry=https://git.example.org/npm/\n"})
    view = "npm view greet name"
    (question,) = run(view, answer="deny").questions
    assert (question["host"], "all projects" in question["explanation"]) == ("git.example.org", False)

    run("cat .npmrc >> ~/.npmrc; rm .npmrc", "--network", "none", answer="approve")

    assert hosts(run(view, answer="deny")) == ["git.example.org:443"]


def test_behind_a_proxy_in_the_persons_settings_only_the_destination_is_judged(run, registries, home, workspace):
    make_repository(home, workspace)
    secure, tls = "https://proxy.example.com:8443", tls_context(home / "company")
    on_host(
        f"""cat ~/company >> ~/authority; git config --global http.{FILES}.proxy {secure}
        printf 'https-proxy = "{secure}"\\r\\n' >> ~/.npmrc
        echo 'proxy = http://localhost:3129' >> ~/.config/pip/pip.conf
        git clone -q --bare . ~/www/r.git && git -C ~/www/r.git update-server-info""",
        workspace,
    )
    script = f"""set -e; git ls-remote {FILES}/r.git main | cut -f2; npm pack --silent --cache /tmp/c greet
        pip download -q greet; ls *.whl"""

    with serving(proxy, 8443, tls=tls) as first, serving(proxy, 3129, "127.0.0.1") as second:
        result = run(script, answer="approve")

    assert result.stdout.split() == ["refs/heads/main", "greet-1.0.0.tgz", "greet-1.0-py3-none-any.whl"], result.stderr
    assert hosts(result) == ["files.example.org:443"]
    assert first.connections + second.connections == registries.connections


def test_a_proxy_that_a_sandbox_named_is_judged_too(run, site):
    run("git config --global http.proxy http://proxy.example.com:3128", answer="approve")

    with serving(proxy, 3128) as server:
        result = run(f"git ls-remote {FILES}/r.git", "--allow-host", "files.example.org", answer="deny")

    assert (hosts(result), server.connections) == (["proxy.example.com:3128"], 0)


def test_where_learning_fails_a_yes_is_kept_for_the_tool_in_all_projects(run, registries, home, workspace):
    (home / "www/npm/ms").unlink()
    (home / "other").mkdir()
    pack = "npm pack --silent --cache /tmp/c greet"
    first = run(pack, answer="approve", fields={"scope": "task"})
    assert (hosts(first), "all projects" in first.questions[0]["explanation"]) == (["files.example.org:443"], True)

    second = run(f"{pack} && curl -s {FILES}/a", answer="deny", cwd=home / "other")

    assert second.stdout == "greet-1.0.0.tgz\n"
    assert [each["raw_command"].split()[0] for each in second.questions] == ["curl"]
    (grant,) = json.loads(guardfs("grants", "--json").stdout)
    assert (grant["workspace"], guardfs("revoke", grant["id"]).returncode) == ("tool:npm", 0)


def test_a_rule_outranks_a_known_host(run, registries, workspace):
    write(workspace, {".guardfs.toml": '[[host]]\nname = "other.example.net"\nconnect = "deny"\n'})
    assert run("npm view greet name").returncode != 0
    assert registries.connections == 0


def test_a_client_that_gave_up_is_named_and_a_yes_covers_the_rest_of_the_run(start, workspace):
    query = "psql -h 127.0.0.1 -U a -c 'select 1'"
    script = f"PGCONNECT_TIMEOUT=2 {query}; until [ -e go ]; do sleep .05; done; {query}; {query}"
    with serving(postgres, 5432, "127.0.0.1"):
        running = start(script)
        question = running.question()
        wait_for(lambda: "given up" in str(pending()[0]["notes"]), "the note")
        answer(question, "approve", scope="task")
        (workspace / "go").touch()
        assert running.finish().stdout == "PONG\nPONG\n"
