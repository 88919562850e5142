"""A file's tokens become stand-ins, and real again only under the same key."""

import json
import random

import pytest

from guardfs.base.hosts import Destination
from guardfs.base.masking import mask_versions
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.verdicts import Policy
from guardfs.core.secrets.environment import screen
from guardfs.core.secrets.logins import is_blanked
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.core.secrets.vault import Vault
from tests.e2e.lived_in import write

TOKEN = "ghp_madeUp0123456789abcdefghijKLMNOPqrst"


@pytest.fixture
def policy(home):
    return Policy(str(home), [str(home / "project")])


@pytest.fixture
def files(policy):
    return TokenFiles(policy, Vault(policy))


@pytest.mark.parametrize(
    ("old", "new", "is_real"),
    [
        ("GH_TOKEN={}\n", 'A=1\r\nexport GH_TOKEN = "{}" # mine\r\n', True),
        ("\ufeffGH_TOKEN={}\n", "# GH_TOKEN={}", True),
        ("GH_TOKEN={}\n", "NEXT_PUBLIC_X={}\n", False),
        ("GH_TOKEN={}\n", "NEXT_PUBLIC_X=GH_TOKEN={}\n", False),
        ("GH_TOKEN={}\n", "GH_TOKEN=\n{}\n", False),
        ("URL=https://me:{}@github.com/a\n", "URL=https://me:{}@github.com/b\n", True),
        ("URL=https://me:{}@github.com/a\n", "URL=https://me:{}@elsewhere.example/a\n", False),
        ('{{"a":1,"env":{{"T":"{}"}}}}', '{{\n  "env": {{\n    "T": "{}"\n  }}\n}}', True),
        ('{{"env":{{"T":"{}"}}}}', '{{"env":{{"U":"{}"}}}}', False),
    ],
)
def test_a_stand_in_becomes_real_only_under_its_key(policy, files, home, old, new, is_real):
    path = f"{home}/project/.env"
    stand_in = files.shown(path, TOKEN.encode()).decode()

    later = TokenFiles(policy, Vault(policy))  # as when a draft is accepted, after its guard has ended
    later.shown(path, old.format(TOKEN).encode())
    saved = later.restored(path, new.format(stand_in).encode())

    assert stand_in != TOKEN
    assert saved.decode() == new.format(TOKEN if is_real else stand_in)


def test_a_stand_in_stays_one_in_another_file(files, home):
    shown = files.shown(f"{home}/project/.env", f"GH_TOKEN={TOKEN}\n".encode())

    assert files.restored(f"{home}/project/.env.local", shown) == shown


def test_a_run_says_when_only_a_stand_in_is_left_of_a_token(policy, files, home):
    write(home, {"project/.env": f"GH_TOKEN={TOKEN}\n"})
    old, new = home / "project/.env", home / "project/.env.local"
    new.write_bytes(files.shown(str(old), old.read_bytes()))
    files.remember(str(new))
    assert files.notices() == []

    old.unlink()
    later = TokenFiles(policy, Vault(policy))  # as when one run stashes the file, and the next one brings it back
    later.remember(str(new))

    for (notice,) in (files.notices(), later.notices()):
        assert notice.startswith(f"{new} now holds a stand-in")


def test_saving_what_was_shown_changes_nothing(files, home):
    chance = random.Random(25)
    pieces = [TOKEN, TOKEN[::-1], "GH_TOKEN=", "export ", '"', "{", '"k":', "\n", "\r\n", " ", "#", "@h", "密钥", "x"]
    for number in range(400):
        encoding = chance.choice(["utf-8", "utf-8-sig", "utf-16"])
        content = "".join([*chance.choices(pieces, k=8), f"\nA={TOKEN}\n"]).encode(encoding)

        shown = files.shown(path := f"{home}/{number}.env", content)

        assert len(shown) == len(content)
        assert TOKEN not in shown.decode(encoding)
        assert files.restored(path, shown) == content


@pytest.mark.parametrize(
    ("rest", "is_swapped"),
    [("PORT=80\n", True), ("SESSION_SECRET=abc\n", False), ("DB=postgres://me:word@db.example/a\n", False)],
)
def test_a_file_with_another_secret_is_not_wholly_swapped(files, home, rest, is_swapped):
    (home / ".env").write_text(f'GH_TOKEN="{TOKEN}"\n{rest}')

    assert files.is_wholly_swapped(f"{home}/.env") is is_swapped


@pytest.mark.parametrize(
    ("new", "is_blank"),
    [
        ({"a": {"accessToken": "", "refreshToken": ""}, "b": {"key": "k"}}, True),
        ({}, True),
        ({"a": {"accessToken": "new", "refreshToken": "new"}, "c": {"accessToken": ""}}, False),
        ({"b": {"key": "k"}}, False),
    ],
)
def test_a_login_is_blank_if_a_token_was_emptied_or_none_is_left(new, is_blank):
    old = {"a": {"accessToken": "x", "refreshToken": "y"}, "b": {"key": "k"}}

    assert is_blanked(json.dumps(old).encode(), json.dumps(new).encode()) is is_blank


