"""Adds a native mount or a file's cover to a running sandbox, or takes a mount off again. None of it needs root.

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
_READ_ONLY, _NOSUID_NODEV = 0x1, 0x6
_MS_SHARED = 1 << 20
_MNT_DETACH, _UMOUNT_NOFOLLOW = 0x2, 0x8
_TIMEOUT_SECONDS = 10


def change_mount(init_pid: int, folder: str, native: bool) -> None:
    """Raises `OSError` with the cause. The overlay must go on serving meanwhile, so never call this on the loop."""
    _run(init_pid, "bind" if native else "unbind", folder)


def cover_files(init_pid: int, covers: list[tuple[str, str, int, str]]) -> set[str]:
    """Mounts copies over files. Each is given as the root of its mount, its path, its inode and its copy.

    Returns the paths that are covered, which leaves out those that have changed. Raises like `change_mount`.
    """
    printed = _run(init_pid, "cover", *(str(word) for cover in covers for word in cover))
    return {covers[int(position)][1] for position in printed.split()}


def _run(init_pid: int, verb: str, *arguments: str) -> bytes:
    import subprocess

    words = [sys.executable, "-I", "-S", __file__, str(init_pid), verb, *arguments]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError("it took too long") from None
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def _main(init_pid: str, verb: str, *words: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    def opened(path: str, flags: int = os.O_DIRECTORY) -> int:
        # The agent could have swapped a folder on the way for a link.
        descriptor = os.open(path, os.O_PATH | flags)
        if os.readlink(f"self/fd/{descriptor}", dir_fd=proc) != path:
            raise FileNotFoundError("it has moved")
        return descriptor

    def set_attributes(mount: int, flags: int, *values: int) -> None:
        attributes = (ctypes.c_uint64 * 4)(*values)
        checked(libc.syscall(_MOUNT_SETATTR, mount, b"", flags, attributes, ctypes.c_size_t(ctypes.sizeof(attributes))))

    def cloned(source: int) -> int:
        whole = _AT_EMPTY_PATH | _AT_RECURSIVE
        tree = checked(libc.syscall(_OPEN_TREE, source, b"", _OPEN_TREE_CLONE | whole))
        set_attributes(tree, whole, _NOSUID_NODEV)
        return tree

    proc, mounts = os.open("/proc", os.O_PATH), os.open(f"/proc/{init_pid}/ns/mnt", os.O_RDONLY)
    checked(libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), _CLONE_NEWUSER))
    if verb == "unbind":
        checked(libc.setns(mounts, _CLONE_NEWNS))
        checked(libc.umount2(os.fsencode(words[0]), _MNT_DETACH | _UMOUNT_NOFOLLOW))
        return
    checked(libc.unshare(_CLONE_NEWNS))  # a mount can be cloned only from a namespace that the caller's own users own
    if verb == "bind":
        tree = cloned(opened(words[0]))
        checked(libc.setns(mounts, _CLONE_NEWNS))
        checked(libc.syscall(_MOVE_MOUNT, tree, b"", opened(words[0]), b"", _BOTH_PATHS_EMPTY))
        return
    copies = [cloned(os.open(copy, os.O_PATH)) for copy in words[3::4]]
    checked(libc.setns(mounts, _CLONE_NEWNS))
    for position, (root, path, inode, copy) in enumerate(
        zip(words[::4], words[1::4], words[2::4], copies, strict=True)
    ):
        # So that a later cover also reaches an agent's own sandbox, which lies within this one.
        set_attributes(below := opened(root), _AT_EMPTY_PATH, 0, 0, _MS_SHARED)
        if os.fstatvfs(below).f_flag & os.ST_RDONLY:
            set_attributes(copy, _AT_EMPTY_PATH, _READ_ONLY)
        try:
            if os.fstat(file := opened(path, os.O_NOFOLLOW)).st_ino == int(inode):
                checked(libc.syscall(_MOVE_MOUNT, copy, b"", file, b"", _BOTH_PATHS_EMPTY))
                print(position)
        except (FileNotFoundError, NotADirectoryError):
            continue


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except OSError as error:
        sys.exit(error.strerror or str(error))
