"""What the hints guess from made-up processes, and what the core makes of it. No command here is run."""

import os
import shlex
import time
from types import SimpleNamespace

import pytest

from guardfs.base.terms import Operation
from guardfs.commands.classifier import Classifier
from guardfs.core.approval.changes import Change
from guardfs.core.approval.exemptions import Claim, reason_for
from guardfs.core.approval.programs import is_agents_own
from guardfs.core.approval.tasks import Extent, Reach
from guardfs.core.policy.loading import load_policy
from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import Launch, Process, ProcessTree
from guardfs.hints import coreutils
from guardfs.hints.routine import claim_for
from guardfs.hints.tasks import below_the_agent, task_of
from guardfs.hints.temp_names import side_file
from tests.e2e.lived_in import make_repository, on_host, write


@pytest.fixture
def policy(home, workspace):
    write(workspace, {".gitignore": "dist\ngenerated\n", "dist/a": "", "generated/a": "", "src/a": ""})
    make_repository(home, workspace)
    write(workspace, {"README": "edited"})
    return load_policy([str(workspace)])


@pytest.fixture
def actor(workspace):
    """actor(line, its parent's line, ...), whose programs all lie in the workspace."""

    def process(line):
        argv = tuple(shlex.split(line))
        program = os.path.join(workspace, argv[0])
        made = Process(identify(os.getpid()), Launch(program, argv, str(workspace)))
        made._facts = {"cmdline": list(argv), "exe": program, "cwd": str(workspace)}
        return made

    def of(*lines):
        lineage = [process(line) for line in lines]
        return SimpleNamespace(lineage=lineage, process=lineage[0], processes=ProcessTree(["claude"]))

    return of


@pytest.mark.parametrize(
    ("line", "starter", "at_stake"),
    [
        ("git checkout -- .", "python -m pre_commit", ["README"]),
        ("git reset --hard HEAD", "node bin/lint-staged.js", ["README"]),
        ("git stash drop 0", "lefthook run", [".git/logs/refs/stash", ".git/refs/stash"]),
        ("git stash clear", "lefthook run", None),
        ("git clean -fd", "lefthook run", None),
        ("git reset --hard HEAD~1", "lefthook run", None),
        ("git --work-tree=src checkout -- .", "lefthook run", None),
        ("git reset --hard", "pre-commit.py", None),
        ("git reset --hard", "sh pre-commit", None),
        ("rm -rf dist generated", "make clean", ["dist", "generated"]),
        ("rm -rf src", "make clean", None),
        ("rm -rf dist build", "bash -c x", ["dist"]),
        ("rm -rf dist", "claude", ["dist"]),
        ("rm -rf dist src", "bash -c x", None),
        ("rm -rf dist ../elsewhere", "bash -c x", None),
        ("find src -type f -name *.pyc -delete", "bash -c x", ["src"]),
        ("find src -name *.py -delete", "bash -c x", None),
        ("find src ! -name *.pyc -delete", "bash -c x", None),
        ("find src -delete -name *.pyc", "bash -c x", None),
        ("find src -name *.pyc -o -type f -delete", "bash -c x", None),
        ("find -L src -name *.pyc -delete", "bash -c x", None),
        ("rm -rf generated", "bash -c x", None),
        ("npm install", "python x.py", None),
    ],
)
def test_a_claim_names_all_at_stake_and_holds_only_with_a_copy(policy, actor, workspace, line, starter, at_stake):
    acting = actor(line, starter)
    launch = acting.process.launch
    finding = Classifier(policy).classify_argv(launch.argv, launch.cwd, {}).findings[0]

    claim = claim_for(finding, launch, acting, policy, time.time_ns())

    assert (claim and sorted(os.path.relpath(each, workspace) for each in (*claim[0], *claim[1]))) == at_stake
    if claim:
        assert reason_for(claim, policy, lambda path: True)
        for missing in at_stake:
            assert reason_for(claim, policy, str(workspace / missing).__ne__) is None


def test_a_private_cache_is_a_copy(policy):
    assert "own copy" in reason_for(Claim([f"{policy.private[0]}/a"]), policy, lambda path: False)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".git/hooks/pre-push", True),
        (".husky/_/pre-push", True),
        (".vscode/pre-push", True),
        (".vscode/tasks.json", False),
        (".husky/.envrc", False),
        (".git/hooks/.envrc", False),
        (".git/config", False),
        ("src/a", False),
    ],
)
def test_a_file_is_only_a_hook_if_no_other_rule_protects_it(home, workspace, path, expected):
    make_repository(home, workspace)
    on_host("git config core.hooksPath .vscode", workspace)

    assert load_policy([str(workspace)]).is_only_a_hook(str(workspace / path)) is expected


@pytest.mark.parametrize(
    ("line", "name", "is_folder", "reaches"),
    [
        ("mkdir new", "new", True, [("new", Extent.NEW_FOLDER)]),
        ("gzip notes", "notes.gz", False, [("notes.gz", Extent.FILE), ("notes", Extent.FILE)]),
        ("tee notes.new", "notes.new", False, [("notes.new", Extent.FILE), ("notes", Extent.FILE)]),
        ("gzip .bashrc", ".bashrc.gz", False, None),
        ("touch other", "other", False, None),
    ],
)
def test_a_task_is_guessed_from_its_first_write(policy, actor, home, line, name, is_folder, reaches):
    write(home, {"notes": "", ".bashrc": ""})
    change = Change(Operation.CREATE, str(home / name), folder=is_folder)

    task = task_of(actor(line), policy, change, policy.judge_write(change.path, folder=is_folder))

    assert (task and list(task.reaches)) == (reaches and [Reach(str(home / path), extent) for path, extent in reaches])


def test_a_command_ends_below_the_agent(actor):
    acting = actor("rm a", "bash -c x", "node claude", "bash run.sh")

    assert below_the_agent(acting) == acting.lineage[:2]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["claude"], True),
        (["curl x", "claude", "bash -i"], True),
        (["curl x", "bash -c x", "claude"], False),
        (["curl x", "bash -i", "claude"], False),
        (["python claude", "bash -c x", "claude"], False),
        (["curl x"], False),
    ],
)
def test_a_script_with_the_agents_name_is_not_the_agent(policy, actor, lines, expected):
    assert is_agents_own(actor(*lines), policy) is expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.lock", ("a", False)), ("a~", ("a", False)), ("a.db-wal", ("a.db", True)), (".lock", None), ("a", None)],
)
def test_a_side_file_has_an_owner(name, expected):
    assert side_file(name) == expected


@pytest.mark.parametrize(("line", "expected"), [("git -C a status", True), ("git add status", False), ("vi", False)])
def test_only_a_git_command_that_looks_can_do_without_its_lock(actor, line, expected):
    assert coreutils.is_optional_lock(actor(line), "/a/.git/index.lock") is expected


def test_mv_removes_its_sources_and_cp_does_not(actor, workspace):
    assert coreutils.moved_away(actor("mv -f a b/ /c")) == (f"{workspace}/a", f"{workspace}/b")
    assert coreutils.moved_away(actor("cp a /c")) == ()
