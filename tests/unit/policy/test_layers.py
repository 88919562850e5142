"""Which rule decides."""

import json
import random

import pytest

from guardfs.core.policy.loading import load_policy, user_policy_file
from guardfs.core.policy.moves import at_both_ends, beneath_a_move
from guardfs.core.policy.names import name_filter
from tests.e2e.lived_in import write

RANKS = ["allow", "ask", "deny"]


def rule(glob, **keys):
    return "[[path]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in {"glob": glob, **keys}.items())


@pytest.fixture
def policy_with(home, workspace):
    def load(user="", flag="", project="", **options):
        write(home, {".config/guardfs/policy.toml": user, "flag.toml": flag, "proj/.guardfs.toml": project})
        return load_policy([str(workspace)], policy_file=str(home / "flag.toml"), **options)

    return load


def verdicts(policy, *names, **keywords):
    return [policy.judge_write(f"{policy.home}/{name}", **keywords).verdict for name in names]


def test_with_no_rule_reads_pass_and_writes_ask_outside_the_workspace(policy_with, home):
    policy = policy_with(allow=[str(home / "out")])

    assert verdicts(policy, "proj/a", "out/a", "proj-old/a", "a") == ["allow", "allow", "ask", "ask"]
    assert policy.judge_read(f"{home}/a").verdict == "allow"


def test_the_last_match_wins_and_the_flag_outranks_the_users_file(policy_with):
    user = rule("~/notes", write="allow") + rule("~/notes/{b,c}", write="deny")
    policy = policy_with(user, flag=rule("~/notes/c", write="ask"))

    assert verdicts(policy, "notes/a", "notes/b", "notes/c") == ["allow", "deny", "ask"]


def test_the_users_file_outranks_a_profile(policy_with):
    policy = policy_with(rule("~/.claude/plans", write="deny"), profile="claude")

    assert verdicts(policy, ".claude/plans/a", ".claude/projects/a") == ["deny", "allow"]


def test_reads_and_writes_are_judged_apart(policy_with, home):
    policy = policy_with(rule("~/a", write="allow") + rule("~/a", read="deny"))

    assert (policy.judge_read(f"{home}/a").verdict, *verdicts(policy, "a")) == ("deny", "allow")


def test_only_an_override_lifts_a_protection_and_nothing_opens_guardfs(policy_with, home):
    names = (".bashrc", ".config/guardfs/policy.toml", "flag.toml", ".config/systemd/user/guardfs.service")

    assert verdicts(policy_with(rule("~/**", write="allow")), *names) == ["ask", "deny", "deny", "deny"]
    lifted = policy_with(rule("~/**", write="allow", read="allow", override=True))
    assert verdicts(lifted, *names) == ["allow", "deny", "deny", "deny"]
    assert lifted.judge_read(f"{home}/.local/state/guardfs/trust.json").verdict == "deny"
    assert lifted.judge_write(user_policy_file()).source == "self-protection"


def test_a_project_can_only_tighten(policy_with):
    chance = random.Random(7)
    globs = ["**", "a", "a/*", "~/**", "~/.bashrc", "../b", ".git/hooks", "/**"]
    names = ["proj/a", "proj/a/b", "proj/c", ".bashrc", "b", "proj/.git/hooks/x", ".ssh/id_rsa"]

    def some_rules():
        return "".join(
            rule(chance.choice(globs), write=chance.choice(RANKS), override=chance.random() < 0.5) for _ in range(3)
        )

    tightened = 0
    for number in range(25):
        user = some_rules()
        # Each round has a state of its own, or the earlier rounds' rules would be remembered.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", f"{policy_with().home}/state-{number}")
            without, having = verdicts(policy_with(user), *names), verdicts(policy_with(user, "", some_rules()), *names)
        assert all(RANKS.index(after) >= RANKS.index(before) for before, after in zip(without, having, strict=True))
        tightened += without != having
    assert tightened > 5


def test_the_projects_own_program_folders_are_not_protected(policy_with, workspace, monkeypatch):
    folders = [".venv/bin", "node_modules/.bin", "bin"]
    monkeypatch.setenv("PATH", ":".join(str(workspace / folder) for folder in folders))

    assert verdicts(policy_with(), *(f"proj/{folder}/a" for folder in folders)) == ["allow", "allow", "ask"]


def test_dev_null_in_place_of_a_file_protects_nothing(policy_with, home, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    (home / ".bashrc").symlink_to("/dev/null")

    assert not policy_with().judge_write("/dev/null").protected


def test_the_missing_parents_of_an_allowed_path_can_be_made_but_not_moved_in(policy_with, home):
    policy = policy_with(rule("~/a/b/c", write="allow") + rule("~/**/*.log", write="allow"))

    assert verdicts(policy, "a", "a/b", "a/other", "z", folder=True) == ["allow", "allow", "ask", "ask"]
    assert verdicts(policy, "a") == ["ask"]
    assert [each[2].verdict for each in at_both_ends(policy, f"{home}/proj/x", f"{home}/a", True, False, None)] == [
        "allow",
        "ask",
    ]
    (home / "a").mkdir()
    assert verdicts(policy, "a", folder=True) == ["ask"]


def test_a_moved_folder_is_judged_by_what_lands_beneath_it(policy_with, workspace):
    write(workspace, {"new/tasks.json": "", "clone/.git/hooks/pre-commit": ""})
    policy = policy_with()

    def obstacles(old, new):
        found = beneath_a_move(policy, str(workspace / old), str(workspace / new), None)
        return [path for _, path, decision in found if decision.verdict != "allow"]

    assert obstacles("new", ".vscode") == [str(workspace / ".vscode/tasks.json")]
    assert obstacles("new", "other") == obstacles("clone", "renamed") == []


def test_the_quick_filter_passes_over_no_name_that_a_rule_restricts(policy_with, workspace):
    user = rule("~/proj/{a,b,c}", write="deny") + rule("~/proj/a", write="allow", files_only=True)
    policy = policy_with(user + rule("~/proj/b", write="allow", new_only=True) + rule("~/proj/c", write="allow"))
    folders = ["a", "b", "c", ".git", ".git/hooks", ".git/objects/ab", ".claude/hooks"]

    passed = [each for each in folders if not name_filter(frozenset(policy.tree.states_at(f"{workspace}/{each}")))("x")]

    assert passed == ["c", ".git/objects/ab"]


def test_an_allow_is_not_remembered_where_it_can_change(policy_with, home, workspace):
    policy = policy_with(rule("~/once", write="allow", new_only=True), allow=[str(home / "out")])
    names = "once", "proj/bare/config", "out/a"
    assert verdicts(policy, *names) == ["allow"] * 3
    assert policy.judge_write(f"{workspace}/.git/config", exempt=lambda *_: True).verdict == "allow"

    write(home, dict.fromkeys(["once", "proj/bare/HEAD", "proj/bare/objects/a", "proj/bare/refs/a"], ""))
    policy.writable = policy.workspaces

    assert verdicts(policy, *names, "proj/.git/config") == ["ask"] * 4
