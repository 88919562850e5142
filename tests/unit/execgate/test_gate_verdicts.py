"""The gate's decision, without a sandbox. The table's lines are text: none is ever run."""

import os
import random
import shlex
import time

from guardfs.core.process import birth_times
from guardfs.core.process.procfs import TICK_NANOSECONDS, identify
from guardfs.core.process.tree import ByProcess, Launch
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.execgate.sandbox_view import SandboxView
from guardfs.execgate.verdicts import classify_launch
from tests.unit.commands.conftest import labelled  # noqa: F401
from tests.unit.commands.test_tables import CASES, CWD, holds, is_one_program


def test_each_row_that_is_one_program_gets_its_label(labelled):  # noqa: F811
    def report(case):
        argv = shlex.split(case["command"], comments=True)
        program = os.path.join(CWD if "/" in argv[0] else "/usr/bin", argv[0])
        return classify_launch(labelled, Launch(program, tuple(argv), CWD), program)

    cases = [case for case in CASES if is_one_program(case)]

    assert len(cases) > 100
    assert [case["command"] for case in cases if not holds(case, report(case))] == []


def test_the_view_resolves_links_as_the_kernel_does(workspace):
    plan = MountPlan()
    plan.add(Kind.READ_ONLY, "/")
    view = SandboxView(plan, Sources("", "", ""))
    (workspace / "a/b").mkdir(parents=True)
    for name, target in {"up": "..", "a/deep": "b", "a/b/whole": workspace / "a", "far": "a/b/whole/deep"}.items():
        (workspace / name).symlink_to(target)
    chance, names = random.Random(1), ["a", "b", "up", "deep", "whole", "far", "proj", "..", ".", ""]
    paths = [f"{workspace}/{'/'.join(chance.choices(names, k=4))}" for _ in range(2000)]

    assert [path for path in paths if view.real_path(path) != os.path.realpath(path)] == []


def test_a_tree_too_big_to_walk_counts_as_older(workspace, monkeypatch):
    moment = time.time_ns() - 10**9
    for name in "abc":
        (workspace / name).touch()

    assert birth_times.holds_nothing_older([str(workspace)], moment)
    monkeypatch.setattr(birth_times, "MAX_ENTRIES", 2)
    assert not birth_times.holds_nothing_older([str(workspace)], moment)


def test_a_folder_that_cannot_be_listed_counts_as_older(workspace):
    (workspace / "closed").mkdir(mode=0)

    assert not birth_times.holds_nothing_older([str(workspace)], time.time_ns() - 10**9)


def test_a_process_that_only_reuses_a_pid_inherits_nothing():
    own = identify(os.getpid()).identity
    launches = ByProcess()
    launches.put(own.pid, "ours")
    in_a_second = (time.clock_gettime_ns(time.CLOCK_BOOTTIME) + 10**9) // TICK_NANOSECONDS

    assert (launches.get(own), launches.of_pid(own.pid)) == ("ours", "ours")
    assert launches.get(own._replace(start_ticks=in_a_second)) is None
