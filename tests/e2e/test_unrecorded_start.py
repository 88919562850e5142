"""A run whose first checkpoint fails."""

import subprocess

import pytest

from tests.e2e.harness import GUARDFS, PATIENCE, guardfs


@pytest.mark.parametrize("options, starts", [(["--unattended"], False), (["--unattended", "--no-checkpoints"], True)])
def test_an_unattended_run_does_not_go_on_unrecorded(home, workspace, options, starts):
    (store := home / ".local/state/guardfs/history").mkdir(parents=True)
    (store / "history.sqlite").mkdir()  # so the store cannot be opened

    result = guardfs("run", *options, "--", "touch", "ran", cwd=workspace)

    assert ((workspace / "ran").exists(), result.returncode == 0) == (starts, starts), result.stderr
    assert ("needs its first checkpoint" in result.stderr, "Traceback" in result.stderr) == (not starts, False)


def test_a_full_disk_is_named_with_its_remedy():
    with open("/dev/full", "w") as full:
        result = subprocess.run([GUARDFS, "status"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=PATIENCE)

    assert result.returncode != 0
    assert result.stderr.startswith("guardfs: The disk is full (No space left on device). Free some space")
