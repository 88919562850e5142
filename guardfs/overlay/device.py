"""Makes a FUSE mount through fusermount3. It imports little, so that a mount can begin before pyfuse3 has loaded."""

import socket
import subprocess

from guardfs.base.errors import SetupError

_SECONDS = 20


def mount_device(fusermount: str, mountpoint: str, allow_other: bool = False) -> int:
    """Returns the open /dev/fuse. Whoever touches the mount waits until that is served."""
    # Without default_permissions the kernel would not send the `getattr` in which a bounced caller waits.
    options = "fsname=guardfs,subtype=guardfs,default_permissions" + (",allow_other" if allow_other else "")
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            complaint = _call([fusermount, "-o", options, "--", mountpoint], theirs.fileno())
        descriptors = socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
    if not descriptors:
        raise SetupError(f"Cannot mount the overlay: {complaint or 'fusermount3 gave no reason'}")
    return descriptors[0]


def unmount(fusermount: str, mountpoint: str) -> str:
    """Takes the mount off the host at once. Bind mounts of it live on. Returns fusermount3's complaint, if any."""
    return _call([fusermount, "-u", "-z", "--", mountpoint])


def _call(argv: list[str], channel: int | None = None) -> str:
    try:
        done = subprocess.run(
            argv,
            env={} if channel is None else {"_FUSE_COMMFD": str(channel)},
            pass_fds=() if channel is None else (channel,),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise SetupError(f"{argv[0]} did not finish in {_SECONDS} seconds. Run `guardfs doctor`.") from error
    return done.stderr.decode(errors="replace").strip()
