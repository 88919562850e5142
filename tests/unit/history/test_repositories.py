"""What a rewind does to repositories that git itself made and changed."""

import os
import shutil
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from guardfs.git.layout import find_repository
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.rewind import plan_rewind, rewind
from guardfs.history.git_damage import RecordedRepository, damage_between
from tests.e2e.lived_in import write

REFTABLES = Path(__file__).parents[2] / "fixtures/reftable/repositories.tar.gz"
PROMISED = "git gc -q; for pack in .git/objects/pack/*.pack; do touch ${pack%pack}promisor; done"


def shell(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True, timeout=60)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Project:
    def __init__(self, history):
        self.history, self.top = history, Path(history.workspace)

    def run(self, act):
        """Returns whether the run is said to have damaged the repository."""
        history, repository = self.history, find_repository(str(self.top), os.environ["HOME"])
        self.start = history.begin_run("run", "agent", repository)
        shell(self.top, act) if isinstance(act, str) else act()
        states = self.start.state, history.end_run("run").state
        pictures = (RecordedRepository(self.start.git_dirs, history.entries.all_at(at), history.read) for at in states)
        return bool(repository and damage_between(*pictures))

    def rewind(self, **options):
        return rewind(self.history, plan_rewind(self.history, self.start, **options))


@pytest.fixture
def project(home, workspace):
    write(home, {".gitconfig": "[user]\nname = n\nemail = e@example.com\n"})
    with closing(History(str(workspace))) as history:
        yield Project(history)


@pytest.fixture
def repository(project):
    shell(project.top, "git init -q --template= -b main; echo one >a; git add a; git commit -qm first")
    return project


@pytest.fixture
def become(home, workspace):
    """Gives the workspace's git folder the files that it had at one stage of a reftable repository's life."""
    with tarfile.open(REFTABLES) as archive:
        archive.extractall(home / "stages")

    def become(stage):
        shutil.rmtree(workspace / ".git", ignore_errors=True)
        shutil.copytree(home / "stages" / stage, workspace / ".git")

    return become


@pytest.mark.parametrize(
    "upkeep",
    [
        "git gc -q --prune=now",
        "git prune",
        "git maintenance run --task=loose-objects; git maintenance run --task=loose-objects",
        "git commit -q --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now",
    ],
)
def test_upkeep_is_no_damage(repository, upkeep):
    shell(repository.top, "echo unreachable | git hash-object -w --stdin")

    assert not repository.run(upkeep)
    assert repository.rewind().done == []


@pytest.mark.parametrize(
    "preparation, lost",
    [
        ("true", "objects/$(git rev-parse HEAD:a | sed 's,..,&/,')"),
        ("git maintenance run --task=loose-objects; git prune-packed", "objects/pack/*"),
        ("git update-index --split-index", "sharedindex.*"),
        (
            PROMISED,
            "objects/pack/*.promisor",
        ),
        (PROMISED, "objects/pack"),
        ("git lfs install --local; git lfs track big; echo data >big; git add .; git commit -qm big", "lfs"),
    ],
)
def test_what_git_needs_comes_back(repository, preparation, lost):
    shell(repository.top, preparation)
    before = contents(repository.top)

    assert repository.run(f"rm -rf .git/{lost}")
    assert (repository.rewind().left, contents(repository.top)) == ({}, before)


def test_a_large_file_that_may_have_been_pruned_comes_back_with_no_alarm(repository):
    shell(repository.top, "git lfs install --local; git lfs track big; echo data >big; git add .; git commit -qm big")
    before = contents(repository.top)

    assert not repository.run("rm -r .git/lfs/objects/*")
    assert (repository.rewind().left, contents(repository.top)) == ({}, before)


def test_a_reftable_repository_is_sound_after_commits_and_gc(project, become):
    become("start")
    assert not project.run(lambda: become("packed"))
    assert plan_rewind(project.history, project.start).repository == "left"


def test_a_lost_reftable_comes_back(project, become):
    become("third")
    before = contents(project.top)

    assert project.run("rm .git/reftable/*.ref")
    assert (project.rewind().left, contents(project.top)) == ({}, before)


def test_the_persons_commit_in_a_reftable_repository_stays_unless_forced(project, become):
    become("start")
    first = contents(project.top)
    project.run(lambda: become("second"))
    become("third")
    persons = contents(project.top)

    assert (list(project.rewind(git=True).left), contents(project.top)) == ([f"{project.top}/.git"], persons)
    assert (project.rewind(git=True, force=True).left, contents(project.top)) == ({}, first)


def test_the_runs_commit_in_a_reftable_repository_is_taken_back(project, become):
    become("start")
    first = contents(project.top / ".git/reftable")
    project.run(lambda: become("second"))

    assert (project.rewind(git=True).left, contents(project.top / ".git/reftable")) == ({}, first)


@pytest.mark.parametrize("has_git", [True, False])
def test_jujutsus_folder_is_a_repository_and_not_work(project, has_git):
    files = ("repo/store/type", "repo/op_store/operations/1", "repo/op_heads/heads/1", "working_copy/checkout")
    write(project.top / ".jj", dict.fromkeys(files, "one"))
    shell(project.top, "git init -q" if has_git else "true")
    first = contents(project.top / ".jj")

    project.run("echo work >a; cd .jj/repo; mv op_heads/heads/1 op_heads/heads/2; echo two >op_store/operations/2")
    later = contents(project.top / ".jj")

    assert [change.path for change in project.history.changes(project.start)] == [f"{project.top}/a"]
    assert (project.rewind().left, contents(project.top / ".jj")) == ({}, later)
    assert (project.rewind(git=True).left, contents(project.top / ".jj")) == ({}, first)
    project.run("rm -r .jj")
    assert (project.rewind().left, contents(project.top / ".jj")) == ({}, first)


def test_a_folder_named_like_a_bare_repository_may_just_hold_the_workspace(home):
    write(top := home / "app.git/main", {"node_modules/a": "", "remote.git/refs/heads/build/a": ""})
    with closing(History(str(top))) as history:
        assert list(history.gaps(history.begin_run("run", "agent"))) == [f"{top}/node_modules"]
