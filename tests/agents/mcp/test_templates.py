import argparse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardfs.base.errors import PolicyError, UsageError
from guardfs.core.policy.rules import Document, Layer
from guardfs.core.policy.trust import declared_tools
from guardfs.frontends.mcp.arguments import checked_arguments, input_schema
from guardfs.schema.policy_file import validated
from guardfs.schema.tool_templates import command_for, fixed_words


def tool_from(argv, parameters="", name="t"):
    text = f'[[tool]]\nname = "{name}"\ndescription = "d"\nargv = {argv}\n[tool.parameters]\n{parameters}'
    return validated("policy.toml", text.encode(), project=True)["tool"][0]


def argv_of(tool, **arguments):
    return command_for(tool, checked_arguments(tool, arguments))


SEARCH = tool_from(
    '["cli", "search", "{words}", "{client}", "--note={note}", "{deep}", "{limit}", "--json"]',
    """
    words = { type = "array" }
    client = { flag = "--client" }
    note = { required = false }
    deep = { type = "boolean", flag = "--deep" }
    limit = { type = "integer", flag = "-n" }
    """,
)


def test_each_type_fills_its_place():
    argv = argv_of(SEARCH, words=["a b", "中"], client="$(x)", note="--x={client}", deep=True, limit=2.0)
    assert argv[2:] == ["a b", "中", "--client", "$(x)", "--note=--x={client}", "--deep", "-n", "2", "--json"]


def test_what_is_absent_null_or_false_is_left_out():
    assert argv_of(SEARCH, words=["a"], client=None, deep=False) == ["cli", "search", "a", "--json"]


def test_a_parameter_is_required_unless_it_has_a_flag_or_says_otherwise():
    assert input_schema(SEARCH)["required"] == ["words"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "'words' is a required"),
        ({"words": []}, "`words`"),
        ({"words": "a"}, "`words`"),
        ({"words": ["a", "--force"]}, "`words` starts with a dash"),
        ({"words": ["a"], "client": "-x"}, "`client` starts with a dash"),
        ({"words": ["a"], "limit": -1}, "`limit` starts with a dash"),
        ({"words": ["a"], "limit": True}, "`limit`"),
        ({"words": ["a"], "deep": "yes"}, "`deep`"),
        ({"words": ["a\0"]}, "NUL"),
        ({"words": ["a"], "other": 1}, "'other' was unexpected"),
    ],
)
def test_bad_arguments_are_named(arguments, named):
    with pytest.raises(UsageError, match=named):
        argv_of(SEARCH, **arguments)


def test_a_dash_passes_after_the_end_of_options_and_among_choices():
    tool = tool_from('["grep", "{mode}", "--", "{text}"]', 'mode = { choices = ["-E", "-F"] }\ntext = {}')
    assert argv_of(tool, mode="-F", text="--help") == ["grep", "-F", "--", "--help"]
    with pytest.raises(UsageError, match="`mode`"):
        argv_of(tool, mode="-r", text="x")


def test_an_empty_value_cannot_uncover_a_dash():
    with pytest.raises(UsageError, match="dash"):
        argv_of(tool_from('["cat", "{name}-old"]', "name = {}"), name="")


def test_other_braces_stay_text():
    tool = tool_from('["jq", "{{name}}", "{a: 1}", "{}", "{file}", "-c"]', "file = {}")
    assert argv_of(tool, file="f") == ["jq", "{name}", "{a: 1}", "{}", "f", "-c"]
    assert fixed_words(tool) == ("jq", "{name}", "{a: 1}", "{}")


TEXTS = st.lists(st.sampled_from(["-", "--", "deep", "json", "=", " ", "{note}", "\\1", "é", "x"]), max_size=3).map(
    "".join
)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(words=st.lists(TEXTS, min_size=1, max_size=3), client=TEXTS, note=TEXTS.map("n".__add__))
def test_a_program_reads_back_the_values_or_the_call_is_refused(words, client, note):
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="+")
    for option in ("--client", "--note"):
        parser.add_argument(option)
    for option in ("--deep", "--json"):
        parser.add_argument(option, action="store_true")
    try:
        argv = argv_of(SEARCH, words=words, client=client, note=note)
    except UsageError:
        assert any(value.startswith("-") for value in (*words, client))
    else:
        read = vars(parser.parse_args(argv[2:]))
        assert read == {"words": words, "client": client, "note": note, "deep": False, "json": True}


@pytest.mark.parametrize(
    ("argv", "parameters", "cause"),
    [
        ('["{a}"]', "a = {}", "must start with a program"),
        ('["x", "{a}"]', "", "names no parameter"),
        ('["x"]', "a = {}", "does not use the parameter a"),
        ('["x", "{a}{b}"]', "a = {}\nb = {}", "several parameters"),
        ('["x", "--{a}"]', "a = {}", "could name any option"),
        ('["x", "-o{a}"]', "a = {}", "could name any option"),
        ('["x", "--{a}=1"]', "a = {}", "could name any option"),
        ('["x", "b={a}"]', 'a = { flag = "-e" }', "word of its own"),
        ('["x", "{a}"]', 'a = { type = "boolean", choices = ["y"] }', "`choices` goes with"),
        ('["x", "{a}"]', 'a = { kind = "string" }', "unknown key"),
    ],
)
def test_a_faulty_template_is_refused_when_the_policy_loads(argv, parameters, cause):
    with pytest.raises(PolicyError, match=cause):
        tool_from(argv, parameters)


def test_a_project_cannot_pose_as_guardfs():
    with pytest.raises(PolicyError, match="guardfs's own"):
        tool_from('["x"]', name="guardfs_status")


def test_only_trusted_tools_count_and_the_users_outrank_the_projects():
    def document(layer, names, **keywords):
        return Document(layer, "", {"tool": [{"name": name, "argv": [layer.name]} for name in names]}, **keywords)

    documents = [
        document(Layer.USER, ["both"]),
        document(Layer.PROJECT, ["both", "own"], workspace="/second"),
        document(Layer.PROJECT, ["own", "new"], workspace="/second", trusted=False),
    ]
    found = {name: (tool["argv"], tool["folder"]) for name, tool in declared_tools(documents, "/first").items()}
    assert found == {"both": (["USER"], "/first"), "own": (["PROJECT"], "/second")}
