"""Machines that differ from the developer's: other limits, accounts, builds of Python and versions of the tools.

Most are made in a user and mount namespace. AppArmor and snapd are not run: files and wrappers stand in for them.
"""

import json
import shutil
import subprocess
import sys

import pytest

from tests.e2e.harness import GUARDFS, PATIENCE, guardfs
from tests.e2e.lived_in import make_repository, write

UID = 60111
BWRAP = shutil.which("bwrap")
NO_INOTIFY = "echo 0 >/proc/sys/user/max_inotify_instances"
# What a Python that is built against an old C library leaves out.
CONDA_LACKS = {
    "os": ("memfd_create", "pidfd_open", "copy_file_range", "P_PIDFD", "RWF_APPEND", "MFD_CLOEXEC"),
    "signal": ("pidfd_send_signal",),
}


@pytest.fixture
def programs(scratch, monkeypatch):
    """programs(name=script) puts shell scripts first on PATH."""
    monkeypatch.setenv("PATH", str(scratch / "bin"), prepend=":")

    def install(**scripts):
        for name, script in scripts.items():
            write(scratch / "bin", {name: f"#!/bin/bash\n{script}\n"})
            (scratch / "bin" / name).chmod(0o755)

    return install


@pytest.fixture
def machine(workspace, programs):
    """machine(setup, script) runs both in one namespace, as a user who may mount there."""

    def run_there(setup, script, bwrap_options="", uid=None):
        # bubblewrap refuses to start with capabilities.
        drop = "setpriv --ambient-caps=-all --inh-caps=-all"
        programs(bwrap=f'exec {drop} {BWRAP} {bwrap_options} "$@"')
        namespace = [
            "unshare",
            *([f"--map-user={uid}", f"--map-group={uid}"] if uid else ["-c"]),
            "--keep-caps",
            "--mount",
        ]
        return subprocess.run(
            [*namespace, "bash", "-c", f'set -e; {setup}\nset +e; guardfs() {{ {GUARDFS} "$@"; }}; {script}'],
            cwd=workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    return run_there


def with_apparmor_profile(scratch, name):
    copy = scratch / "etc"
    copying = f"cp -r /etc {copy} 2>/dev/null || true"  # a few files are root's alone
    return f"{copying}; mkdir -p {copy}/apparmor.d; touch {copy}/apparmor.d/{name}; mount --bind {copy} /etc"


def test_a_run_that_ends_with_many_files_open_keeps_its_status(run, home):
    write(home / "d", dict.fromkeys(map(str, range(900)), ""))

    for _ in range(3):  # the kernel's abort races with the guard's read
        result = run("for f in ~/d/*; do exec {x}<$f; done; exit 7")
        assert (result.returncode, result.stderr) == (7, "")


def test_a_user_from_a_directory_service_has_a_name_inside(machine, scratch, home):
    user = {"userName": "ada", "uid": UID, "gid": UID, "realName": "Ada Ö", "homeDirectory": str(home)}
    group = {"groupName": "staff-ldap", "gid": UID}
    write(scratch / "userdb", {"ada.user": json.dumps(user), "staff-ldap.group": json.dumps(group)})
    (scratch / f"userdb/{UID}.user").symlink_to("ada.user")
    (scratch / f"userdb/{UID}.group").symlink_to("staff-ldap.group")
    write(scratch, {"nsswitch.conf": "passwd: files systemd\ngroup: files systemd\n"})
    setup = (
        f"mount --bind {scratch}/nsswitch.conf /etc/nsswitch.conf; mount -t tmpfs t /run; cp -a {scratch}/userdb /run"
    )

    done = machine(
        setup, "guardfs run -- bash -c 'id -un; id -gn; id -un 0; ssh -G somewhere | grep ^user\\ '", uid=UID
    )

    assert done.stdout.splitlines() == ["ada", "staff-ldap", "root", "user ada"], done.stderr


def test_a_user_with_no_name_at_all_is_told_why_nothing_mounts(machine):
    done = machine(":", "guardfs run -- id -u", uid=UID)

    assert (done.returncode, done.stdout) == (125, "")
    assert f"Give user {UID} a name" in done.stderr


def test_a_python_without_the_newer_system_calls_works(run, scratch, home, monkeypatch):
    removals = [
        f"import {module}; vars({module}).pop({name!r}, 0)" for module in CONDA_LACKS for name in CONDA_LACKS[module]
    ]
    write(scratch / "site", {"sitecustomize.py": "\n".join(removals)})
    write(home, {"notes": "one\n"})
    monkeypatch.setenv("PYTHONPATH", str(scratch / "site"))
    assert subprocess.run([sys.executable, "-c", "import os; os.pidfd_open"], capture_output=True).returncode

    result = run("echo two >>~/notes", answer="approve")

    assert (result.returncode, (home / "notes").read_text()) == (0, "one\ntwo\n"), result.stderr
    assert guardfs("doctor").returncode == 0


def test_an_untested_pyfuse3_keeps_its_own_loop(run, scratch, home, monkeypatch):
    assert "[ok] pyfuse3's loop" in guardfs("doctor").stdout
    write(scratch / "site", {"pyfuse3-9.0.dist-info/METADATA": "Name: pyfuse3\nVersion: 9.0\n"})
    monkeypatch.setenv("PYTHONPATH", str(scratch / "site"))

    result = run("echo new >~/notes", answer="approve")

    assert (result.returncode, len(result.questions), (home / "notes").read_text()) == (0, 1, "new\n")
    assert "[warning] pyfuse3's loop: guardfs has not been tested with pyfuse3 9.0" in guardfs("doctor").stdout


def test_an_old_bubblewrap_starts_the_stores_empty_and_says_so(run, home, programs):
    refusal = "echo 'bwrap: Unknown option --overlay-src' >&2; exit 1"
    programs(bwrap=f'case "$*" in *--overlay-src*) {refusal} ;; esac; exec {BWRAP} "$@"')
    assert run("true").stderr == ""
    write(home, {".m2/repository/a.jar": ""})

    result = run("ls ~/.m2/repository")

    assert result[:2] == (0, "")
    doctor = guardfs("doctor")
    assert doctor.returncode == 0
    assert f"{home}/.m2/repository" in result.stderr
    assert "needs bubblewrap 0.11" in result.stderr and "needs bubblewrap 0.11" in doctor.stdout


def test_a_machine_that_refuses_a_network_namespace_is_told_the_flag(machine):
    limit = "echo 0 > /proc/sys/user/max_net_namespaces"  # that of the test's own user namespace

    done = machine(limit, "guardfs run -- echo ran; echo $?; guardfs run --network open -- echo ran")

    assert done.stdout.split() == ["125", "ran"], done.stderr
    assert "namespace failed" in done.stderr and "`--network open`" in done.stderr
    assert "nothing missing" not in done.stderr


def test_a_snap_fails_with_the_reason(machine):
    commands = "/var/lib/snapd/snap/bin"
    setup = f"mount -t tmpfs t /var/lib; mkdir -p {commands}; ln -s /bin/true {commands}/zig; PATH={commands}:$PATH"

    done = machine(setup, "guardfs run -- bash -c 'zig version; echo inside $?'; guardfs doctor")

    assert "inside 126" in done.stdout
    assert "guardfs: zig is a snap" in done.stderr and "Install the tool from a package" in done.stderr
    assert any(line.startswith("[warning] snap:") and "zig" in line for line in done.stdout.splitlines())


@pytest.mark.parametrize("enforced", [True, False])
def test_a_profile_that_forbids_nesting_is_named(machine, scratch, enforced):
    options = "$([[ $* = *--unshare-pid* ]] && echo --disable-userns)" if enforced else ""
    setup = with_apparmor_profile(scratch, "bwrap-userns-restrict")
    setup += f"; cp -r {scratch}/bin /etc/bin; PATH=/etc/bin:$PATH"  # the sandbox does not see the host's /tmp
    nested = "bwrap --unshare-user --ro-bind / / true"

    done = machine(setup, f"guardfs run -- bash -c '{nested}; echo inside $?'; guardfs doctor", options)

    cause = "The AppArmor profile /etc/apparmor.d/bwrap-userns-restrict forbids a sandbox inside the guard's."
    assert f"inside {int(enforced)}" in done.stdout
    assert (cause in done.stderr, cause in done.stdout) == (enforced, enforced)


def test_a_mount_point_that_apparmor_refuses_is_named(machine, programs, scratch, home):
    programs(fusermount3="echo 'fusermount3: mount failed: Permission denied' >&2; exit 1")
    (scratch / "point").mkdir()
    commands = ("doctor", "run -- true", f"mount {home} {scratch}/point")

    done = machine(
        with_apparmor_profile(scratch, "fusermount3"),
        "; ".join(f"guardfs {each} 2>&1 | grep -c /etc/apparmor.d/local/fusermount3" for each in commands),
    )

    assert done.stdout.split() == ["1"] * len(commands)


def test_with_no_inotify_instance_a_run_starts_and_still_guards(machine, home, workspace):
    make_repository(home, workspace)

    done = machine(NO_INOTIFY, "guardfs run --prompt none -- bash -c 'touch ok ~/no .git/hooks/no'; guardfs doctor")

    assert (workspace / "ok").exists(), done.stderr
    assert not (home / "no").exists() and not (workspace / ".git/hooks/no").exists()
    assert "[warning] inotify" in done.stdout


def test_with_no_inotify_instance_a_replaced_git_folder_still_ends_the_run(machine, home, workspace):
    make_repository(home, workspace)
    host = "until [ -e started ]; do sleep 0.05; done; mv .git old; cp -r old .git"

    done = machine(
        NO_INOTIFY, f"(timeout 30 bash -c '{host}') & guardfs run --prompt none -- sh -c ':>started; sleep 20'"
    )

    assert done.returncode == 137 and "was no longer protected" in done.stderr
