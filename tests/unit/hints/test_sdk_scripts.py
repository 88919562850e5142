import os

import pytest

from guardfs.hints.agents import profile_for

FILES = {
    "agent.py": "\ufefffrom claude_agent_sdk import query\r\n",
    "app/__main__.py": "def main():\n    import claude_agent_sdk\n",
    "agent.ts": 'import {\n  query,\n} from "@anthropic-ai/claude-agent-sdk";\n',
    "other.py": "# import claude_agent_sdk\nimport claude_agent_sdk_helper\n",
}


@pytest.mark.parametrize(
    ("line", "profile"),
    [
        ("python agent.py task", "claude"),
        ("env A=/b .venv/bin/python3.12 -u agent.py", "claude"),
        ("./agent.py", "claude"),
        ("uv run python -m app", "claude"),
        ("npx -y tsx agent.ts", "claude"),
        ("python other.py agent.py", None),
        ("python -m pytest agent.py", None),
        ("vim agent.py", None),
        ("python missing.py", None),
        ("python fifo.py", None),
    ],
)
def test_a_script_that_imports_the_claude_agent_sdk_gets_its_profile(workspace, monkeypatch, line, profile):
    monkeypatch.chdir(workspace)
    os.mkdir("app")
    os.mkfifo("fifo.py")
    for name, text in FILES.items():
        (workspace / name).write_text(text, encoding="utf-8")
    assert profile_for(line.split()) == profile
