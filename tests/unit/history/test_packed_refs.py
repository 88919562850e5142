"""`rewind --git` takes back only the run's commits, whoever has packed the refs meanwhile."""

import os
import subprocess

import pytest

from guardfs.git.layout import find_repository
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.journal import Claim
from guardfs.history.checkpoints.rewind import plan_rewind, rewind
from tests.unit.history.test_repositories import project, repository, shell  # noqa: F401

PACK, COMMIT = "git pack-refs --all", "git commit -q --allow-empty -m"
ELSEWHERE = f"git -C ../other {COMMIT[4:]}"


def refs(top):
    listing = subprocess.check_output(
        ["git", "for-each-ref", "--format=%(refname:short)=%(*subject)%(subject)"], cwd=top
    )
    return set(listing.decode().split())


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([f"{COMMIT} run; git branch new; {PACK}"], "main=first side=first"),
        ([f"{COMMIT} run; git branch new", PACK], "main=first side=first"),
        (
            [f"{COMMIT} run; {PACK}", f"git tag -am. v main~; {PACK}", f"{COMMIT} more; {PACK}"],
            "main=first side=first v=first.",
        ),
        ([f"{COMMIT} run; {PACK}", f"{ELSEWHERE} mine; {PACK}", f"{COMMIT} more; {PACK}"], "main=first side=mine"),
        ([f"{COMMIT} run", f"{ELSEWHERE} mine", PACK], "main=first side=mine"),
        ([f"{COMMIT} run; {PACK}", f"{COMMIT} mine; {PACK}"], None),
        ([f"{COMMIT} run; {PACK}", f"{COMMIT} mine", PACK], None),
        ([f"{COMMIT} run; {PACK}", f"{COMMIT} mine; {PACK}", f"{COMMIT} more; {PACK}"], None),
        ([PACK, f"git branch mine; {PACK}", f"{COMMIT} run; {PACK}"], None),
    ],
)
def test_the_persons_refs_stay_and_the_runs_go(repository, turns, expected):  # noqa: F811
    """The run and the person take turns. With nothing `expected`, the repository must be left alone, and named."""
    top, history = repository.top, repository.history
    shell(top, "git worktree add -q ../other -b side")
    start = history.begin_run("run", "agent", find_repository(str(top), os.environ["HOME"]), is_heard=True)
    for number, script in enumerate(turns):
        shell(top, script)
        if number % 2 == 0:
            history.journal.add(f"{top}/.git", Claim(Command(number), is_tree=True))
        history.take("run")
        history.journal.release(history.journal.copy())
    history.end_run("run")
    history.journal.close(is_recorded=True)
    at_end = refs(top)

    result = rewind(history, plan_rewind(history, start, git=True))

    assert (refs(top), list(result.left)) == ((set(expected.split()), []) if expected else (at_end, [f"{top}/.git"]))
    shell(top, "git fsck")
    rewind(history, plan_rewind(history, result.before))
    assert refs(top) == at_end


def test_refs_of_which_there_is_no_copy_are_not_taken_for_the_runs(repository):  # noqa: F811
    top = repository.top
    shell(top, f"git branch side; {PACK}; chmod 0 .git/packed-refs")
    repository.run(f"chmod 644 .git/packed-refs; git branch new; {PACK}")

    repository.rewind(git=True)

    assert refs(top) >= {"main=first", "side=first"}
