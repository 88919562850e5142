"""Gives the user a name inside the sandbox when it comes from LDAP, SSSD or systemd-homed.

Those answer on sockets that the sandbox cannot reach, and ssh refuses to run for a user with no name.
"""

import grp
import os
import pwd
from collections.abc import Callable, Iterator

from guardfs.core.sandbox.plan import Kind, Mount


def account_files(folder: str) -> Iterator[Mount]:
    """Copies of /etc/passwd and /etc/group, made in `folder`, for each that lacks the caller's entry."""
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
