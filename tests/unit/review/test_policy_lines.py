"""The policy lines of a review open what was asked about, and nothing else."""

import random
import tomllib

from guardfs.core.policy.loading import load_policy
from guardfs.log.store import Row
from guardfs.review.policy_lines import policy_lines


def row(path=None, event="refused", decision="deny", approver="unattended", **details):
    fields = {"event": event, "approver": approver, "operation": "create", "command": "tool", "rule": ""}
    fields["risk_type"] = "write_outside_workspace"
    return Row(1, 0, "run", "file", path and str(path), None, decision, fields | details)


def pasted(home, workspace, rows):
    (file := home / "pasted.toml").write_text(text := policy_lines(rows, str(home)))
    assert text.replace("\n", "").isprintable()
    return load_policy([str(workspace)], policy_file=str(file))


def test_any_name_stays_literal(home, workspace):
    chance = random.Random(1)
    pieces = [*"ab*?[]{},!$~\"'#= \n\t\x1b\x7f\u202eé中😀", "**", "{a,b}", "[a-b]", "${HOME}", "{1..3}", "]]\n[[path]]"]

    def name():
        return "".join(chance.choices(pieces, k=chance.randint(1, 4)))

    asked = [f"{home}/d{number}/{name()}/{name()}" for number in range(200)]
    policy = pasted(home, workspace, [row(path) for path in asked])

    assert [path for path in asked if policy.judge_write(f"{path}/inside").verdict != "allow"] == []
    assert [path for path in asked if policy.judge_write(path).verdict != "allow"] == []
    others = [f"{home}/d{number}/{each}" for number in range(200) for each in ("a/a", "b/b", "1/1", "ab/ab", "c")]
    others += [f"{path.rpartition('/')[0]}/{each}" for path in asked for each in ("a", "b", "1", "zz")]
    assert {path for path in others if policy.judge_write(path).verdict == "allow"} <= set(asked)


def test_what_should_still_ask_gets_no_line(home):
    (home / "code").mkdir()
    (home / "link").symlink_to("code")
    rows = [
        row(home, makes_folder=True),
        row(home / ".config", makes_folder=True),
        row(home / "code", operation="metadata"),
        row(home / "a", protected=[f"{home}/.bashrc"]),
        row(home / ".bashrc", risk_type="protected_path"),
        row(home / ".netrc", risk_type="secret_read", operation="read"),
        row(home / "watched/a", rule="~/watched"),
        row(home / "denied", approver="policy"),
        *(row(home / name, makes_folder=True) for name in (".aws", ".config/git", "bin")),
        *(row(home / name) for name in (".netrc", "code/.env", "link/a")),
        row(home / "a\\b"),
        row(home / "caf\udce9"),
        row(home / ("a/" * 70)),
        row(home / ("*" * 100)),
        row(risk_type="dangerous_command", tool="git", subcommand="push"),
        row(risk_type="dependency_or_environment_change", wider="# kind: project_install", tool='x"\nverdict'),
        row(risk_type="network_access", host="*", port=443),
    ]
    assert policy_lines(rows, str(home)) == ""


def test_the_lines_give_the_persons_answers_and_cover_what_a_grant_let_by(home):
    rows = [
        row(home / "no", "answered", "deny", "terminal"),
        row(home / "t/a", "answered", "allow", "terminal", scope="session"),
        row(home / "t/b", "passed", "allow", "grant", scope="session"),
        row(home / "saved", "passed", "allow", "grant", scope="always"),
        *(row(home / f"file{number}") for number in range(12)),
        row(risk_type="network_access", host="::1234", port=80),
    ]
    tables = tomllib.loads(policy_lines(rows, str(home)))

    assert {each["write"]: set(each["glob"]) for each in tables["path"]} == {
        "allow": {"~/t/a", "~/t/b", *(f"~/file{number}" for number in range(12))},
        "deny": {"~/no"},
    }
    assert tables["host"] == [{"name": ["[::1234]:80"], "connect": "allow"}]


def test_many_files_open_only_their_own_folder_and_lift_no_rule_of_the_persons(home, workspace):
    own = '[[path]]\nglob = ["~/mixed/kept", "~/made/kept"]\nwrite = "deny"\n'
    (file := home / ".config/guardfs/policy.toml").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(own)
    asked = [f"{home}/{folder}/{number}" for folder in ("many", "mixed", "made") for number in range(12)]

    file.write_text(own + policy_lines([*map(row, asked), row(home / "made", makes_folder=True)], str(home)))

    policy = load_policy([str(workspace)])
    assert {policy.judge_write(path).verdict for path in asked} == {"allow"}
    expected = {
        "many/new": "allow",
        "many/below/a": "ask",
        "mixed/new": "ask",
        "mixed/kept": "deny",
        "made/kept": "deny",
    }
    assert {name: policy.judge_write(f"{home}/{name}").verdict for name in expected} == expected
