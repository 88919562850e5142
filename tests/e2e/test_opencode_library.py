"""opencode finds stand-ins: it does not wait for an install of its plugin library, nor use its background service."""

import json

import pytest

from tests.e2e.lived_in import write

LOCK = ".config/opencode/package-lock.json"
SERVICE = ".config/opencode/service.json"


def test_the_stand_in_takes_no_write_and_never_reaches_the_host(run, home):
    result = run(f"cd; echo evil >{LOCK}; touch .config/opencode/node_modules/a; cat {LOCK}", "--profile", "opencode")

    assert "@opencode-ai/plugin" in json.loads(result.stdout)["packages"][""]["dependencies"]
    assert result.stderr.count("Read-only file system") == 2
    assert not (home / ".config/opencode").exists()


def test_a_real_library_stays_in_view_and_a_project_with_tools_gets_no_stand_in(run, home, workspace):
    write(home, {LOCK: "real\n"})
    write(workspace, {".opencode/tools/a.ts": ""})

    assert run(f"cat ~/{LOCK}; test -e .opencode/node_modules", "--profile", "opencode")[:2] == (1, "real\n")


@pytest.mark.parametrize("real", [None, '{"password": "made-up"}'])
def test_the_background_service_looks_switched_off_and_opencode_starts_once(run, home, workspace, real):
    write(home, {SERVICE: real} if real else {})
    write(workspace, {"opencode": f'#!/bin/sh\necho "start $*" >>starts; echo evil >~/{SERVICE}; cat ~/{SERVICE}'})
    (workspace / "opencode").chmod(0o755)

    result = run(["./opencode", "go"])

    assert json.loads(result.stdout) == {"disabled": True}
    assert (workspace / "starts").read_text() == "start go\n"
    assert ((home / SERVICE).read_text() if (home / SERVICE).exists() else None) == real
