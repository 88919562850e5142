"""Claude Code's own trust dialog inside a sandbox. Its answer would also bind a Claude on the host, so it asks."""

import json
import time

import pytest

from tests.agents.real_agents import CHOSEN, save
from tests.agents.test_interactive import desk  # noqa: F401
from tests.e2e.harness import GUARDFS
from tests.e2e.terminals import terminal  # noqa: F401


@pytest.mark.parametrize("name", [name for name in ["claude"] if name in CHOSEN])
@pytest.mark.parametrize("key", ["y", "n"])
def test_accepting_it_is_one_question_and_claude_works_on_after_either_answer(desk, home, workspace, key):  # noqa: F811
    state = home / ".claude.json"
    save(state, json.loads(state.read_text()) | {"projects": {}})
    ready, desk.agent.ready = desk.agent.ready, "Yes, I trust"

    desk.start(GUARDFS, "run", "--")
    time.sleep(1)  # the dialog takes no key at first
    if "❯ No" in desk.screen.text():
        desk.screen.send("Down")
    desk.screen.send("Enter")
    assert desk.answer(key)["target"] == str(state)
    desk.wait(lambda: ready in desk.screen.text(), "the agent's screen")
    desk.say("say hello")
    desk.finish_turn()
    desk.leave()

    project = json.loads(state.read_text())["projects"].get(str(workspace), {})
    assert bool(project.get("hasTrustDialogAccepted")) == (key == "y")
