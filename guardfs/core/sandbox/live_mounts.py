"""Adds a native mount to a running sandbox, or takes it off again. Neither needs root.

Only a process with one thread may join a namespace, so this file also runs as a script. It imports nothing of guardfs.
"""

import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701
_CLONE_NEWNS, _CLONE_NEWUSER = 0x2_0000, 0x1000_0000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # the same on all architectures
_OPEN_TREE_CLONE, _AT_EMPTY_PATH, _AT_RECURSIVE = 0x1, 0x1000, 0x8000
_BOTH_PATHS_EMPTY = 0x44
_NOSUID_NODEV = 0x6
_MNT_DETACH, _UMOUNT_NOFOLLOW = 0x2, 0x8
_TIMEOUT_SECONDS = 10


def change_mount(init_pid: int, folder: str, native: bool) -> None:
    """Raises `OSError` with the cause. The overlay must go on serving meanwhile, so never call this on the loop."""
    import subprocess

    words = [sys.executable, "-I", "-S", __file__, str(init_pid), folder, "bind" if native else "unbind"]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError("it took too long") from None
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip())


def _main(init_pid: str, folder: str, verb: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(os.strerror(ctypes.get_errno()))
        return result

    def opened() -> int:
        # The agent could have swapped a folder on the way for a link.
        descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        if os.readlink(f"self/fd/{descriptor}", dir_fd=proc) != folder:
            raise OSError("it has moved")
        return descriptor

    proc, mounts = os.open("/proc", os.O_PATH), os.open(f"/proc/{init_pid}/ns/mnt", os.O_RDONLY)
    checked(libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), _CLONE_NEWUSER))
    if verb == "unbind":
        checked(libc.setns(mounts, _CLONE_NEWNS))
        checked(libc.umount2(os.fsencode(folder), _MNT_DETACH | _UMOUNT_NOFOLLOW))
        return
    checked(libc.unshare(_CLONE_NEWNS))  # a mount can be cloned only from a namespace that the caller's own users own
    whole = _AT_EMPTY_PATH | _AT_RECURSIVE
    tree = checked(libc.syscall(_OPEN_TREE, opened(), b"", _OPEN_TREE_CLONE | whole))
    attributes = (ctypes.c_uint64 * 4)(_NOSUID_NODEV)
    checked(libc.syscall(_MOUNT_SETATTR, tree, b"", whole, attributes, ctypes.c_size_t(ctypes.sizeof(attributes))))
    checked(libc.setns(mounts, _CLONE_NEWNS))
    checked(libc.syscall(_MOVE_MOUNT, tree, b"", opened(), b"", _BOTH_PATHS_EMPTY))


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
