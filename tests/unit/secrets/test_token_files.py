"""A file's tokens become stand-ins, and real again only under the same key."""

import json
import random

import pytest

from guardfs.core.policy.verdicts import Policy
from guardfs.core.secrets.logins import is_blanked
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.core.secrets.vault import Vault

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
