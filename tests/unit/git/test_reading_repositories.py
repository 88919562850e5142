"""The readers against repositories that git itself made."""

import subprocess

import pytest

from guardfs.base.files import HOST
from guardfs.base.terms import RiskType, Severity
from guardfs.commands.classifier import Classifier
from guardfs.core.approval.requests import CommandRequest
from guardfs.core.policy.loading import load_policy
from guardfs.git.index import Index
from guardfs.git.layout import repository_at
from guardfs.git.refs import Refs
from guardfs.hints.clean_notes import removal_note
from tests.e2e.lived_in import write


def git(folder, *words):
    identity = ("-c", "user.name=n", "-c", "user.email=e@example.com")
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, timeout=30)


@pytest.fixture
def repository(workspace):
    write(workspace, {".gitignore": "out/\n*.log\n", "src/dist/a": ""})
    git(workspace, "init", "-qb", "main")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "first")
    return workspace


@pytest.mark.parametrize("option", ["--index-version=2", "--index-version=4", "--split-index"])
def test_each_format_of_index_tells_what_is_tracked(repository, option):
    git(repository, "update-index", option)
    index = Index(repository_at(f"{repository}/.git", HOST))

    assert [index.may_track(f"{repository}/{name}") for name in ("src/dist", "dist")] == [True, False]


@pytest.mark.parametrize("content", [b"", b"DIRC\0\0\0\2\0\0\0\1dist"])
def test_a_damaged_index_may_track_anything(repository, content):
    (repository / ".git/index").write_bytes(content)

    assert Index(repository_at(f"{repository}/.git", HOST)).may_track(f"{repository}/dist")


def test_a_linked_worktree_has_its_own_branch_and_the_shared_refs(repository, home):
    git(repository, "worktree", "add", "-b", "topic", home / "linked")
    git(repository, "pack-refs", "--all")
    refs = Refs(repository_at(f"{home}/linked/.git", HOST), HOST)

    assert (refs.branch, refs.has_branch("main"), refs.has_ref("other")) == ("topic", True, False)


@pytest.mark.parametrize(
    "command, expected",
    [
        ("git clean -fdX", "4 file(s): out/, src/中 é.log, z.mine"),
        ("git clean -fX out/a", "2 file(s): out/"),
        ("git clean -qf", "1 file(s): new"),
        ("git clean -fd -e new", "1 file(s): draft/"),
        ("git -C src clean -fx", "1 file(s): src/中 é.log"),
        ("git clean -fdx -- out draft", "3 file(s): draft/, out/"),
    ],
)
def test_a_question_about_clean_names_and_counts_all_that_goes(repository, home, command, expected):
    write(home, {".gitconfig": "[core]\nexcludesFile = ~/ignored\n", "ignored": "*.mine\n"})
    names = ["out/a", "out/deep/b", "src/中 é.log", "z.mine", "new", "draft/c"]
    write(repository, dict.fromkeys(names, ""))
    risk = {"risk_type": RiskType.DANGEROUS_COMMAND, "severity": Severity.HIGH}
    request = CommandRequest(**risk, command=command, cwd=str(repository), discards=(str(repository),))

    assert removal_note(request, ()) == f"It removes {expected}"
    assert all((repository / name).exists() for name in names)


def test_cleaning_one_ignored_file_puts_its_untracked_folder_at_stake(repository):
    classifier = Classifier(load_policy([str(repository)]))

    (finding,) = classifier.classify_line("git clean -fX src/out/deep/a src/b.log", str(repository)).findings

    assert f"untracked files in {repository}/src/out, {repository}/src/b.log." in finding.explanation
