"""The mount plan, as a value."""

import random

import pytest

from guardfs.base.terms import NetworkMode
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.rules import Layer
from guardfs.core.sandbox.bubblewrap import Sources, prepare_sources, sandbox_arguments
from guardfs.core.sandbox.host import links_on_the_way, plan_for
from guardfs.core.sandbox.plan import Host, Kind, Mount, PlanOptions, plan_mounts
from guardfs.hints.notices import plan_notices
from tests.e2e.lived_in import write


@pytest.fixture
def planned(home, workspace):
    def plan(rules="", **options):
        write(home, {"rules.toml": rules})
        policy = load_policy([str(workspace)], policy_file=str(home / "rules.toml"), **options)
        return policy, plan_for(policy, layers=lambda paths: dict.fromkeys(paths, "/upper"))

    return plan


def deny(glob, access="write"):
    return f'[[path]]\nglob = "{glob}"\n{access} = "deny"\n'


def kinds(plan, root, *names):
    return [plan.mount_at(str(root / name)).kind for name in names]


def test_the_workspace_is_native_with_covers_over_what_is_protected(planned, home, workspace):
    write(workspace, {".git/objects/a": "", ".vscode/a": "", "docs/refs/a": "", "src/a": ""})

    policy, plan = planned(deny("docs/refs"))

    assert kinds(plan, workspace, "src/a", ".git/objects/a") == [Kind.NATIVE] * 2
    assert sorted(plan.covers) == [str(workspace / name) for name in (".git", ".vscode", "docs")]
    assert str(workspace / ".envrc") in plan.watched_only
    assert kinds(plan, home, "a", ".cache/a") == [Kind.OVERLAY, Kind.PRIVATE]
    assert plan_notices(policy, plan) == []


def test_no_rule_that_the_user_wrote_is_left_to_a_native_mount(planned, workspace):
    write(workspace, {"a/a/a": "", "b": "", ".git/objects/a": ""})
    (workspace / "link").symlink_to("a")
    chance, names = random.Random(11), ["a", "b", "absent", "link", ".git", "objects"]
    refused = native = 0
    for _ in range(60):
        glob = "/".join(chance.choices([*names, "a", "a", "*", "**"], k=chance.randint(1, 3)))
        policy, plan = planned(deny(glob, chance.choice(["read", "write"])))
        native += plan.mount_at(str(workspace)).kind is Kind.NATIVE
        assert plan.mount_at(str(workspace)).kind is Kind.NATIVE or plan_notices(policy, plan)
        for _ in range(60):
            path = str(workspace.joinpath(*chance.choices(names, k=chance.randint(1, 3))))
            if Layer.USER in (policy.judge_write(path).layer, policy.judge_read(path).layer):
                assert plan.mount_at(path).kind is Kind.OVERLAY, (glob, path)
                refused += 1
    assert refused > 200 and native > 10


def test_an_allowed_folder_that_holds_a_protected_file_stays_on_the_overlay(planned, home):
    write(home, {".codex/a": "", "out/a": ""})

    _, plan = planned(allow=[str(home / ".codex"), str(home / "out")])

    assert kinds(plan, home, ".codex/config.toml", "out/a") == [Kind.OVERLAY, Kind.NATIVE]


def test_a_cache_that_is_allowed_is_shared_but_guardfss_own_part_is_not(planned, home):
    write(home, {".cache/uv/a": ""})

    _, plan = planned(allow=[str(home / ".cache/uv")])
    assert kinds(plan, home, ".cache/uv/a", ".cache/pip") == [Kind.NATIVE, Kind.PRIVATE]

    _, plan = planned(allow=[str(home / ".cache")])
    assert kinds(plan, home, ".cache/guardfs/policy") == [Kind.OVERLAY]


def test_a_store_that_holds_a_secret_is_not_layered(planned, home):
    write(home, {".m2/repository/private/a": ""})
    assert planned()[1].mount_at(f"{home}/.m2/repository").source == "/upper"

    _, plan = planned(deny("~/.m2/repository/private", "read"))

    assert plan.mount_at(f"{home}/.m2/repository") == Mount(Kind.PRIVATE, f"{home}/.m2/repository")


def test_the_links_to_a_resolvers_file_are_all_found(scratch):
    write(scratch, {"run/real/stub.conf": ""})
    (scratch / "run/by").symlink_to("real")
    (scratch / "resolv.conf").symlink_to("home/../run/by/stub.conf")
    (scratch / "loop").symlink_to("loop")

    assert [each.path for each in links_on_the_way(f"{scratch}/resolv.conf")] == [
        f"{scratch}/resolv.conf",
        f"{scratch}/run/by",
    ]
    assert len(list(links_on_the_way(f"{scratch}/loop"))) == 40


def test_what_the_system_needs_is_shown_again_and_its_sockets_are_not(planned):
    resolver = Mount(Kind.READ_ONLY, "/run/systemd/resolve/stub-resolv.conf")
    host = Host(
        is_folder=lambda path: True,
        exists=lambda path: True,
        needed=[resolver, Mount(Kind.SYMLINK, "/etc/resolv.conf", resolver.path)],
        sockets=["/var/lib/a.sock"],
        copied=["/etc/ssh/ssh_config.d"],
    )

    plan = plan_mounts(planned()[0], host, PlanOptions())

    assert plan.mount_at(resolver.path) == resolver
    paths = ("/etc/resolv.conf", "/run/docker.sock", "/var/lib/a.sock", "/etc/ssh/ssh_config.d/a.conf")
    assert [plan.mount_at(path).kind for path in paths] == [Kind.READ_ONLY, Kind.MEMORY, Kind.MASKED, Kind.COPIED]


def test_sshs_includes_are_bound_from_a_copy_with_links_resolved(planned, scratch):
    write(scratch, {"lib/proxy.conf": "Host a\n", "include/own.conf": "Host b\n"})
    (scratch / "include/proxy.conf").symlink_to("../lib/proxy.conf")
    _, plan = planned()
    plan.add(Kind.COPIED, str(scratch / "include"))
    sources = Sources("/overlay", str(scratch / "private"), str(scratch / "scratch"))

    prepare_sources(plan, sources)

    arguments = sandbox_arguments(plan, sources, NetworkMode.OPEN)
    copy = scratch / arguments[arguments.index(str(scratch / "include")) - 1]
    assert copy.is_relative_to(sources.scratch) and not (copy / "proxy.conf").is_symlink()
    assert {each.name: each.read_text() for each in copy.iterdir()} == {
        "proxy.conf": "Host a\n",
        "own.conf": "Host b\n",
    }
