import subprocess

import pytest

from guardfs.base.errors import UsageError
from guardfs.core.policy.loading import load_policy
from guardfs.runtime.run.agent_command import agent_command, with_optional_flags


def started(line, profile="codex", **keywords):
    return " ".join(agent_command(line.split(), load_policy([], profile=profile, **keywords)))


@pytest.mark.parametrize(
    "expected",
    [
        "codex --no-daemon",
        "/opt/bin/codex --no-daemon exec go",
        "env A=b codex --no-daemon resume",
        "npx -y @openai/codex@latest --no-daemon go",
        "npx -p @openai/codex codex --no-daemon go",
        "npm exec -- @openai/codex --no-daemon go",
        "npm exec @openai/codex -- --no-daemon go",
        "node /lib/node_modules/@openai/codex/bin/codex.js --no-daemon",
        "codex --no-daemon -- --remote",
    ],
)
def test_the_flags_come_before_the_agents_own_arguments(expected):
    assert started(expected.replace(" --no-daemon", "")) == expected


def test_npm_is_kept_from_taking_the_flags():
    assert started("npm exec @openai/codex") == "npm exec @openai/codex -- --no-daemon"


@pytest.mark.parametrize(
    "line", ["./my-wrapper go", "bash -c codex", "claude", "npx -p @openai/codex bash", "codex resume --no-daemon"]
)
def test_a_wrapper_another_agent_and_a_flag_already_given_are_left_alone(line):
    assert started(line) == line


def test_a_users_policy_replaces_the_flags(scratch):
    (scratch / "own.toml").write_text("[agent.codex]\nflags = []")

    assert started("codex go", policy_file=str(scratch / "own.toml")) == "codex go"


@pytest.mark.parametrize(
    ("line", "flag"),
    [("codex resume --remote=ws://a", "--remote"), ("opencode run --server http://a go", "--server")],
)
def test_a_flag_that_moves_the_tools_out_of_the_sandbox_is_refused(line, flag):
    with pytest.raises(UsageError, match=f"With {flag}, .* outside the sandbox"):
        started(line, line.split()[0])


@pytest.mark.parametrize(("listed", "expected"), [("--alone", "go --alone"), ("--other", "go")])
def test_an_optional_flag_is_added_if_the_help_lists_it(scratch, listed, expected):
    (scratch / "own.toml").write_text('[agent.pi]\noptional_flags = ["--alone"]')
    (scratch / "pi").write_text(f'#!/bin/sh\ncase "$*" in *--help) echo "  {listed} Text";; *) echo "$*";; esac')
    (scratch / "pi").chmod(0o755)

    argv = with_optional_flags([str(scratch / "pi"), "go"], load_policy([], policy_file=str(scratch / "own.toml")))

    assert subprocess.check_output(argv, text=True) == f"{expected}\n"
