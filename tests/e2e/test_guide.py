"""The guide's commands run as they are written, and the manual's links lead somewhere."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from tests.e2e.guide import GUIDE, blocks
from tests.e2e.harness import GUARDFS, PATIENCE
from tests.e2e.lived_in import make_repository, on_host, write

BLOCKS = [block for page in sorted(GUIDE.glob("*.md")) for block in blocks(page.stem, "sh")]
AGENTS = ("claude", "codex")


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.splitlines()[0][:40])
def test_a_recipe_runs_as_written(block, home, workspace, scratch, monkeypatch):
    agent = '#!/bin/sh\ncase "$*" in *--help) exit; esac\ntouch worked && echo worked\n'
    write(home, {f"bin/{name}": agent for name in AGENTS} | {"notes/a": "", "library/a": "", "proj/start-agent": agent})
    write(workspace, {"packages/app/a": ""})
    on_host("chmod +x ~/bin/* start-agent", workspace)
    make_repository(home, workspace)
    monkeypatch.setenv("PATH", f"{home}/bin:{Path(GUARDFS).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(scratch / "run/agent"))

    with socket.socket(socket.AF_UNIX) as ssh_agent:
        ssh_agent.bind(os.environ["SSH_AUTH_SOCK"])
        output = on_host(f"exec </dev/null\n{block}", workspace)

    assert output.splitlines().count("worked") == len(re.findall(r"guardfs run .*-- (?!sh )", block))
    assert (workspace / "README").read_text() == "first\n"


@pytest.mark.parametrize(
    ("ending", "status"), [("echo > ~/a; true", 3), ("echo > ~/a; exit 7", 7), ("echo > ~/q; true", 0)]
)
def test_the_workflow_fails_on_a_refusal_and_keeps_the_review(ending, status, home, workspace, scratch):
    agent = f'#!/bin/sh\ncase "$*" in *--help) exit; esac\ntouch worked; {ending}\n'
    quiet = '[[path]]\nglob = "~/q"\nwrite = "deny"\nquiet = true\n'
    write(home, {"bin/claude": agent, ".config/guardfs/policy.toml": quiet})
    (home / "bin/claude").chmod(0o755)
    variables = os.environ | {"PATH": f"{home}/bin:{Path(GUARDFS).parent}:{os.environ['PATH']}", "RUNNER_TEMP": scratch}
    options = {"cwd": workspace, "env": variables, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}

    steps = re.findall(r"(?m)^ +run: (guardfs .*)", blocks("ci", "yaml")[0])
    statuses = [subprocess.run(["bash", "-ec", step], **options).returncode for step in steps]

    review = json.loads((scratch / "review.json").read_text())
    assert (statuses, review["status"]) == ([status, 0], 7 if status == 7 else 0)
    assert [each["path"] for each in review["changes"]] == [f"{workspace}/worked"]
    assert [each["path"] for each in review["refused"]] == [f"{home}/a"] * bool(status)


def test_each_link_in_the_manual_leads_to_a_file_and_a_heading():
    top = GUIDE.parents[1]
    broken = []
    for page in (*top.glob("*.md"), *top.glob("docs/**/*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.is_file() else []
            anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, name, anchor))
    assert broken == []
