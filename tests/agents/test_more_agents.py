"""With its profile, each of the further agents starts and does a small task with no question and no refusal."""

import json

import pytest

from tests.agents import more_agents
from tests.agents.real_agents import CHOSEN
from tests.agents.test_interactive import NO_CAPABILITIES, desk, logged  # noqa: F401
from tests.e2e.harness import GUARDFS
from tests.e2e.lived_in import make_repository
from tests.e2e.terminals import terminal  # noqa: F401

EDIT = "main.py\n```\n<<<<<<< SEARCH\n=======\nprint(1)\n>>>>>>> REPLACE\n```\ndone"

if not (NAMES := [name for name in more_agents.AGENTS if name in CHOSEN]):
    __test__ = False


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "options", [[], ["--unattended"]], ids=["attended in a fresh home", "unattended in a used one"]
)
def test_a_start_and_a_small_task_ask_nothing(desk, name, home, workspace, options):  # noqa: F811
    agent, model = desk.agent, desk.model
    make_repository(home, workspace)
    if options:
        model.aside_reply = "done"
        desk.start(*NO_CAPABILITIES)
        converse(desk, "say hello")
    if name == "aider":
        model.aside_reply = EDIT
    else:
        model.calls = [agent.write(workspace / "main.py", "print(1)\n"), agent.shell("cp main.py copy.py")]

    desk.start(GUARDFS, "run", *options, "--")
    converse(desk, "do the task")

    assert (workspace / ("main.py" if name == "aider" else "copy.py")).read_text() == "print(1)\n"
    assert model.last_headers["Authorization"] == f"Bearer {more_agents.KEY}"
    assert [row for row in logged() if row.get("event") in ("asked", "answered", "refused", "escape")] == []


def converse(desk, text):  # noqa: F811
    def was_heard():
        return text in json.dumps([desk.model.last_request, desk.model.asides])

    desk.say(text, was_heard)
    desk.finish_turn()
    desk.leave()
