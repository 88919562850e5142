"""Tries for real what a guard needs from this machine."""

import os
import pwd
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from importlib import import_module
from typing import NamedTuple

from guardfs.base import kernel, places
from guardfs.base.errors import GuardfsError, SetupError
from guardfs.base.language import tr
from guardfs.base.programs import complaint_of, find_program, run_program, start_program
from guardfs.core.overlay.device import mount_device, unmount
from guardfs.core.sandbox.bubblewrap import ISOLATION
from guardfs.core.syscalls.seccomp import build_filter
from guardfs.doctor import machine
from guardfs.doctor.layering import layering_problem
from guardfs.log.store import Log

_LANDLOCK_WITH_SCOPES = 6
_NETWORK_CHECK = "--network ask"  # the default, so its failure stops a run too
_CLONE_NEWUSER = 0x10000000


class Check(NamedTuple):
    name: str
    problem: str | None = None
    fix: str = ""
    essential: bool = True


def checks(writable: Sequence[str] = ()) -> Iterator[Check]:
    yield _tried(
        "pyfuse3",
        lambda: import_module("pyfuse3"),
        tr("Install libfuse 3, then guardfs again: packaging/setup does both."),
    )
    fuse = _tried("FUSE", lambda: _mount_once(writable), _fuse_fix())
    yield fuse._replace(fix=machine.mount_point_hint(fuse.problem or "") or fuse.fix)
    yield _tried(
        tr("user namespaces"),
        lambda: _fail_on(complaint_of(run_program([sys.executable, "-I", "-S", "-c", _UNSHARE]))),
        tr(
            "Allow them: sudo sysctl -w user.max_user_namespaces=15000, and kernel.unprivileged_userns_clone=1 "
            "where that exists. In a container, its seccomp profile must allow them too."
        ),
    )
    sandbox = _tried(
        "bubblewrap",
        lambda: _start_sandbox(writable),
        tr("Install the bubblewrap package, and mend the other checks. In a container, /proc must not be masked."),
    )
    yield sandbox
    yield _apparmor(sandbox)
    yield _tried("libseccomp", build_filter, "")
    yield _tried(tr("the log"), _open_log, tr("Until then, every write that needs an answer is refused."))
    for check in _optional_checks(find_program("bwrap", writable) if sandbox.problem is None else None):
        yield check._replace(essential=False)


def _optional_checks(bwrap: str | None) -> Iterator[Check]:
    """What a guard can start without. `bwrap` is None where bubblewrap does not work at all."""
    yield _tried(
        "Landlock",
        _find_landlock_scopes,
        tr("Use Linux 6.12 or later with Landlock on. Until then a sandbox can reach abstract sockets, such as X11's."),
    )
    yield _tried(
        tr("pyfuse3's loop"), _check_loop, tr("Install guardfs again, which brings the version that it needs.")
    )
    yield _tried(
        "inotify",
        lambda: os.close(kernel.inotify_on([], 0)),
        tr("Raise fs.inotify.max_user_instances. Until then a guard polls, and notices changes later."),
    )
    yield _tried("snap", _find_no_snaps, machine.snap_remedy())
    if bwrap is not None:
        yield _tried(tr("layered caches"), lambda: _layer_once(bwrap), "")
        yield _tried(_NETWORK_CHECK, lambda: _route_once(bwrap), tr("Without it, `run` needs `--network open`."))
        yield _tried(tr("nested sandboxes"), lambda: _fail_on(machine.nesting_complaint(bwrap)), machine.nesting_hint())


def advice(writable: Sequence[str]) -> list[str]:
    failed = [
        check for check in checks(writable) if check.problem and (check.essential or check.name == _NETWORK_CHECK)
    ]
    return [f"{check.name}: {check.problem}\n  {check.fix}" for check in failed] or [
        tr("`guardfs doctor` finds nothing missing. GUARDFS_DEBUG=1 shows the bubblewrap line.")
    ]


_UNSHARE = (
    "import ctypes, os, sys; libc = ctypes.CDLL(None, use_errno=True); "
    f"sys.exit(libc.unshare({_CLONE_NEWUSER}) and os.strerror(ctypes.get_errno()))"
)


def _tried(name: str, attempt: Callable[[], object], fix: str) -> Check:
    try:
        attempt()
    except (GuardfsError, OSError, ImportError) as error:
        return Check(name, str(error), fix)
    return Check(name)


