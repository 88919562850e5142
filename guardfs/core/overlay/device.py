"""Makes a FUSE mount through fusermount3. It imports little, so that a mount can begin before pyfuse3 has loaded."""

import select
import socket

from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.base.programs import complaint_of, run_program


def mount_device(fusermount: str, mountpoint: str, allow_other: bool = False) -> int:
    """Returns the open /dev/fuse. Whoever touches the mount waits until that is served."""
    # Without default_permissions the kernel would not send the `getattr` in which a bounced caller waits.
    options = "fsname=guardfs,subtype=guardfs,default_permissions" + (",allow_other" if allow_other else "")
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            argv, channel = [fusermount, "-o", options, "--", mountpoint], theirs.fileno()
            complaint = complaint_of(run_program(argv, {"_FUSE_COMMFD": str(channel)}, pass_fds=(channel,)))
        descriptors = socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
    if not descriptors:
        raise SetupError(tr("Cannot mount the overlay: {cause}", cause=complaint or tr("fusermount3 gave no reason")))
    return descriptors[0]


def unmount(fusermount: str, mountpoint: str) -> str:
    """Takes the mount off the host at once. Bind mounts of it live on. Returns fusermount3's complaint, if any."""
    return complaint_of(run_program([fusermount, "-u", "-z", "--", mountpoint]))


def is_mounted(device: int) -> bool:
    """False once the last mount has gone, bind mounts included. The kernel then reports an error on the device."""
    poller = select.poll()
    poller.register(device, 0)
    return not poller.poll(0)
