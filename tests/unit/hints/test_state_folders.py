"""Which names an agent's folders may have, by the command that the person started."""

import pytest

from guardfs.hints.state_folders import program_names


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("/opt/bin/acme --yes", ["acme"]),
        ("env A=/b npx -y @maker/acme-cli@1.2", ["acme-cli", "acme"]),
        ("python3.12 -m acme", ["acme"]),
        ("uv tool run acme-agent", ["acme-agent", "acme"]),
        ("node ./acme.mjs", ["acme"]),
        ("claude", []),
        ("npm install -g acme", []),
        ("uv tool install acme", []),
        ("bash -c acme", []),
        ("./..", []),
        ("python", []),
    ],
)
def test_the_names_follow_from_the_command(line, names):
    assert program_names(line.split()) == names
