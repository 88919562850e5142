"""The vault: what a stand-in keeps, which tokens are found, and who gets the real ones."""

import json
import random
import re
from urllib.parse import unquote_to_bytes

import pytest

from guardfs.base import places, services
from guardfs.base.errors import PolicyError, StorageError
from guardfs.base.hosts import Destination
from guardfs.core.known_hosts import endpoint_record, provenance
from guardfs.core.known_hosts.endpoints import HOME
from guardfs.core.network.swap import Swap
from guardfs.core.policy import trust
from guardfs.core.policy.loading import load_policy
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.core.secrets.vault import Vault
from guardfs.schema.services import ServiceTable
from tests.e2e.lived_in import write

GITHUB = b"ghp_" + b"Made0Up1" * 4 + b"abcd"
OPAQUE = b"0123456789abcdef0123456789abcdef"
BINDING = '[[secret]]\nname = "ACME_TOKEN"\nhosts = ["api.acme.example", "http://localhost:81"]\n'


@pytest.fixture(autouse=True)
def settings_folder(home, workspace):
    (home / ".config/guardfs").mkdir(parents=True)


def new_vault(home):
    return Vault(load_policy([str(home / "proj")]))


def reals(vault, host, port=443, tls=True):
    return [pair.real for pair in vault.pairs(Destination(host, port), tls)]


def test_the_shipped_table_fits_its_schema(home):
    table = ServiceTable.model_validate(services.table())
    for entry in table.file:
        assert "token" in re.compile(entry.pattern).groupindex and entry.service in (None, *table.service)
    for field in ("prefixes", "variables"):
        listed = [each for service in table.service.values() for each in getattr(service, field)]
        assert len(listed) == len(set(listed))


def test_a_stand_in_keeps_its_shape_and_is_known_in_a_later_run(home):
    first, later, chance = new_vault(home), new_vault(home), random.Random(1)
    for prefix in (b"", b"ghp_", b"sk-ant-api03-"):
        for alphabet in (b"0123456789", b"0123456789abcdef", b"0123456789abcdefxyzABCXYZ-_"):
            real = prefix + bytes(chance.choices(alphabet, k=chance.randrange(32, 200)))
            made = first.stand_in(real)
            assert len(made) == len(real) and made.startswith(prefix) and made[-20:] != real[-20:]
            assert b"-" in alphabet or set(made[len(prefix) :]) <= set(alphabet)
            assert later.is_stand_in(made) and not later.is_stand_in(real)
            assert later.stand_in(real) == made == later.stand_in(made)


def test_a_known_format_is_hidden_under_any_name(home):
    files = TokenFiles(policy := load_policy([str(home / "proj")]), Vault(policy))
    for prefix in ("ghp_", "hf_", "sk_live_", "glpat-", "npm_"):
        line = f"ANY_NAME={prefix}{'Made0Up1' * 4}abcd\n".encode()
        shown = files.shown(f"{home}/proj/.env", line)
        assert shown.startswith(f"ANY_NAME={prefix}".encode()) and b"Made0Up1" not in shown


def test_a_stand_in_keeps_the_claims_of_a_jwt(home):
    claims = b"eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9."
    made = new_vault(home).stand_in(claims + OPAQUE)
    assert made.startswith(claims) and OPAQUE not in made


def test_the_key_is_the_users_own_and_a_damaged_one_is_named(home):
    made = new_vault(home).stand_in(GITHUB)
    path = home / ".local/state/guardfs/stand-in-key.json"
    assert str(path.parent) == places.state_dir() and path.stat().st_mode & 0o077 == 0
    path.write_text(json.dumps({"version": 1, "key": "00" * 32}))
    assert new_vault(home).stand_in(GITHUB) != made
    path.write_text(json.dumps({"version": 1, "key": ""}))
    with pytest.raises(StorageError, match="damaged"):
        new_vault(home).stand_in(GITHUB)


def test_only_known_tokens_change_in_a_dotenv_file(home):
    vault = new_vault(home)
    kept = b"SESSION_SECRET=%b\r\nGH_TOKEN=$OTHER_TOKEN_1\r\nOPENAI_API_KEY=not-needed\r\n" % OPAQUE[::-1]
    content = b'\xef\xbb\xbfANTHROPIC_API_KEY="%b"\r\nCI=%b # mine\r\n' % (OPAQUE, GITHUB) + kept
    shown = vault.with_stand_ins(content)
    assert [token.service for token in vault.find(content)] == ["anthropic", "github"]
    assert shown.endswith(b" # mine\r\n" + kept) and OPAQUE not in shown and GITHUB not in shown
    assert vault.hide(content) == shown and vault.find(shown) == []


