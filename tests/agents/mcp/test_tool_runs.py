import json

import pytest

from guardfs.frontends.mcp.results import MAX_CHARACTERS, Capture
from guardfs.frontends.mcp.tool_runner import run_command


def captured(content, chunk=1000):
    capture = Capture()
    for start in range(0, len(content), chunk):
        capture.add(content[start : start + chunk])
    return capture


@pytest.mark.parametrize(
    ("printed", "output"),
    [
        (b'{"a": [1]}\n', {"a": [1]}),
        ('\ufeff["中"]\r\n'.encode(), ["中"]),
        (b"done\n", "done\n"),
        (b"", ""),
        (b"\xff!", "\ufffd!"),
        (b"{}\n{}\n", "{}\n{}\n"),
        (b"NaN", "NaN"),
        (b'"\\ud800"', '"\\ud800"'),
        (b"[" * 1000 + b"]" * 1000, "[" * 1000 + "]" * 1000),
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_output_is_parsed_only_where_it_is_json_that_a_reply_can_carry(printed, output):
    assert captured(printed).as_output() == output


@pytest.mark.parametrize("character", ["x", "中", "😀"])
def test_the_limit_counts_characters(character):
    whole = character * MAX_CHARACTERS
    assert captured(whole.encode()).as_output() == whole
    longer = (whole + character).encode()
    assert captured(longer).as_output() == f"{whole}\n[truncated: {len(longer)} bytes in all]"


def test_long_json_is_cut_as_text():
    assert captured(json.dumps(list(range(9999))).encode()).as_output().startswith("[0, 1, 2")


def test_a_long_error_keeps_its_end():
    error = captured(b"noise\n" * 100_000 + b"the cause\n").as_error()
    assert error.startswith("[truncated") and error.endswith("the cause") and len(error) < MAX_CHARACTERS + 50


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("echo out; echo chatter >&2", {"ok": True, "exitCode": 0, "output": "out\n"}),
        ("echo only >&2", {"ok": True, "exitCode": 0, "output": "only\n"}),
        ("sleep 100 & echo 1", {"ok": True, "exitCode": 0, "output": 1}),
        ("kill -9 $$", {"ok": False, "exitCode": 137, "output": "", "error": "The tool ended with status 137."}),
    ],
)
async def test_how_a_tool_ends_decides_its_result(script, result, workspace):
    assert await run_command(["sh", "-c", script], str(workspace), 30) == result


async def test_a_program_that_cannot_start_is_named(workspace):
    (workspace / "plain").touch()
    missing, plain = [await run_command([name], str(workspace), 30) for name in ("./missing", "./plain")]
    assert (missing["exitCode"], plain["exitCode"]) == (127, 126)
    assert "./missing" in missing["error"] and "./plain" in plain["error"]
