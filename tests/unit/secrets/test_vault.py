"""The vault: what a stand-in keeps, which tokens are found, and who gets the real ones."""

import json
import random
import re

import pytest

from guardfs.base import places, services
from guardfs.base.errors import PolicyError, StorageError
from guardfs.base.hosts import Destination
from guardfs.core.policy import trust
from guardfs.core.policy.loading import load_policy
from guardfs.core.secrets import finding
from guardfs.core.secrets.vault import Vault
from guardfs.schema.services import ServiceTable

GITHUB = b"ghp_" + b"Made0Up1" * 4 + b"abcd"
OPAQUE = b"0123456789abcdef0123456789abcdef"
BINDING = '[[secret]]\nname = "ACME_TOKEN"\nhosts = ["api.acme.example", "http://localhost:81"]\n'


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "proj").mkdir()
    (tmp_path / ".config/guardfs").mkdir(parents=True)
    finding.credential_files.cache_clear()
    return tmp_path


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


def test_a_secret_cannot_be_bound_to_every_host(home):
    (home / ".config/guardfs/policy.toml").write_text('[[secret]]\nname = "A"\nhosts = "*"')
    with pytest.raises(PolicyError, match="--pass-secret"):
        new_vault(home)
