"""Files that replace the host's in the sandbox: account and resolver files, and stubs for tools that cannot work.

A stub prints its reason to the tool's own stderr, so the model reads it as well as the person.
"""

import grp
import os
import pwd
import shlex
from collections.abc import Callable, Iterator

from guardfs.base.language import tr
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan
from guardfs.core.sandbox.streams import INSIDE_DIR
from guardfs.doctor import machine

_REAL_BWRAP = f"{INSIDE_DIR}/bwrap"


def mount_substitutes(plan: MountPlan, bwrap: str, scratch: str) -> None:
    """Makes the files in `scratch`, a folder that lasts for this run and that the sandbox cannot write."""
    os.mkdir(folder := os.path.join(scratch, "stand-ins"))
    for mount in (*_account_files(folder), *_snap_stubs(folder), *_bubblewrap_wrapper(folder, bwrap)):
        # Where the user has guarded or opened the real file, that is what the sandbox must see.
        if plan.mount_at(mount.path).kind in (Kind.READ_ONLY, Kind.MEMORY):
            plan.add(*mount)


def _account_files(folder: str) -> Iterator[Mount]:
    """Copies of /etc/passwd and /etc/group, made in `folder`, for each that lacks the caller's entry.

    LDAP, SSSD and systemd-homed answer on sockets that the sandbox cannot reach, and ssh refuses a user with no name.
    """
    yield from _completed("/etc/passwd", os.getuid(), _user_fields, folder)
    yield from _completed("/etc/group", os.getgid(), _group_fields, folder)


def _user_fields(uid: int) -> list[str]:
    user = pwd.getpwuid(uid)
    return [user.pw_name, "x", str(uid), str(user.pw_gid), user.pw_gecos or "", user.pw_dir, user.pw_shell]


def _group_fields(gid: int) -> list[str]:
    return [grp.getgrgid(gid).gr_name, "x", str(gid), ""]


def _completed(path: str, number: int, look_up: Callable[[int], list[str]], folder: str) -> Iterator[Mount]:
    try:
        with open(path, "rb") as file:
            lines = file.read().splitlines()
        if any(line.split(b":")[2:3] == [b"%d" % number] for line in lines):
            return
        fields = look_up(number)
    except (OSError, KeyError):  # no file to add to, or no name on the host either
        return
    entry = ":".join(field.replace(":", " ").replace("\n", " ") for field in fields)
    copy = os.path.join(folder, os.path.basename(path))
    with open(copy, "wb") as file:
        file.write(b"\n".join([*lines, os.fsencode(entry), b""]))
    yield Mount(Kind.READ_ONLY, os.path.realpath(path), copy)


def _snap_stubs(folder: str) -> Iterator[Mount]:
    """Replaces snapd's folder of commands with one, made in `folder`, of scripts that fail with the reason."""
    for number, (commands, names) in enumerate(machine.snap_commands().items()):
        stubs = os.path.join(folder, f"snap-{number}")
        os.mkdir(stubs)
        for name in names:
            text = tr("{name} is a snap, and a snap cannot start in the sandbox.", name=name)
            _write_script(os.path.join(stubs, name), f"{_print(text, machine.snap_remedy())}\nexit 126")
        yield Mount(Kind.READ_ONLY, commands, stubs)


def _bubblewrap_wrapper(folder: str, bwrap: str) -> Iterator[Mount]:
    """Where AppArmor forbids a nested sandbox, wraps bubblewrap in a script that says so before it fails."""
    if not machine.has_strict_bubblewrap_profile() or not machine.nesting_complaint(bwrap):
        return
    wrapper, real = os.path.join(folder, "bwrap"), os.path.realpath(bwrap)
    hint = _print(machine.nesting_hint())
    _write_script(wrapper, f'case $1 in --help | --version) ;; *) {hint} ;; esac\nexec {_REAL_BWRAP} "$@"')
    yield Mount(Kind.READ_ONLY, _REAL_BWRAP, real)
    yield Mount(Kind.READ_ONLY, real, wrapper)


def _print(*sentences: str) -> str:
    return f"printf 'guardfs: %s\\n' {shlex.quote(' '.join(sentences))} >&2"


def _write_script(path: str, body: str) -> None:
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(f"#!/bin/sh\n{body}\n")
    os.chmod(path, 0o755)


def mount_resolver_files(plan: MountPlan, scratch: str) -> None:
    """Sends every look-up to the guard, which can then name the host when its address is connected to."""
    from guardfs.base.hosts import DNS_ADDRESS

    hosts = f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n"
    for name, text in (("resolv.conf", f"nameserver {DNS_ADDRESS}\n"), ("hosts", hosts)):
        with open(source := os.path.join(scratch, name), "w") as file:
            file.write(text)
        if os.path.exists(path := os.path.realpath(f"/etc/{name}")):
            plan.add(Kind.READ_ONLY, path, source)
