"""Does a seeded series of file operations in the current folder, and prints each result and the final tree."""

import ctypes
import errno
import mmap
import os
import random
import stat
import sys

NAMES = [b"a", b"b", b"c", b"\xff\xfe", "名 é".encode()]
OPEN_FLAGS = [0, 0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW]
libc = ctypes.CDLL(None, use_errno=True)
descriptors = []


def path():
    return b"/".join(random.choices(NAMES, k=random.choice([1, 1, 1, 2, 2, 3])))


def descriptor():
    return random.choice(descriptors or [999])


def data():
    return random.randbytes(random.choice([1, 10, 4096, 5000]))


def described(status):
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    return oct(status.st_mode), status.st_nlink, size


def open_one():
    flags = random.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR]) | os.O_NONBLOCK
    flags |= random.choice(OPEN_FLAGS) | random.choice(OPEN_FLAGS)
    descriptors.append(os.open(path(), flags, random.choice([0o666, 0o600, 0o444, 0o755])))
    if len(descriptors) > 6:
        os.close(descriptors.pop(0))


def rename():
    if libc.renameat2(-100, path(), -100, path(), random.choice([0, 0, 1, 2])):
        raise OSError(ctypes.get_errno(), "renameat2")


def change_mapping():
    byte, chosen = random.randrange(256), descriptor()
    if stat.S_ISREG(os.fstat(chosen).st_mode) and os.fstat(chosen).st_size:
        with mmap.mmap(chosen, 0) as mapping:
            mapping[-1] = byte
            mapping.flush()


def set_times():
    chosen, moment = path(), random.randrange(10**18)
    os.utime(chosen, ns=(moment, moment), follow_symlinks=False)
    return os.lstat(chosen).st_mtime_ns


OPERATIONS = [
    *[open_one] * 4,
    *[rename] * 2,
    change_mapping,
    set_times,
    lambda: os.write(descriptor(), data()),
    lambda: os.pwrite(descriptor(), data(), random.randrange(100_000)),
    lambda: hash(tuple(os.pread(descriptor(), 9000, random.randrange(9000)))),
    lambda: os.ftruncate(descriptor(), random.randrange(20_000)),
    lambda: described(os.fstat(descriptor())),
    lambda: os.truncate(path(), random.randrange(20_000)),
    lambda: os.mkdir(path(), random.choice([0o777, 0o700])),
    lambda: os.mkdir(path()),
    lambda: os.rmdir(path()),
    lambda: os.unlink(path()),
    lambda: os.symlink(path(), path()),
    lambda: os.readlink(path()),
    lambda: os.link(path(), path(), follow_symlinks=False),
    lambda: os.chmod(path(), random.choice([0o700, 0o755, 0o750])),
    lambda: os.umask(random.choice([0, 0o022, 0o077])),
    lambda: described(os.stat(path())),
    lambda: described(os.lstat(path())),
    lambda: sorted(os.listdir(path())),
    lambda: os.setxattr(path(), "user.k", data()[:9], random.choice([0, os.XATTR_CREATE, os.XATTR_REPLACE])),
    lambda: os.getxattr(path(), "user.k"),
    lambda: os.removexattr(path(), "user.k"),
]

for seed in range(int(sys.argv[1])):
    random.seed(seed)
    os.umask(0o022)
    os.mkdir(str(seed))
    os.chdir(str(seed))
    for step in range(int(sys.argv[2])):
        index = random.randrange(len(OPERATIONS))
        try:
            result = OPERATIONS[index]()
        except OSError as error:
            result = errno.errorcode[error.errno]
        print(seed, step, index, ascii(result))
    while descriptors:
        os.close(descriptors.pop())
    os.chdir("..")
