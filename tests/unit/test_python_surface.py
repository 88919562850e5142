"""The Python interface's names, options and `check`, none of which needs a sandbox."""

import dataclasses
import inspect
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

import guardfs
from guardfs.api.options import options_from
from guardfs.api.sandbox import Options
from guardfs.runtime.run.prepare import RunOptions


def members(kind):
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return {name for name in (*vars(kind), *fields) if not name.startswith("_")}


def test_importing_guardfs_loads_nothing_else():
    program = "import sys; before = set(sys.modules); import guardfs; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "guardfs\n"


def test_each_public_name_is_documented_and_the_twins_match():
    page = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    names = {member for name in guardfs.__all__ for member in (name, *members(getattr(guardfs, name)))}
    assert names - documented == set()
    assert members(guardfs.Sandbox) ^ members(guardfs.AsyncSandbox) == {"close", "aclose"}
    for name in members(guardfs.Sandbox) - {"close", "session", "workspace"}:
        assert inspect.signature(getattr(guardfs.Sandbox, name)) == inspect.signature(
            getattr(guardfs.AsyncSandbox, name)
        )


def test_each_flag_of_run_is_a_typed_keyword():
    text = subprocess.check_output([sys.executable, "-m", "guardfs", "run", "--help"], text=True)
    flags = {flag.replace("-", "_") for flag in re.findall(r"(?m)^  --(?:no-)?([a-z-]+)", text)}
    assert flags == set(Options.__annotations__)
    with pytest.raises(guardfs.UsageError) as caught:
        options_from({"unknown": 1}, ["x"])
    assert set(re.findall(r"\w+", str(caught.value).partition(": ")[2])) == {*flags, "workspace"}


def test_keywords_are_the_flags_of_run(home):
    assert options_from({}, ["x"]) == RunOptions(("x",))
    given = {"allow": "~/a", "allow_host": ["a.example", "b.example"], "guard": ["-g"], "timeout": math.inf}
    assert options_from(given | {"checkpoints": False, "exec_gate": True, "draft": True}, ["x"]) == RunOptions(
        ("x",),
        allow=(f"{home}/a",),
        allowed_hosts=("a.example", "b.example"),
        guard=("-g",),
        timeout=math.inf,
        checkpoints=False,
        draft=True,
    )


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"alow": "x"}, "no option alow. Choose from: allow,"),
        ({"network": "sometimes"}, "choose from"),
        ({"network": False}, "what --network takes"),
        ({"draft": "no"}, "what --draft takes"),
        ({"policy": ["a", "b"]}, "what --policy takes"),
        ({"timeout": -1}, "not a number of seconds"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, complaint):
    with pytest.raises(guardfs.UsageError, match=complaint):
        options_from(keywords, ["x"])


def test_check(workspace):
    report = guardfs.check("make && git push -f", cwd=workspace)
    assert (repr(report.decision), [each.raw_command for each in report.findings]) == ("'ask'", ["git push -f"])
    assert guardfs.check("ls", cwd=workspace) == guardfs.Report(decision="allow", findings=[])
    with pytest.raises(guardfs.UsageError, match="not a shell line"):
        guardfs.check(["git", "push", "-f"])
    (policy := workspace.parent / "policy.toml").write_text('[[path]]\nglob = ["~/x"]\nwrite = "deny"\n')
    assert guardfs.check("touch ~/x", cwd=workspace, policy=policy).decision == "deny"
