"""The units, under a `systemd --user` and a journald of the test's own."""

import json
import os
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.e2e.harness import PATIENCE, guardfs, wait_for
from tests.e2e.service_helpers import Bus, NotificationServer

MOUNT = "guardfs-mount@box.service"
STANDING = """
[[mount]]
name = "box"
source = "~"
mountpoint = "$XDG_RUNTIME_DIR/box"
workspaces = ["~/proj"]
"""
NO_CGROUP = (
    "This test starts a systemd user manager, which needs a machine booted with systemd and a cgroup to manage. "
    "tests/all gets both through sudo, and so does: tests/with-systemd tests/run"
)


def systemctl(*arguments, check=True):
    argv = ["systemctl", "--user", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=check).stdout.strip()


def install(expected_status=0):
    done = guardfs("install", "service")
    assert done.returncode == expected_status, done.stderr
    return done.stdout + done.stderr


def write_policy(home, text):
    (home / ".config/guardfs").mkdir(parents=True, exist_ok=True)
    (home / ".config/guardfs/policy.toml").write_text(text)


@pytest.fixture
def cgroup():
    tops = [mount.mountpoint for mount in psutil.disk_partitions(all=True) if mount.fstype == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    assert tops and os.access(tops[0] + own, os.W_OK) and os.path.isdir("/run/systemd/system"), NO_CGROUP
    folder = tempfile.mkdtemp(prefix="guardfs-", dir=tops[0] + own)
    yield folder

    def is_removed():
        for inner, _, _ in os.walk(folder, topdown=False):
            for pid in Path(inner, "cgroup.procs").read_text().split():
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(int(pid)).kill()
            with suppress(OSError):
                os.rmdir(inner)
        return not os.path.exists(folder)

    wait_for(is_removed, "the cgroup to empty")


@pytest.fixture
def journal(scratch):
    """A real journald, with a /run of its own. Gives a function that reads its entries."""
    run = scratch / "journald"
    run.mkdir()
    view = ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", run, "/run", "--tmpfs", "/var/log"]
    process = subprocess.Popen(
        ["bwrap", "--die-with-parent", "--unshare-user", "--unshare-net", *view, "/lib/systemd/systemd-journald"],
        stderr=subprocess.DEVNULL,
    )

    def entries(*matches):
        argv = ["journalctl", "-q", "-o", "json", "-D", run / "log/journal", *matches]
        printed = subprocess.run(argv, capture_output=True, timeout=PATIENCE, check=False).stdout
        return [json.loads(line) for line in printed.splitlines()]

    try:
        wait_for((run / "systemd/journal/socket").exists, "journald")
        yield entries
    finally:
        process.kill()
        process.wait(PATIENCE)


@pytest.fixture
def manager(cgroup, journal, home, scratch):
    """Gives a function that starts it. It uses neither the units nor the journal of the machine."""
    own = scratch / "units"
    (own / "service.d").mkdir(parents=True)
    for target in ("default", "basic", "shutdown"):
        (own / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    (own / "exit.target").write_text("[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\n")
    (own / "service.d/test.conf").write_text(f"[Service]\nRestartSec=0.2\nStandardOutput=append:{scratch}/output\n")
    environment = os.environ | {
        "SYSTEMD_UNIT_PATH": f"{home}/.config/systemd/user:{own}",
        "SYSTEMD_GENERATOR_PATH": str(scratch / "none"),
        "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": str(scratch / "none"),
        "GUARDFS_JOURNAL_SOCKET": str(scratch / "journald/systemd/journal/socket"),
    }
    started = []

    def boot():
        script = 'echo $$ >"$0/cgroup.procs" && exec /lib/systemd/systemd --user --log-target=console'
        started.append(subprocess.Popen(["sh", "-c", script, cgroup], env=environment, stdin=subprocess.DEVNULL))
        wait_for(lambda: systemctl("is-active", "default.target", check=False) == "active", "the manager")

    yield boot
    systemctl("stop", "guardfs*", check=False)
    for process in started:
        process.kill()
        process.wait(PATIENCE)
    with suppress(FileNotFoundError):
        print((scratch / "output").read_text())


def test_the_units_guard_a_standing_mount_and_recover_from_crashes(manager, journal, start, home, scratch):
    write_policy(home, STANDING)
    box = scratch / "run/box"
    with closing(Bus(scratch / "run/bus")) as bus, closing(NotificationServer(bus.address)) as desktop:
        manager()
        assert f"{MOUNT} is running" in install()

        (box / "proj/free").write_text("x")
        with subprocess.Popen(["timeout", str(PATIENCE), "mkdir", box / "asked"]) as paused:
            first = desktop.only()
            systemctl("kill", "--signal=KILL", "guardfs.service")
            wait_for(lambda: set(desktop.shown) - {first.number}, "the restarted daemon to ask again")
            desktop.press(desktop.history[-1], "once")
        assert paused.returncode == 0
        assert (home / "asked").is_dir()

        headless = start(["mkdir", home / "by a run"], prompt="auto")
        wait_for(lambda: "by a run" in desktop.history[-1].body and desktop.history[-1].number in desktop.shown)
        desktop.press(desktop.history[-1], "once")
        assert headless.process.wait(PATIENCE) == 0

    for name in ("asked", "by a run"):
        (entry,) = wait_for(lambda name=name: journal(f"GUARDFS_PATH={home / name}"), "the journal")
        assert (entry["GUARDFS_DECISION"], entry["GUARDFS_APPROVER"]) == ("allow", "notification")

    systemctl("kill", "--signal=KILL", MOUNT)
    wait_for(lambda: systemctl("show", "-P", "NRestarts", MOUNT) == "1", "a restart")
    wait_for(lambda: systemctl("is-active", MOUNT, check=False) == "active", "the mount")
    assert (box / "proj/free").read_text() == "x"

    assert guardfs("uninstall", "service").returncode == 0
    assert str(box) not in Path("/proc/mounts").read_text()
    assert "guardfs" not in systemctl("list-units", "--all", "--type=service")
    assert not (home / ".config/systemd").exists()
    assert (home / ".config/guardfs/policy.toml").read_text() == STANDING
    assert "by a run" in guardfs("log", "--json").stdout
    for leftover in home.glob(".cache/guardfs/runs/*"):  # the killed guard's, which a later one would sweep
        leftover.rmdir()


def test_installed_with_no_manager_it_starts_with_the_next_one(manager, home, workspace, scratch):
    write_policy(home, STANDING)
    assert f"systemctl --user start guardfs.service {MOUNT}" in install()

    manager()
    wait_for(lambda: systemctl("is-active", "guardfs.service", MOUNT, check=False) == "active\nactive", "both units")

    write_policy(home, "")
    assert f"Stopped {MOUNT}" in install()
    assert systemctl("is-enabled", "guardfs.service", MOUNT, check=False) == "enabled\ndisabled"
    assert not list((scratch / "run/box").iterdir())


def test_the_units_pass_systemd_analyze(home, scratch, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(scratch / '100% "my" 状态'))
    install()
    folder = home / ".config/systemd/user"

    argv = ["systemd-analyze", "--user", "verify", folder / "guardfs.service", folder / MOUNT]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False)

    assert done.returncode == 0, done.stderr
    assert "guardfs" not in done.stderr
    assert (
        f'Environment="XDG_STATE_HOME={scratch}/100%% \\x22my\\x22 状态"\n' in (folder / "guardfs.service").read_text()
    )


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (STANDING.replace('"box"', '"../x"'), "mount[1].name"),
        (STANDING.replace('"~"', '"here"'), "no current folder"),
        (STANDING * 2, "two mounts named box"),
    ],
    ids=["name", "relative", "twice"],
)
def test_a_bad_mount_table_installs_nothing(home, policy, words):
    write_policy(home, policy)

    assert words in install(expected_status=1)
    assert not (home / ".config/systemd").exists()
