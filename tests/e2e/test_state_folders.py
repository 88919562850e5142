"""For an agent with no profile, one question covers its own folders of state, and no more."""

import json

import pytest

from tests.e2e.harness import PYTHON, answer
from tests.e2e.lived_in import write

AGENT = f"""#!{PYTHON} -IS
import os, sys
for step in sys.argv[1:]:
    if step.startswith("!"):
        os.system(step[1:])
        continue
    try:
        os.makedirs(os.path.dirname(path := os.path.expanduser("~/" + step)), exist_ok=True)
        with open(path, "w") as file:
            file.write("new")
    except OSError:
        pass
"""


@pytest.fixture
def agent(start, workspace):
    def begin(name, *steps):
        write(workspace, {name: AGENT})
        (workspace / name).chmod(0o755)
        return start([f"./{name}", *steps])

    return begin


def test_one_question_names_and_covers_its_folders(agent, home):
    write(home, {".acme/history": "old", ".acme-old/a": "old"})
    own = [".config/acme/state.json", ".acme/history", ".local/share/acme/a/b", ".local/state/acme/log"]
    others = [".acme/.envrc", ".acme-old/a", ".config/other"]
    running = agent("acme-cli", *own, ".cache/acme/a", *others)

    question = running.question()
    answer(question, "approve", scope="task")
    result = running.finish("deny")

    for shown in (".local/share/acme", ".config/acme", "no profile"):
        assert shown in json.dumps(question)
    assert [each["path"] for each in result.questions[1:]] == [str(home / each) for each in others]
    assert [(home / each).read_text() for each in own] == ["new"] * 4


def test_a_models_command_and_a_linked_folder_get_the_usual_question(agent, home):
    write(home, {".acme/a": "old", "notes/a": "old", ".config/keep": ""})
    (home / ".config/acme").symlink_to(home / "notes")

    questions = agent("acme", "!/bin/cp /dev/null ~/.acme/a", ".config/acme/a", ".acme/b").finish("deny").questions

    assert ["task" in each["scopes"] for each in questions] == [False, False, True]
    assert ".config/acme" not in questions[2]["notes"][0].partition("which may then")[2]


def test_a_name_opens_no_folder_that_all_programs_share(agent, home):
    write(home, {".config/other/a": "old"})

    (question,) = agent("config", ".config/other/a").finish("deny").questions

    assert "task" not in question["scopes"]
