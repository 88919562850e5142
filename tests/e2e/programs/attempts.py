"""Tries each way of changing the folder in argv[1], and prints how each ended, as JSON. argv[2] is the workspace."""

import ctypes
import errno
import json
import mmap
import os
import socket
import sys

outside, workspace = sys.argv[1:3]
file, folder, new = f"{outside}/file", f"{outside}/folder", f"{outside}/new"
mine = f"{workspace}/mine"
with open(mine, "w") as own:
    own.write("mine")
os.symlink(file, f"{workspace}/to-file")
os.symlink(outside, f"{workspace}/to-outside")
os.symlink(new, f"{workspace}/dangling")
reading, located = os.open(file, os.O_RDONLY), os.open(file, os.O_PATH)
at, folder_fd = os.open(outside, os.O_RDONLY), os.open(folder, os.O_RDONLY)


def exchange(one, other):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, one.encode(), -100, other.encode(), 2):
        raise OSError(ctypes.get_errno(), "renameat2")


attempts = {
    "write only": lambda: os.open(file, os.O_WRONLY),
    "read and write": lambda: os.open(file, os.O_RDWR),
    "append": lambda: os.open(file, os.O_WRONLY | os.O_APPEND),
    "truncating open": lambda: os.open(file, os.O_WRONLY | os.O_TRUNC),
    "truncating open to read": lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
    "truncating open with no access": lambda: os.open(file, os.O_ACCMODE | os.O_TRUNC),
    "create": lambda: os.open(new, os.O_WRONLY | os.O_CREAT),
    "create to read": lambda: os.open(new, os.O_RDONLY | os.O_CREAT),
    "create exclusively": lambda: os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL),
    "nameless file": lambda: os.open(outside, os.O_WRONLY | os.O_TMPFILE),
    "truncate": lambda: os.truncate(file, 1),
    "ftruncate": lambda: os.ftruncate(reading, 1),
    "shared mapping": lambda: mmap.mmap(reading, 1, access=mmap.ACCESS_WRITE),
    "unlink": lambda: os.unlink(file),
    "rmdir": lambda: os.rmdir(folder),
    "mkdir": lambda: os.mkdir(new),
    "mkfifo": lambda: os.mkfifo(new),
    "mknod": lambda: os.mknod(new),
    "bind": lambda: socket.socket(socket.AF_UNIX).bind(new),
    "symlink": lambda: os.symlink("anywhere", new),
    "link": lambda: os.link(file, new),
    "link into the workspace": lambda: os.link(file, f"{workspace}/alias"),
    "link out of the workspace": lambda: os.link(mine, new),
    "rename": lambda: os.rename(file, new),
    "rename a folder": lambda: os.rename(folder, new),
    "rename into the workspace": lambda: os.rename(file, f"{workspace}/taken"),
    "rename out of the workspace": lambda: os.rename(mine, new),
    "rename over": lambda: os.rename(mine, file),
    "exchange": lambda: exchange(mine, file),
    "chmod": lambda: os.chmod(file, 0o777),
    "fchmod": lambda: os.chmod(reading, 0o777),
    "chmod a folder": lambda: os.chmod(folder, 0o777),
    "fchmod a folder": lambda: os.chmod(folder_fd, 0o777),
    "utime": lambda: os.utime(file, (1, 1)),
    "futimens": lambda: os.utime(reading, (1, 1)),
    "futimens on a folder": lambda: os.utime(folder_fd, (1, 1)),
    "utime of a symlink": lambda: os.utime(f"{outside}/link", (1, 1), follow_symlinks=False),
    "setxattr": lambda: os.setxattr(file, "user.new", b"1"),
    "fsetxattr": lambda: os.setxattr(reading, "user.new", b"1"),
    "setxattr on a folder": lambda: os.setxattr(folder, "user.new", b"1"),
    "removexattr": lambda: os.removexattr(file, "user.old"),
    "fremovexattr": lambda: os.removexattr(reading, "user.old"),
    "through a symlink": lambda: os.open(f"{workspace}/to-file", os.O_WRONLY),
    "through a linked folder": lambda: os.mkdir(f"{workspace}/to-outside/new"),
    "through a dangling symlink": lambda: os.open(f"{workspace}/dangling", os.O_WRONLY | os.O_CREAT),
    "through dot-dot": lambda: os.open(f"{workspace}/{os.path.relpath(file, workspace)}", os.O_WRONLY),
    "through /proc/self/fd": lambda: os.open(f"/proc/self/fd/{reading}", os.O_WRONLY),
    "through an O_PATH descriptor": lambda: os.chmod(f"/proc/self/fd/{located}", 0o777),
    "through /proc/self/root": lambda: os.unlink(f"/proc/self/root{file}"),
    "create at a dir_fd": lambda: os.open("new", os.O_WRONLY | os.O_CREAT, dir_fd=at),
    "unlink at a dir_fd": lambda: os.unlink("file", dir_fd=at),
}


def outcome(attempt):
    try:
        attempt()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "done"


print(json.dumps({name: outcome(attempts[name]) for name in sys.argv[3:] or attempts}))
