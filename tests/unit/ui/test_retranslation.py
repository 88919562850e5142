"""The page puts a question that a guard worded in one language into the other."""

import tomllib
from pathlib import Path

import pytest

from guardfs.base.language import CATALOGUE_DIR, catalogue
from guardfs.frontends.web import retranslation

HEADING = "`{command}`: {effect}"


@pytest.mark.parametrize("command", ["git push -f", "rm -r . x; echo"])
def test_each_effect_of_a_command_changes_language_and_the_command_stays(monkeypatch, command):
    effects = tomllib.loads(Path(CATALOGUE_DIR, "commands.toml").read_text())
    pairs = [
        (HEADING.format(command=command, effect=english), catalogue()[HEADING].format(command=command, effect=chinese))
        for english, chinese in effects.items()
        if english.endswith(".") and "{" not in english
    ]
    assert len(pairs) > 50

    monkeypatch.setattr(retranslation, "language", lambda: "zh")
    assert [retranslation.retranslated(english) for english, _ in pairs] == [chinese for _, chinese in pairs]
    monkeypatch.setattr(retranslation, "language", lambda: "en")
    assert [retranslation.retranslated(chinese) for _, chinese in pairs] == [english for english, _ in pairs]
