import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from guardfs.base.terms import RiskType, Severity
from guardfs.core.approval.requests import CommandRequest
from guardfs.core.policy.loading import load_policy
from guardfs.history.changes.command_recorder import CommandRecorder


def request_for(command, *paths):
    risk = {"risk_type": RiskType.DANGEROUS_COMMAND, "severity": Severity.HIGH}
    return CommandRequest(**risk, command=command, discards=tuple(map(str, paths)))


def discards_of(run, workspace):
    return CommandRecorder(run.copies, load_policy([str(workspace)]))


def approve(run, workspace, command, *paths):
    discards, request = discards_of(run, workspace), request_for(command, *paths)
    steps = discards.keep(request)
    subprocess.run(shlex.split(command), cwd=workspace, check=True, capture_output=True, timeout=30)
    discards.settle(request, steps)


@pytest.fixture
def repository(workspace):
    (workspace / "src").mkdir()
    for name in ("src/edited", "src/staged", "src/removed", "clean"):
        (workspace / name).write_text("committed")
    (workspace / ".gitignore").write_text("ignored\n")
    script = """git init -q; git add .; git -c user.name=n -c user.email=e@example.com commit -qm first
        echo work > src/edited; chmod +x src/edited; echo work > src/staged; echo work > src/added
        git add src/staged src/added; rm src/removed
        mkdir -p new/empty ignored; echo work > 'new/a b'; echo work > ignored/file"""
    subprocess.run(["sh", "-ec", script], cwd=workspace, check=True, timeout=30)
    return workspace


def without_git(seen):
    return {path: each for path, each in seen.items() if "/.git/" not in path}


@pytest.mark.parametrize("command", ["git reset --hard", "git checkout .", "git clean -fd", "git -C . clean -fdx"])
def test_what_git_discards_comes_back(run, repository, picture, command):
    before = without_git(picture(repository))
    approve(run, repository, command, repository)
    assert without_git(picture(repository)) != before

    assert run.undo().refusals == []
    assert without_git(picture(repository)) == before


def test_a_huge_ignored_folder_does_not_stop_a_reset_from_being_kept(new_run, repository):
    (repository / "ignored/huge").write_bytes(b"x" * 2000)
    discards = discards_of(new_run(size=1000), repository)

    assert discards.survey(request_for("git reset --hard", repository)).beyond == []
    assert discards.survey(request_for("git clean -fdx", repository)).beyond == [str(repository / "ignored/huge")]


def test_a_removed_tree_comes_back_with_its_folders_modes_and_times(run, repository, picture):
    (repository / "src/link").symlink_to("edited")
    os.mkfifo(repository / "src/pipe")
    (repository / "src").chmod(0o750)
    os.utime(repository / "src", (1, 1))
    before = picture(repository)
    approve(run, repository, "rm -rf src", repository / "src")

    assert run.undo().refusals == []
    assert picture(repository) == before
    assert (repository / "src").stat().st_mtime == 1


async def test_a_file_that_the_overlay_kept_too_comes_back_once(run, repository, picture):
    (repository / "src").chmod(0o700)
    before = picture(repository)
    discards, request = discards_of(run, repository), request_for("rm -r src", repository / "src")
    steps = discards.keep(request)
    await run.remove(repository / "src/edited")
    shutil.rmtree(repository / "src")
    discards.settle(request, steps)

    assert run.undo().refusals == []
    assert picture(repository) == before


def test_only_what_the_command_destroyed_stays_in_the_store(run, repository):
    approve(run, repository, "find src -name edited -delete", repository / "src")

    assert [step.path for step in run.store.of(run.session)] == [str(repository / "src/edited")]
    assert len(run.held()) == 1


def test_nothing_outside_is_copied_through_a_link(run, workspace, outside):
    (outside / "secret").write_text("secret")
    (workspace / "link").symlink_to(outside)
    request = request_for("rm -r link link/secret", workspace / "link", workspace / "link/secret")

    assert discards_of(run, workspace).survey(request).names == [str(workspace / "link")]


COMMIT = "git add -f .; git -c user.name=n -c user.email=e@example.com commit -qm next"


@pytest.mark.parametrize(
    ("prepare", "command", "name"),
    [
        (f"{COMMIT}; git tag old; git rm -rq ignored; {COMMIT}; mkdir ignored", "git reset --hard old", "ignored/file"),
        (f"{COMMIT}; git branch old; git rm -q clean; {COMMIT}", "git checkout -f old", "clean"),
        (f"git rm -q clean; {COMMIT}", "git checkout HEAD~ -- .", "clean"),
        (f"git rm -q clean; {COMMIT}", "git restore --source=HEAD~ .", "clean"),
        ("git update-index --assume-unchanged clean", "env A=1 git reset --hard", "clean"),
        ("rm -r src", "git reset --hard", "src"),
        ("true", "git clean -fd -e '!ignored'", "ignored/file"),
    ],
)
def test_a_file_that_status_does_not_list_is_kept_too(run, repository, prepare, command, name):
    subprocess.run(["sh", "-ec", prepare], cwd=repository, check=True, timeout=30)
    (repository / name).write_text("precious")
    approve(run, repository, command, repository)
    assert not (repository / name).is_file() or (repository / name).read_text() != "precious"

    places = [repository / name, *(Path(each.copy) for each in run.undo().refusals if each.copy)]

    assert "precious" in [place.read_text() for place in places if place.is_file()]
