import os
import tomllib
from pathlib import Path

import pytest

from guardfs.base import places
from guardfs.base.errors import PolicyError, UsageError
from guardfs.base.language import catalogue
from guardfs.core.policy.loading import load_policy
from guardfs.hints.agents import profile_for
from guardfs.schema.reader import MAX_POLICY_BYTES, read_document

CLEAN = '[[path]]\nglob = "资料/é x/**"\nwrite = "deny"\nreason = "只读"\n'
SHIPPED = Path(places.shipped("policy"))


@pytest.fixture
def load(workspace):
    def with_content(raw):
        (workspace / "p.toml").write_bytes(raw.encode() if isinstance(raw, str) else raw)
        policy = load_policy([str(workspace)], policy_file=str(workspace / "p.toml"))
        return policy.judge_write(f"{workspace}/资料/é x/a")

    return with_content


@pytest.mark.parametrize("text", [CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.rstrip()])
def test_a_file_as_editors_save_it_gives_the_same_rule(load, text):
    for _cold_then_cached in range(2):
        decision = load(text)
        assert (decision.verdict, decision.reason) == ("deny", "只读")


def test_an_edit_is_seen_at_once(load):
    assert [load(CLEAN.replace("deny", word)).verdict for word in ("deny", "ask", "deny")] == ["deny", "ask", "deny"]


def test_a_damaged_cache_is_rebuilt(load):
    load(CLEAN)
    for cached in Path(places.cache_dir(), "policy").iterdir():
        cached.write_bytes(cached.read_bytes()[:20])

    assert load(CLEAN).verdict == "deny"


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (CLEAN + "wirte = 1", r"unknown key `path\[1\].wirte`"),
        (CLEAN.replace("deny", "never"), r"`path\[1\].write`.*'allow', 'ask' or 'deny', not 'never'"),
        ('[[path]]\nglob = "a"', "needs `write` or `read`"),
        ("[[path]\n", "not valid TOML.*line 1"),
        ("version = 2", "`version`"),
        (CLEAN.replace("[[path]]", "[path]"), r"\[\[path\]\], in double brackets"),
        ("[[sandbox]]", r"\[sandbox\], in single brackets"),
        (CLEAN.replace("/", "\\\\"), "write / between names"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("gbk"), "line 2 is not UTF-8"),
        (CLEAN.replace("**", "{1..99}{1..99}"), "over 1000 globs"),
        (CLEAN.replace("资料", "!a"), "later rule for an exception"),
        (CLEAN.replace("资料", "$UNSET"), r"\$UNSET is not set"),
        (CLEAN + 'generators = ["x"]', "generator 'x'"),
        (CLEAN + 'contains = "("', "not a regular expression"),
        ("#" * (MAX_POLICY_BYTES + 1), "is over"),
    ],
    ids=lambda value: ascii(value)[-25:],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, raw, cause):
    with pytest.raises(PolicyError, match=f"p.toml.*{cause}"):
        load(raw)


def test_a_project_cannot_change_the_sandbox(workspace):
    (workspace / ".guardfs.toml").write_text('[sandbox]\nallow = ["~"]\n')

    with pytest.raises(PolicyError, match="cannot be set by a project"):
        load_policy([str(workspace)])


def test_a_fifo_in_place_of_the_projects_file_does_not_stall(workspace):
    os.mkfifo(workspace / ".guardfs.toml")

    with pytest.raises(PolicyError, match="Not a regular file"):
        load_policy([str(workspace)])


def test_an_unknown_profile_lists_the_known_ones(workspace):
    with pytest.raises(UsageError, match="aider, claude, cline, codex, copilot, gemini, opencode, pi, qwen"):
        load_policy([str(workspace)], profile="../protected/git")


@pytest.mark.parametrize(
    ("line", "profile"),
    [
        ("claude -p go", "claude"),
        ("/opt/bin/codex", "codex"),
        ("npx -y @google/gemini-cli@latest", "gemini"),
        ("pnpm dlx opencode-ai", "opencode"),
        ("env A=/b pi", "pi"),
        ("node /usr/lib/node_modules/@anthropic-ai/claude-code/cli.js", "claude"),
        ("npx @qwen-code/qwen-code@latest", "qwen"),
        ("npx -y @github/copilot", "copilot"),
        ("npx cline@latest", "cline"),
        ("python3 -m aider", "aider"),
        ("uvx --from aider-chat aider", "aider"),
        ("python -m pi", None),
        ("cat claude", None),
        ("npm install @openai/codex", None),
        ("npx opencode-ai-helper", None),
        ("bash -c claude", None),
    ],
)
def test_the_profile_follows_from_the_command(line, profile):
    assert profile_for(line.split()) == profile


def test_the_examples_serve_as_a_projects_file():
    assert all(read_document(str(path), project=True)["path"] for path in (SHIPPED / "examples").iterdir())


def test_each_shipped_reason_exists_in_chinese():
    files = [path for name in ("defaults", "protected", "profiles") for path in (SHIPPED / name).iterdir()]
    reasons = {rule.get("reason") for path in files for rule in tomllib.loads(path.read_text()).get("path", ())}

    assert len(reasons) > 15
    assert reasons - {None} - set(catalogue()) == set()
