"""A project's rule with a regular expression that would never finish."""

from tests.e2e.lived_in import write


def test_the_guard_asks_and_does_not_hang(run, workspace):
    write(workspace, {".guardfs.toml": '[[command]]\nprogram = "touch"\ntext = "(a+)+$"\n'})
    name = "a" * 60 + "z"

    result = run(f"touch b; touch {name}", answer="deny")

    assert [each["raw_command"] for each in result.questions] == [f"touch {name}"]
    assert [(workspace / each).exists() for each in ("b", name)] == [True, False]
