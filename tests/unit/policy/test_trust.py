import pytest

from guardfs.base.errors import PolicyError
from guardfs.core.policy import trust
from guardfs.core.policy.loading import load_policy

DENY_A = '[[path]]\nglob = "a"\nwrite = "deny"\n'
DENY_B = DENY_A.replace('"a"', '"b"')


@pytest.fixture
def after(workspace):
    """The verdicts on `a` and `b`, and whether the user is told to trust, once the file holds this."""

    def load(text, trusted=False):
        (workspace / ".guardfs.toml").unlink(missing_ok=True)
        if text is not None:
            (workspace / ".guardfs.toml").write_text(text)
        if trusted:
            trust.trust(str(workspace), trust.current_content(str(workspace)))
        policy = load_policy([str(workspace)])
        return *(policy.judge_write(f"{workspace}/{name}").verdict for name in "ab"), bool(policy.notices)

    return load


def test_new_and_added_rules_hold_at_once(after):
    assert after(DENY_A) == ("deny", "allow", False)
    assert after(DENY_A + DENY_B) == ("deny", "deny", False)


@pytest.mark.parametrize("looser", [None, "", DENY_A.replace("deny", "ask"), DENY_A + DENY_A.replace("deny", "allow")])
@pytest.mark.parametrize("was_trusted", [False, True])
def test_a_looser_file_counts_only_after_trust(after, looser, was_trusted):
    after(DENY_A, was_trusted)

    assert after(looser) == ("deny", "allow", True)
    verdict, _, told = after(looser, trusted=True)
    assert verdict != "deny" and not told


def test_many_edits_do_not_push_the_first_rules_out(after):
    after(DENY_A)
    for number in range(trust.MAX_REMEMBERED - 1):
        verdicts = after(f'{DENY_B}reason = "{number}"')

    assert verdicts == ("deny", "deny", True)
    with pytest.raises(PolicyError, match="guardfs trust"):
        after(DENY_B)


def test_an_edited_generator_does_not_replace_the_trusted_one(after, workspace):
    text = DENY_A + 'generators = ["g"]\n[[generator]]\nname = "g"\nargv = ["make"]\n'
    after(text, trusted=True)

    assert after(text.replace("make", "sh"))[2]
    assert [each.argv for each in load_policy([str(workspace)]).judge_write(f"{workspace}/a").generators] == [("make",)]