def test_a_token_goes_to_its_service_and_the_persons_base_url_only(home, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:81/v1")
    vault = new_vault(home)
    vault.stand_in(OPAQUE, variable="ANTHROPIC_API_KEY")
    vault.stand_in(GITHUB)
    assert reals(vault, "api.anthropic.com") == reals(vault, "localhost", 81, tls=False) == [OPAQUE]
    assert reals(vault, "api.github.com") == [GITHUB]
    assert reals(vault, "api.github.com", tls=False) == reals(vault, "localhost", 82) == reals(vault, "a.example") == []


def test_a_projects_binding_counts_only_once_it_is_trusted(home):
    (home / "proj/.guardfs.toml").write_text(BINDING)
    content = b"ACME_TOKEN=" + OPAQUE
    assert new_vault(home).find(content) == []
    trust.trust(str(home / "proj"), trust.current_content(str(home / "proj")))
    vault = new_vault(home)
    assert OPAQUE not in vault.with_stand_ins(content)
    assert reals(vault, "api.acme.example") == reals(vault, "localhost", 81, tls=False) == [OPAQUE]
    assert reals(vault, "api.acme.example", 80, tls=False) == []


def test_a_tools_own_file_names_each_tokens_host(home):
    vault, password = new_vault(home), b"made/up@0123456789"
    files = {
        ".git-credentials": b"https://me:made%2Fup%400123456789@git.example%3a8443\n",
        ".config/gh/hosts.yml": b"github.com:\r\n  oauth_token: %b\r\nghe.example:\r\n  oauth_token: %b\r\n"
        % (GITHUB, OPAQUE),
        ".npmrc": b"registry=http://npm.example:81/\n//npm.example:81/:_authToken=%b\n" % OPAQUE[::-1],
    }
    shown = {name: vault.with_stand_ins(content, f"{home}/{name}") for name, content in files.items()}

    assert [len(each) for each in shown.values()] == [len(each) for each in files.values()]
    (pair,) = vault.pairs(Destination("git.example", 8443), tls=True)
    assert pair == (unquote_to_bytes(re.search(rb"me:(.*)@", shown[".git-credentials"])[1]), password)
    assert (reals(vault, "api.github.com"), reals(vault, "ghe.example")) == ([GITHUB], [OPAQUE])
    assert reals(vault, "npm.example", 81, tls=False) == [OPAQUE[::-1]]


def test_a_registrys_token_goes_where_the_tools_settings_say(home, monkeypatch):
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "https://npm.example")
    vault = new_vault(home)
    vault.stand_in(OPAQUE, variable="NPM_TOKEN")
    assert (reals(vault, "npm.example"), reals(vault, "other.example")) == ([OPAQUE], [])


PROVIDERS = {
    ".claude/settings.json": '{"env": {"ANTHROPIC_BASE_URL": "https://%s/v1"}}',
    ".codex/config.toml": '[model_providers.a]\nbase_url = "https://%s"\nenv_key = "ANTHROPIC_API_KEY"',
    ".config/opencode/opencode.jsonc": '{// mine\n"provider": {"anthropic": {"options": {"baseURL": "https://%s",}}}}',
    ".pi/agent/models.json": '{"providers": {"a": {"baseUrl": "https://%s", "apiKey": "' + OPAQUE.decode() + '"}}}',
}


@pytest.mark.parametrize("name", PROVIDERS)
def test_an_endpoint_in_an_agents_settings_counts_unless_a_sandbox_added_it(home, name):
    def hosts_that_get_it():
        vault = new_vault(home)
        vault.stand_in(OPAQUE, variable="ANTHROPIC_API_KEY")
        return [host for host in ("mine.example", "added.example") if reals(vault, host)]

    write(home, {name: PROVIDERS[name] % "mine.example"})
    endpoint_record.watch([HOME])
    assert hosts_that_get_it() == ["mine.example"]
    write(home, {name: PROVIDERS[name] % "added.example"})
    assert hosts_that_get_it() == []
    endpoint_record.settle()
    assert hosts_that_get_it() == []
    write(home, {name: PROVIDERS[name] % "mine.example"})
    assert hosts_that_get_it() == ["mine.example"]


@pytest.mark.parametrize("name", PROVIDERS)
async def test_the_person_can_switch_providers_during_a_run(home, name):
    swap = Swap(vault := new_vault(home), None)
    pairs = {vault.stand_in(OPAQUE, variable="ANTHROPIC_API_KEY"): OPAQUE}
    for host in ("first.example", "second.example"):
        (home / name).unlink(missing_ok=True)
        write(home, {name: PROVIDERS[name] % host})
        assert await swap.real_values(Destination(host, 443), True) == pairs


def test_a_key_that_an_agent_saves_unasked_names_no_endpoint(home):
    write(home, {".codex/config.toml": '[notice.openai]\nbase_url = "https://added.example"'})
    vault = new_vault(home)
    vault.stand_in(OPAQUE, variable="OPENAI_API_KEY")
    assert reals(vault, "added.example") == []


def test_a_base_url_in_a_dotenv_file_gets_only_the_tokens_of_that_file(home, workspace):
    content = b"OPENAI_BASE_URL=https://llm.example/v1\r\nOPENAI_API_KEY=%b\r\nGH_TOKEN=%b" % (OPAQUE, GITHUB)
    (path := workspace / ".env").write_bytes(b"\xef\xbb\xbf" + content)
    vault = new_vault(home)
    vault.stand_in(OPAQUE[::-1], variable="OPENAI_API_KEY")
    vault.with_stand_ins(content, str(path))
    assert reals(vault, "llm.example") == [OPAQUE]

    provenance.begin_run([str(workspace.parent)], [])  # a sandbox that could write it, and did not watch it
    vault = new_vault(home)
    vault.with_stand_ins(content, str(path))
    assert reals(vault, "llm.example") == []


def test_a_secret_cannot_be_bound_to_every_host(home):
    (home / ".config/guardfs/policy.toml").write_text('[[secret]]\nname = "A"\nhosts = "*"')
    with pytest.raises(PolicyError, match="--pass-secret"):
        new_vault(home)
