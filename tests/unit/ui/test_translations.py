"""Whatever a person is shown exists in Chinese too."""

import ast
import math
import re
import string
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel, ValidationError

from guardfs.base import errors, places, settings
from guardfs.base.language import CATALOGUE_DIR, catalogue, language
from guardfs.cli.hook import _failure
from guardfs.cli.main import MODULES, main
from guardfs.schema.policy_file import PolicyFile, _problem

SENTENCE = r"\b[A-Z][a-z]* [a-z]+\b.*[.?]$"
SHOWING = {"say", "print", "input", "report_fault", *(name for name in vars(errors) if name.endswith("Error"))}
ENGLISH = {
    "api/approver.py": "for the programmer's log",
    "cli/main.py": "says that the locale cannot spell a text",
    "frontends/mcp/builtin_tools.py": "for the model",
    "frontends/mcp/results.py": "for the model",
    "frontends/mcp/server.py": "for the model",
    "hooks/config_entries.py": "marks a file as guardfs's own",
    "hooks/supply.py": "describes an extension to its agent",
}


def templates():
    for path in Path(places.PACKAGE_DIR).rglob("*.html"):
        yield from (text for _, text in re.findall(r"""\btr\((["'])(.*?)\1""", path.read_text()))
    for path in Path(places.PACKAGE_DIR).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "tr":
                assert isinstance(node.args[0], ast.Constant), f"{path}:{node.lineno} translates no literal"
                yield node.args[0].value


def placeholders(template):
    return {name for _, name, _, _ in string.Formatter().parse(template) if name}


def test_each_template_has_a_translation_with_the_same_placeholders():
    used = set(templates())
    assert len(used) > 100
    assert used - set(catalogue()) == set()
    assert [text for text in used if placeholders(text) != placeholders(catalogue()[text])] == []


def untranslated(path):
    """Sentences, and words given to an error or a message, that neither go through `tr` nor have a translation."""
    tree = ast.parse(path.read_text())
    skipped, shown = set(), set()
    for node in ast.walk(tree):
        name = getattr(node.func, "id", getattr(node.func, "attr", "")) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Expr | ast.JoinedStr):  # a docstring, or the parts of a text
            skipped.update(ast.iter_child_nodes(node))
        elif name == "tr":
            skipped.add(node.args[0])
        elif name in SHOWING or (name == "ValueError" and path.parent.name in ("schema", "hooks")):
            shown.update(node.args)
    for node in ast.walk(tree):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node] if isinstance(node, ast.Constant) else []
        text = "".join(part.value if isinstance(getattr(part, "value", 0), str) else "X" for part in parts)
        is_prose = re.search(r"[a-z]{2} [a-z]{2}", text) if node in shown else re.search(SENTENCE, text)
        if is_prose and node not in skipped and text not in catalogue():
            yield text


def test_no_message_stays_english():
    package = Path(places.PACKAGE_DIR)
    found = {str(path.relative_to(package)): list(untranslated(path)) for path in package.rglob("*.py")}
    assert {name: texts for name, texts in found.items() if texts and name not in ENGLISH} == {}
    assert [name for name in ENGLISH if not found[name]] == []


@pytest.mark.parametrize("subcommand", [[], *([name] for names in MODULES.values() for name in names)], ids=str)
def test_help_is_in_chinese(subcommand, monkeypatch, capsys):
    monkeypatch.setenv("GUARDFS_LANG", "zh")
    with pytest.raises(SystemExit, match="0"):
        main([*subcommand, "--help"])
    printed = capsys.readouterr().out
    assert "显示此帮助" in printed
    assert re.findall(r"(?m)^[a-z ]+:", printed) == []


@pytest.mark.parametrize(
    "line", ["", "x", "log --x", "log -n", "log --json=1", "lang x", "web --port x", "check", "check x --batch", "deny"]
)
def test_a_usage_error_is_in_chinese(line, monkeypatch, capsys):
    monkeypatch.setenv("GUARDFS_LANG", "zh")
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    printed = capsys.readouterr().err
    assert printed.startswith("用法")
    assert not re.search(r"argument|invalid|[a-z]{2} [a-z]{2}", printed.splitlines()[-1].partition(": ")[2])


def misfits(model):
    """Tables that give each key of a model, at any depth, each kind of wrong value."""
    for name, field in model.model_fields.items():
        values = [-1, 1 << 40, 0.5, math.inf, True, "", "\0", "x" * 5000, [], [1], {}, [{}]]
        kinds = [field.annotation]
        for kind in kinds:
            kinds += get_args(kind)
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                values += [shape for each in misfits(kind) for shape in (each, [each], {"x": each})]
        yield from ({name: value} for value in values)


def test_each_fault_in_a_policy_is_told_in_chinese(monkeypatch):
    monkeypatch.setenv("GUARDFS_LANG", "zh")
    told = {}
    for table in misfits(PolicyFile):
        try:
            PolicyFile.model_validate(table)
        except ValidationError as error:
            told |= {each["type"]: _problem(each, False) for each in error.errors() if each["type"] not in told}
    assert len(told) > 15
    assert [text for text in told.values() if re.search(r"[a-z]{2} [a-z]{2}", text)] == []


@pytest.mark.parametrize(
    ("folder", "blocked"), [(CATALOGUE_DIR, "已将其阻止。 耗时"), ("/missing", "is blocked. It took")]
)
def test_a_hook_blocks_in_chinese_or_else_in_english(monkeypatch, folder, blocked):
    monkeypatch.setenv("GUARDFS_LANG", "zh")
    monkeypatch.setattr("guardfs.base.language.CATALOGUE_DIR", folder)
    catalogue.cache_clear()
    assert blocked in _failure("It took too long.").reason


@pytest.mark.parametrize(
    ("variables", "saved", "expected"),
    [
        ({}, None, "en"),
        ({"LANG": "zh_CN.UTF-8"}, None, "zh"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "de_DE"}, None, "en"),
        ({"LANG": "zh_CN.UTF-8"}, "en", "en"),
        ({"PI_LANG": "zh-CN"}, "en", "zh"),
        ({"PI_LANG": "zh", "GUARDFS_LANG": "en"}, "zh", "en"),
        ({"GUARDFS_LANG": "klingon"}, "zh", "zh"),
    ],
)
def test_variables_outrank_the_saved_language_which_outranks_the_locale(monkeypatch, variables, saved, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if saved:
        settings.save("language", saved)
    assert language() == expected