OPAQUE = "0paque0123456789madeUp"
ENDPOINT = {"url": "https://api.acme.example:8443/v1"}
# A file, its content, whether the value is hidden, and whether the endpoint gets it.
BY_PURPOSE = [
    (".bashrc", "export ACME_TOKEN='@'", True, False),
    (".bashrc", "[ -z $A ] && PGPASSWORD=@ psql", True, False),
    (".bashrc", 'export DB="postgres://me:@&db.example/a"', True, False),
    (".bashrc", "export PIP_INDEX_URL=https://me:@&api.acme.example:8443/simple", True, True),
    (".config/fish/config.fish", "set --global -x ACME_KEY @", True, False),
    (".bashrc", "export DB=postgres://me:@&localhost/a https_proxy=http://me:@&proxy.example", False, False),
    (".bashrc", "export BUILD_ID=@ NEXT_PUBLIC_KEY=@ PASSED_TOKEN=@; echo ACME_TOKEN @", False, False),
    ("project/.envrc", "export SESSION_SECRET=@", False, False),
    (".netrc", "machine api.acme.example\r\n\tlogin me\r\n\tpassword @\r\n", True, True),
    (".netrc", "machine api.acme.example login me\ndefault login me password @", False, False),
    (".netrc", "machine localhost login me password @", False, False),
    (".git-credentials", "https://me:@&api.acme.example:8443", False, False),  # its path is passed
    (".pi/agent/models.json", {"providers": {"a": ENDPOINT | {"apiKey": "@"}}}, True, True),
    (".claude.json", {"mcpServers": {"a": ENDPOINT | {"headers": {"X-Api-Key": "@"}}}}, True, True),
    (".claude.json", {"mcpServers": {"a": ENDPOINT | {"oauth": {"secret": "@"}}}}, False, False),
    (".claude.json.backup", {"mcpServers": {"a": {"env": {"A": "${B}", "ACME_KEY": "@"}}}}, True, False),
    ("project/.mcp.json", {"mcpServers": {"a": {"env": {"DB": "postgres://me:@&db.example/a"}}}}, True, False),
    (".claude/settings.json", {"env": {"BUILD_ID": "@", "PASSED_TOKEN": "@"}, "ACME_KEY": "@"}, False, False),
    (".codex/config.toml", "[mcp_servers.a.env]\r\nA = '[1]'\r\nACME_KEY = '@'", True, False),
    (".codex/config.toml", "[mcp_servers.a]\nenv = { ACME_KEY = '@' }", True, False),
    ("project/mise.local.toml", "[env]\nSESSION_SECRET = '@'", False, False),
    (".aider.conf.yml", "api-key:\n- mistral=@\n", True, False),
    (".gemini/gemini-credentials.json", "@", True, False),
]


@pytest.mark.parametrize(("name", "text", "is_hidden", "is_sent"), BY_PURPOSE)
def test_a_secret_of_no_known_format_is_found_by_its_place(home, name, text, is_hidden, is_sent):
    value = "a1:" + "b2" * 32 if text == "@" else OPAQUE
    content = (
        (text if isinstance(text, str) else json.dumps(text)).replace("@", value).replace(f"{value}&", f"{value}@")
    )
    write(home, {name: content, "project/a": ""})
    vault = Vault(policy := load_policy([f"{home}/project"]))
    screen({}, vault, ["PASSED_TOKEN", "~/.git-credentials"], ())
    files = TokenFiles(policy, vault)

    shown = files.shown(path := f"{home}/{name}", real := content.encode())

    assert (value.encode() not in shown, shown != real) == (is_hidden, is_hidden)
    assert files.restored(path, shown) == real
    assert [pair.real.decode() for pair in vault.pairs(Destination("api.acme.example", 8443), True)] == [
        value
    ] * is_sent
    assert vault.pairs(Destination("api.github.com", 443), True) == []


@pytest.mark.parametrize(
    ("path", "text", "is_masked"),
    [
        ("/h/.bashrc", "ACME_TOKEN={}", True),
        ("/h/.private", "export DB=postgres://me:{}@db.example/a", True),
        ("/h/.pi/agent/auth.json", '{{"refresh": "{}"}}', True),
        ("/h/.git-credentials~", "https://me:{}@git.example", True),
        ("a/.mcp.json", '{{"Authorization": "Bearer {}"}}', True),
        ("/h/.pi/agent/auth.json", '{{"key": "!{}"}}', False),
        ("/h/.bashrc", "A=1 PASSWORD_COMMAND={}", False),
        ("a/environment.py", "call(token=x{})", False),
    ],
)
def test_a_diff_masks_such_secrets_but_no_code(monkeypatch, path, text, is_masked):
    monkeypatch.setattr("guardfs.base.masking._real_values", set())

    assert mask_versions(path, text.format(OPAQUE).encode()) == [text.format("***1" if is_masked else OPAQUE).encode()]