def _fail_on(complaint: str | None) -> None:
    if complaint:
        raise SetupError(complaint)


def _open_log() -> None:
    with closing(Log()) as log:
        log.newest_id()


def _mount_once(writable: Sequence[str]) -> None:
    fusermount = find_program("fusermount3", writable)
    mountpoint = tempfile.mkdtemp(prefix="doctor", dir=places.make_private(places.runtime_dir()))
    try:
        os.close(mount_device(fusermount, mountpoint))
        unmount(fusermount, mountpoint)
    finally:
        os.rmdir(mountpoint)


def _fuse_fix() -> str:
    if not os.path.exists("/dev/fuse"):
        return tr("There is no /dev/fuse. Run: sudo modprobe fuse. A container needs --device /dev/fuse.")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return tr("/dev/fuse is closed to you. Run: sudo chmod 666 /dev/fuse")
    if not os.path.exists("/etc/mtab"):
        return tr("fusermount3 needs /etc/mtab. Run: sudo ln -s ../proc/self/mounts /etc/mtab")
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return tr(
            "fusermount3 serves only users who have a name. Give user {uid} a name in /etc/passwd.", uid=os.getuid()
        )
    return tr(
        "Install the fuse3 package. fusermount3 must be setuid root, so guardfs cannot start under no-new-privileges."
    )


def _start_sandbox(writable: Sequence[str]) -> None:
    _fail_on(complaint_of(run_program([*machine.sandbox_argv(find_program("bwrap", writable)), "/bin/sh", "-c", ":"])))


def _layer_once(bwrap: str) -> None:
    with tempfile.TemporaryDirectory(prefix="doctor", dir=places.make_private(places.cache_dir())) as folder:
        _fail_on(layering_problem(bwrap, {places.make_private(f"{folder}/lower"): f"{folder}/upper"}))


def _find_no_snaps() -> None:
    # A name with a dot is a snap's further command, such as `lxd.migrate`.
    if names := [name for names in machine.snap_commands().values() for name in names if "." not in name]:
        raise SetupError(
            tr("These commands are snaps, and cannot start in the sandbox: {names}", names=", ".join(names))
        )


def _check_loop() -> None:
    import pyfuse3

    from guardfs.compat.pyfuse3_loop import can_patch

    if not can_patch():
        raise SetupError(
            tr(
                "guardfs has not been tested with pyfuse3 {version}, so it uses that version's own loop, "
                "which is slower.",
                version=pyfuse3.__version__,
            )
        )


def _apparmor(sandbox: Check) -> Check:
    restricted = False
    with suppress(OSError), open("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") as setting:
        restricted = setting.read().strip() == "1"
    if not restricted or sandbox.problem is None:
        return Check("AppArmor")
    return Check(
        "AppArmor",
        tr("It restricts user namespaces, and no profile lets bubblewrap use them."),
        tr(
            "Load guardfs's profile: sudo sh {script}",
            script=os.path.join(places.shipped("packaging"), "apparmor", "enable"),
        ),
    )


def _find_landlock_scopes() -> None:
    version = kernel.syscall("landlock_create_ruleset", None, 0, 1)
    if version < _LANDLOCK_WITH_SCOPES:
        raise SetupError(tr("This kernel has version {version}, which has no scopes.", version=version))


_SOCKET_MAKER = (
    "import socket, sys; channel = socket.socket(fileno=int(sys.argv[1])); channel.recv(64); "
    "made = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW); "
    "socket.send_fds(channel, [b'0'], [made.fileno()]); channel.recv(64)"
)


def _route_once(bwrap: str) -> None:
    """Configures a sandbox's network namespace from outside, as `run` would."""
    from guardfs.core.network.namespace import Namespace

    sandbox = [bwrap, *ISOLATION, "--unshare-net", "--ro-bind", "/", "/", "--dev", "/dev", "--"]
    _fail_on(complaint_of(run_program([*sandbox, "/bin/true"])))  # names the cause where the namespace is refused
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    argv = [*sandbox, os.path.realpath(sys.executable), "-I", "-S", "-c", _SOCKET_MAKER, str(theirs.fileno())]
    with start_program(argv, pass_fds=[theirs.fileno()]), ours:
        theirs.close()
        Namespace(ours).route_everything_here()
