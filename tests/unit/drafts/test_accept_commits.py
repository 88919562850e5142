import os

import pytest

COMMIT = "echo agent > a; echo n > new; git add -A; git commit -qm agent"


@pytest.fixture
def repository(project):
    project.person("git init -qb main; echo 1 | tee a b; git add -A; git commit -qm base")
    yield project
    project.person("git fsck --strict")


def state(project):
    """The branch, its commits, and `git status`."""
    return project.person("git branch --show-current; git log --format=%s; git status --short").splitlines()


@pytest.mark.parametrize("after", ["true", "git gc -q --prune=now", "git update-index --split-index"])
def test_a_branch_moves_and_what_the_person_staged_stays_staged(repository, after):
    repository.agent(f"{COMMIT}; git tag v1; echo more > loose; {after}")
    repository.person("echo me > b; git add b")
    shown = repository.plan()
    repository.person("touch a; git status; touch -r b b")
    assert [each.moves for each in shown.repositories] == [each.moves for each in repository.plan().repositories]
    assert repository.accept().is_finished
    assert state(repository) == ["main", "agent", "base", "M  b", "?? loose"]
    assert repository.person("git describe --tags; git log -g -1 --format=%gs") == "v1\ncommit: agent\n"


@pytest.mark.parametrize("packing", ["true", "git pack-refs --all"])
def test_the_drafts_branch_gets_its_own_name_once_the_person_has_committed(repository, packing):
    repository.person(packing)
    repository.agent(COMMIT)
    repository.person(f"echo me > b; git commit -qam mine; {packing}")
    assert repository.accept().is_finished
    assert state(repository) == ["main", "mine", "base", " M a", "?? new"]
    assert repository.person("git log --format=%s main-draft-d1") == "agent\nbase\n"


@pytest.mark.parametrize(
    ("person", "expected"),
    [
        ("true", ["topic", "agent", "base"]),
        ("git commit -qm mine --allow-empty", ["main", "mine", "base", " M a", "?? new"]),
    ],
)
def test_head_follows_the_draft_to_a_new_branch_unless_the_person_has_gone_on(repository, person, expected):
    repository.person("git branch old; git pack-refs --all")
    repository.agent(f"git switch -qc topic; {COMMIT}; git branch -D old")
    repository.person(person)
    assert repository.accept().is_finished
    assert state(repository) == expected
    assert repository.person("git branch --format='%(refname:short) %(subject)' | grep -v main") == "topic agent\n"


def test_commits_wait_while_only_a_file_is_accepted_and_a_draft_can_commit_again(repository):
    repository.agent(f"{COMMIT}; echo x > .envrc")
    repository.accept("new")
    assert state(repository) == ["main", "base", "?? new"]
    repository.accept()
    assert state(repository) == ["main", "agent", "base"]
    repository.agent("echo again > a; git commit -qam again")
    repository.accept()
    assert state(repository) == ["main", "again", "agent", "base"]


@pytest.mark.parametrize(
    ("damage", "reason"), [("chmod +w $blob; echo junk > $blob", "is damaged"), ("rm -f $blob", "are missing")]
)
def test_no_branch_moves_to_a_commit_that_is_not_whole(repository, damage, reason):
    repository.agent(f"{COMMIT}; blob=.git/objects/$(git rev-parse HEAD:new | sed 's,..,&/,'); {damage}")
    assert reason in repository.accept().left[".git"]
    assert state(repository) == ["main", "base", " M a", "?? new"]


def test_a_deleted_repository_goes_only_by_its_name(repository):
    repository.person("git clone -q . vendor")
    repository.agent("rm -rf .git vendor")
    assert repository.accept().left.keys() == {".git"}
    assert state(repository) == ["main", "base"]


def test_a_drafts_settings_run_nothing(repository, home):
    repository.agent(f"{COMMIT}; git config core.fsmonitor 'touch {home}/ran'")
    repository.accept()
    assert state(repository) == ["main", "agent", "base"]
    assert not (home / "ran").exists()


def test_a_moved_submodule_works_but_one_that_points_outside_is_protected(repository):
    repository.person("git -c protocol.file.allow=always submodule -q add ./ lib; git commit -qm lib")
    repository.agent("mv lib x; mv x lib; git mv lib moved; git commit -qm moved")
    assert repository.accept().is_finished
    assert state(repository) == ["main", "moved", "lib", "base"]
    repository.agent("git -C moved config core.worktree ../../../../notes")
    assert [os.path.basename(step.path) for step in repository.plan().protected] == ["config"]
