import json
import random

import pytest

from guardfs.core.policy.settings_keys import UNREADABLE, KeyRules

RULES = KeyRules(
    [{"allow": ["a", "p.*.a"], "ask": ["b"], "ask_unless_empty": ["p.*.b"]}, {"ask_matching": {"m.*": "evil"}}]
)


def split(old, new):
    return RULES.split(json.dumps(old).encode(), json.dumps(new).encode())


@pytest.mark.parametrize(
    ("old", "new", "asking"),
    [
        ({}, {"b": False}, ["b"]),
        ({"b": 1}, {"b": 1, "a": 2}, []),
        ({}, {"p": {"x.y": {"b": []}}}, []),
        ({}, {"p": {"x.y": {"b": True}}}, ["p/x.y/b"]),
        ({"p": {"x": {"b": True}}}, {}, ["p/x/b"]),
        ({}, {"m": {"x": {"deep": "evil"}}}, ["m/x"]),
    ],
)
def test_which_changes_ask(old, new, asking):
    assert ["/".join(key) for key in split(old, new).asking] == asking


@pytest.mark.parametrize("content", [b"[]", b'{"a": NaN}', b"{", b"\xff", b"[" * 100_000], ids=range(5))
def test_content_that_an_agent_could_read_otherwise_is_refused(content):
    with pytest.raises(UNREADABLE):
        RULES.split(b"{}", content)


def test_the_host_gets_no_unknown_value_and_the_sandbox_loses_none():
    chance = random.Random(1)

    def table(mark, depth=0):
        return {
            name: table(mark, depth + 1) if name in "px" and depth < 2 else mark if name in "uv" else chance.random()
            for name in chance.sample("abpuv" if depth != 1 else "x", chance.randint(0, 1 if depth == 1 else 5))
        }

    for _ in range(500):
        old, new = table("host's"), table("planted")
        found = split(old, new)

        assert b"planted" not in found.for_host
        assert json.loads(RULES.edited(found.for_host, found.unknown)) == new
