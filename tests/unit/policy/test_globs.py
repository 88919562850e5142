import random
from fnmatch import fnmatchcase

import pytest

from guardfs.core.policy.globs import GlobTree, parse_glob


def matches(text, path, base="/w"):
    tree = GlobTree()
    tree.add(parse_glob(base, text), text)
    return any(state.values for state in tree.states_at(path))


def reference(parts, names):
    if not parts:
        return not names
    if parts[0] == "**":
        return any(reference(parts[1:], names[skipped:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], parts[0]) and reference(parts[1:], names[1:])


def test_many_globs_at_once_match_as_a_simple_reference_does():
    chance = random.Random(5)
    plain = ["a", "b", "ab", ".a", "a.", "!", "é"]
    wild = ["*", "**", "a*", "*b", "?", "[ab]", "[a]b", "[!a]", "[.]a", "[!]a]", "a[b]*"]
    hits = 0
    for _ in range(150):
        globs = {tuple(chance.choices(plain + wild, k=chance.randint(1, 4))) for _ in range(12)}
        tree = GlobTree()
        for parts in globs:
            tree.add(parse_glob("/w", "/".join(parts)), parts)
        for _ in range(30):
            names = chance.choices(plain, k=chance.randint(0, 5))
            found = {value for state in tree.states_at("/".join(["/w", *names])) for value in state.values}
            assert found == {each for each in globs if reference([*each, "**"] if each[-1] in plain else each, names)}
            hits += len(found)
    assert hits > 1000


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        ("refs", "/w/refs/a/b", True),
        ("refs", "/w/refs-old", False),
        ("refs/**", "/w/refs", True),
        ("*.pem", "/w/a/b.pem", False),
        ("build-*/", "/w/build-1/a", True),
        ("./a//b/", "/w/a/b", True),
        ("../other", "/other/a", True),
        ("a/../b", "/w/b", True),
    ],
)
def test_what_a_glob_covers(text, path, expected):
    assert matches(text, path) == expected


def test_a_workspaces_own_name_is_never_a_pattern():
    assert matches("a", "/[w]*/a", base="/[w]*")
    assert not matches("a", "/w/a", base="/[w]*")


def test_many_wildcards_and_a_deep_path_do_not_explode():
    assert not matches("/".join(["**", "a"] * 30) + "/b", "/w" + "/a" * 2000)
    assert matches("a", "/d" * 2000 + "/a", base="/d" * 2000)
