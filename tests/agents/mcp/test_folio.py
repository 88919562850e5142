"""folio's tools against the usage of its CLI."""

from pathlib import Path

import pytest

from guardfs.base import places
from guardfs.frontends.mcp.arguments import checked_arguments, input_schema
from guardfs.schema.policy_file import validated
from guardfs.schema.tool_templates import command_for

EXAMPLE = Path(places.shipped("policy"), "examples/folio.toml")
TOOLS = {tool["name"]: tool for tool in validated("folio", EXAMPLE.read_bytes(), project=True)["tool"]}

# The time-out, the call with only what is required, and what the other parameters add. Each value is its own name.
USAGE = [
    (60, "status --json", ""),
    (60, "pending", ""),
    (60, "chunk-read file_path", ""),
    (60, "load client", ""),
    (60, "spec-diff spec_a spec_b", ""),
    (60, "graph-query client --json", "--node node --type decision --edges edges"),
    (120, "recall keywords more --json", "--client client --rerank --no-embedding --no-client-filter"),
    (120, "read file", ""),
    (120, "session-start user_input --json", "--client client"),
    (120, "save client", "--input=input --decisions=decisions --outputs=outputs --pending=pending"),
    (120, "verify file", ""),
    (120, "theme-verify file client", ""),
    (300, "review output_file", "--client client --spec spec --adversarial --parallel"),
    (300, "cite-audit spec", "--client client --output output"),
    (300, "audit", "--mode config --client client"),
]


def name_of(usage):
    return "folio_" + usage.split()[0].replace("-", "_")


def test_every_subcommand_is_a_tool():
    assert list(TOOLS) == [name_of(least) for _, least, _ in USAGE]


@pytest.mark.parametrize(("timeout", "least", "optional"), USAGE)
def test_a_tool_calls_its_subcommand_as_documented(timeout, least, optional):
    tool = TOOLS[name_of(least)]
    schema = input_schema(tool)
    values = {
        name: {"boolean": True, "array": [name, "more"], "string": each.get("enum", [name])[0]}[each["type"]]
        for name, each in schema["properties"].items()
    }

    def called_with(names):
        return command_for(tool, checked_arguments(tool, {name: values[name] for name in names}))

    start, json_flag, _ = f".venv/bin/python _cli.py {least}".partition("--json")
    assert called_with(schema["required"]) == f"{start} {json_flag}".split()
    assert called_with(values) == f"{start} {optional} {json_flag}".split()
    assert tool["timeout"] == timeout
