"""A policy file that is built to be slow gets a refusal, or costs a bounded time."""

import random
import tomllib

import pytest

from guardfs.base.errors import PolicyError
from guardfs.commands.invocation import Invocation
from guardfs.commands.rules import RuleTable
from guardfs.core.policy import expressions
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.settings_keys import KeyRules
from guardfs.schema.limits import MAX_NESTING, check_limits, first_excess

SLOW, BAIT = "(a+)+$", "a" * 60 + "!"


def path_rule(glob):
    return f"[[path]]\nglob = '{glob}'\nwrite = 'deny'\n"


def command_rule(expression):
    return f"[[command]]\nprogram = 'x'\ntext = '{expression}'\n"


@pytest.fixture(autouse=True)
def searcher(monkeypatch):
    """Each test has its own allowance of time."""
    monkeypatch.setattr(expressions, "search", (own := expressions.Searcher()).search)
    yield own
    own.close()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nversion = " + "9" * 9000, "line 2: a number or name is over 200"),
        ("version = 0x" + "f" * 9000, "a number or name is over 200"),
        ("a." * 30_000 + "a = 1", "over 16 dotted parts"),
        ("[" + "a." * 100_000 + "a]", "over 16 dotted parts"),
        ("[" + '"a" . ' * 100_000 + "a]", "over 16 dotted parts"),
        ("a = " + "[" * 100_000, "nested over 16"),
        ("a = " + "{a = " * 100_000, "nested over 16"),
        ("a = '" + "x" * 900_000, "a text is over 10000"),
        ('a = "' + '\\"' * 400_000, "a text is over 10000"),
        ("a = [" + "1," * 500_000, "over 30000 values"),
        (path_rule("[\u0100-\uffff]" * 40 + "{1..999}"), "take over 2 s to read"),
        (path_rule("a") * 2001, "over 2000 rules"),
        (path_rule("{1..999}") * 1500, "over 10000 globs"),
        (path_rule(("x" * 200 + "/") * 19 + "{1..999}"), "1 MiB"),
        (path_rule("{" * 2000 + "a,b" + "}" * 2000), "over 32 pairs of braces"),
        (path_rule("{a,b}" * 32), "over 1000 globs"),
        (path_rule("{,}" * 32), "over 1000 globs"),
        (path_rule("{1..999999999999}"), "over 1000 globs"),
        (path_rule("[" * 4000), "over 255 characters"),
        (command_rule("a{99999999999999999999}"), "repeats or nests too much"),
        (command_rule("(" * 500 + ")" * 500), "repeats or nests too much"),
        (command_rule("a" * 1001), "over 1000 characters"),
    ],
    ids=lambda value: value[:24],
)
def test_a_file_past_a_limit_is_refused_with_the_cause(workspace, text, cause):
    (workspace / ".guardfs.toml").write_text(text)

    with pytest.raises(PolicyError, match=f"guardfs.toml.*{cause}"):
        load_policy([str(workspace)])


def test_a_link_to_a_device_is_refused(workspace):
    (workspace / ".guardfs.toml").symlink_to("/dev/zero")

    with pytest.raises(PolicyError, match="Not a regular file"):
        load_policy([str(workspace)])


def test_the_scan_ends_strings_and_comments_where_tomllib_does():
    chance, valid = random.Random(1), 0
    pieces = ['"', "'", '"""', "'''", "\\", "\n", "#", " ", "." * 20, "[" * 20]
    for _ in range(5000):
        quote = chance.choice(pieces[:4])
        text = f"a = {quote}{''.join(chance.choices(pieces, k=chance.randrange(6)))}{quote}\n"
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            continue
        valid += 1
        assert first_excess(text) is None, text
        assert first_excess(text + "b." * MAX_NESTING + "b = 1") is not None, text
    assert valid > 500


@pytest.mark.parametrize(
    ("key", "verdict", "applies"),
    [("text", "deny", True), ("any_operand", "ask", True), ("no_operand", "ask", True), ("no_operand", "allow", False)],
)
def test_a_search_that_runs_out_of_time_goes_the_stricter_way(key, verdict, applies):
    [rule] = RuleTable([("user", "policy.toml", [{"program": ["x"], "verdict": verdict, key: SLOW}])]).rules

    assert (rule.subcommand_in(Invocation(["x", BAIT]), "") is not None) == applies


def test_a_settings_key_asks_if_its_search_runs_out_of_time():
    rules = KeyRules([{"allow": ["model"], "ask_matching": {"model": SLOW}}])

    assert rules.split(b"{}", b'{"model": "b"}').asking == []
    assert rules.split(b"{}", f'{{"model": "{BAIT}"}}'.encode()).asking == [("model",)]


def test_a_long_expression_for_a_settings_key_is_refused():
    with pytest.raises(PolicyError, match="over 1000 characters"):
        check_limits("policy.toml", f"[keys.pi-login]\nask_matching = {{ a = '{'a' * 1001}' }}".encode())


def test_an_expression_put_into_a_shipped_rule_is_bounded_too():
    layers = [("shipped", "a", [{"id": "x", "program": ["x"]}]), ("user", "b", [{"id": "x", "text": SLOW}])]

    assert RuleTable(layers).rules[0].subcommand_in(Invocation(["x", BAIT]), "") == []


@pytest.mark.parametrize(("name", "verdict"), [("notes", "deny"), (".netrc", "allow")])
def test_a_slow_contains_opens_no_file(home, workspace, name, verdict):
    (home / name).write_text(BAIT)
    (home / "p.toml").write_text(f"[[path]]\nglob = '~/{name}'\nread = '{verdict}'\ncontains = '{SLOW}'\n")

    policy = load_policy([str(workspace)], policy_file=str(home / "p.toml"))

    assert policy.judge_read(str(home / name)).verdict != "allow"


def test_many_slow_expressions_share_one_allowance(searcher, monkeypatch):
    now, started, start = [0.0], [], expressions.start_program
    monkeypatch.setattr(expressions.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(expressions, "start_program", lambda *a, **k: started.append(a) or start(*a, **k))
    searcher._refilled_at = 0

    assert [searcher.search(r"(?<=a)(b)\1", [text]) for text in ("abb", "bb")] == [True, False]
    assert {searcher.search(f"{SLOW}|{number}", [BAIT]) for number in range(100)} == {None}
    assert len(started) == 1
    now[0] += 1
    assert searcher.search(b"a", [b"a"])


def test_an_undecided_search_applies_only_the_strict_rule(home, workspace):
    (home / ".netrc").write_text(BAIT)
    rule = "[[path]]\nglob = '~/{}'\nread = '{}'\ncontains = '" + SLOW + "'\n"
    (home / "p.toml").write_text(rule.format("notes", "deny") + rule.format(".netrc", "allow"))

    policy = load_policy([str(workspace)], policy_file=str(home / "p.toml"))

    assert policy.judge_read(str(home / ".netrc")).verdict == "ask"
